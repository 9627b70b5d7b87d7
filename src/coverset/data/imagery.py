"""`Imagery`: a scene of any kind as one raster, which is read by window."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.errors import RasterioError
from rasterio.windows import Window

from coverset.core.bands import band_listing, band_names
from coverset.core.errors import CoversetError, check_positive, listing, naming, refuse_unused, warn
from coverset.core.given import BandNames
from coverset.core.image_record import SceneRecord
from coverset.core.paths import PathLike
from coverset.data.data_arrays import as_product, is_data_array
from coverset.data.file_names import file_stamp
from coverset.data.grids import Grid
from coverset.data.heap import trim_heap
from coverset.data.pictures import Picture, UnreadableError, Wanted, either
from coverset.data.products import Product, open_product
from coverset.data.products.stack import stacked
from coverset.data.raster_bands import RasterBands
from coverset.data.raster_files import driver_of, gdal_name, on_disk, open_scene, raster_files
from coverset.data.rasters import Raster, block_row_bytes, limited_cache, open_raster
from coverset.data.scene_masks import RasterMask, ShapeMask, own_mask


class Imagery:
    """A raster, a product or an xarray object. It holds no file open.

    Args:
        scene: see `Scene`.
        bands: those of a product to read, by name. By default, all.
        image_bands: names for all the scene's bands, in their order.
        resolution: the metres to resample a product to. By default, those of its finest band.
        mask: a raster or polygons of what to leave out, or "none" to do without the product's own.
        like: how a model's or a calibration's scene was read. It stands in for what is not given.

    Attributes:
        label: what a message calls it.
        image_bands: the given names, if the raster that is read does not carry them.
    """

    def __init__(
        self,
        scene: Any,
        *,
        bands: BandNames | None = None,
        image_bands: BandNames | None = None,
        resolution: float | None = None,
        mask: PathLike | None = None,
        like: SceneRecord | None = None,
    ) -> None:
        if resolution is not None:
            check_positive("`resolution=`", resolution)
        in_memory = is_data_array(scene)
        if not (in_memory or isinstance(scene, str | os.PathLike)):
            raise CoversetError(
                f"A scene is a path, a URL or an xarray object with x and y, not {type(scene).__name__}."
            )
        self.label = "The array" if in_memory else os.fspath(scene)
        self.image_bands = band_names(image_bands)
        self.masks: list[RasterMask | ShapeMask] = []
        self.product = as_product(scene, self) if in_memory else open_product(scene)
        given: dict[str, str] = {}
        with naming(self.label):
            if self.product:
                given = self._stack(self.product, band_names(bands), resolution, like or SceneRecord())
            else:
                refuse_unused("on a single raster, which is never resampled", resolution=resolution)
                self._take_raster(scene)
            with self.open() as raster:
                RasterBands(raster, Wanted())  # refuses a kind of raster that has no windows to give
                self.grid = Grid.of(raster)
                self.band_count = raster.count
                self.control_points = raster.gcps
                self.rpcs = raster.rpcs
            if mask != "none":
                self._add_masks(mask)
        level = self.product.level if self.product else None
        self.record = SceneRecord(product=level, resolution=self.grid.resolution, band_names=given)

    def _take_raster(self, path: PathLike) -> None:
        self._name = gdal_name(path)
        self._sources = [self._name]
        with open_scene(path) as raster:
            readable = not any(name.startswith("complex") for name in raster.dtypes)
            self._row_bytes = sum(block_row_bytes(raster, index) for index in raster.indexes if readable)

    def _stack(
        self, product: Product, bands: tuple[str, ...] | None, resolution: float | None, like: SceneRecord
    ) -> dict[str, str]:
        """Returns the names that were given to the product's bands, by their own."""
        like.check_product(product.level, "the model is for")
        if product.left_out:
            warn(
                f"Took {band_listing(product.names)} for the bands of {self.label}, "
                f"and not {listing(product.left_out)}."
            )
        given = {own: name for own, name in like.band_names.items() if own in product.names}
        if self.image_bands and all(product.names):
            given = _given_names(product, self.image_bands)
            self.image_bands = None
        self.product = product.renamed(given)
        chosen = self.product.chosen(bands)
        self._name, self._row_bytes = stacked(chosen, resolution or like.resolution, product.bands)
        self._sources = list(dict.fromkeys(band.file for band in chosen))
        return given

    def _add_masks(self, mask: PathLike | None) -> None:
        if self.product and self.product.lacks and mask is None:
            raise CoversetError(
                f"It lacks its {self.product.lacks} band, so clouds would be mapped. Add that file, give your own "
                '`mask=`, or do without with `mask="none"`.'
            )
        if self.product and self.product.quality:
            self.masks.append(RasterMask.of(self.product.quality, self.grid))
        if mask is not None:
            self.masks.append(own_mask(mask, self.grid))

    def open(self) -> Raster:
        return open_raster(self._name, driver_of(self._name))

    def files(self) -> list[Path]:
        """Those on this machine that reading it opens."""
        if self.product is None:
            return [*raster_files(self._name), *(on_disk(mask.file) for mask in self.masks)]
        return [on_disk(name) for name in (*self._sources, *(mask.file for mask in self.masks))]

    def cache_bytes(self) -> int:
        """A window may lie in two rows of blocks. With both at hand, no block is decoded twice."""
        return round(2.1 * self._row_bytes)


def _given_names(product: Product, names: tuple[str, ...]) -> dict[str, str]:
    if len(names) != len(product.bands):
        raise CoversetError(
            f"It has the {len(product.bands)} bands {band_listing(product.names)}, "
            f"but `image_bands=` names {len(names)}."
        )
    for band, name in zip(product.bands, names, strict=True):
        if product.find(name) not in (None, band):
            raise CoversetError(
                f"Its bands are {band_listing(product.names)}, but `image_bands=` has them in another order. "
                "Leave that out."
            )
    return dict(zip(product.names, names, strict=True))


class OpenImagery:
    """What one job keeps of a scene. Its threads share one raster, and so the blocks that GDAL has decoded."""

    def __init__(self, imagery: Imagery) -> None:
        self._imagery = imagery
        self._lock = threading.RLock()
        self._bands: dict[Wanted, RasterBands] = {}
        self._masks: dict[str, Raster] = {}
        self._readers = 0
        self._stamp: int | None = None

    def read(self, window: Window, wanted: Wanted) -> Picture:
        """What is hidden, or outside the scene, is missing.

        Raises:
            UnreadableError: that part of the scene is damaged.
        """
        trim_heap()
        inside = window.intersection(Window(0, 0, *self._imagery.grid.shape[::-1]))
        try:
            with limited_cache(self._imagery.cache_bytes()), self._in_use(wanted) as bands:
                picture = bands.read(inside, self._lock)
                hidden = self.hidden(inside)
        except RasterioError as error:
            raise UnreadableError(f"{Path(self._imagery.label).name}: {error.__cause__ or error}") from None
        if hidden is not None:
            picture.missing = either(picture.missing, np.broadcast_to(hidden, picture.pixels.shape))
        return picture if inside == window else _padded(picture, inside, window)

    def valid_share(self, window: Window) -> float:
        hidden = self.hidden(window)
        if hidden is not None and hidden.all():  # no band need be decoded
            return 0.0
        picture = self.read(window, Wanted())
        missing = either(picture.missing, np.isnan(picture.pixels))
        return 1.0 if missing is None else 1 - float(missing.mean())

    @contextmanager
    def _in_use(self, wanted: Wanted) -> Iterator[RasterBands]:
        with self._lock:
            if wanted not in self._bands:
                self._bands[wanted] = RasterBands(self._imagery.open(), wanted)
            self._readers += 1
        try:
            yield self._bands[wanted]
        finally:
            with self._lock:
                self._readers -= 1

    def hidden(self, window: Window) -> np.ndarray | None:
        """Which pixels (h, w) the masks leave out, if any."""
        hidden = None
        with self._lock:
            for mask in self._imagery.masks:
                if isinstance(mask, ShapeMask):
                    hidden = either(hidden, mask.hidden(window))
                    continue
                if mask.xml not in self._masks:
                    self._masks[mask.xml] = open_raster(mask.xml, "VRT")
                hidden = either(hidden, mask.hidden(self._masks[mask.xml], window))
        return hidden

    def close(self) -> None:
        with self._lock:
            if self._readers:  # a job that failed may leave a thread that still reads
                return
            for raster in (*(bands.raster for bands in self._bands.values()), *self._masks.values()):
                raster.close()
            self._bands.clear()
            self._masks.clear()

    def stamp(self) -> int:
        """A mosaic may have thousands of files, so they are looked at once."""
        if self._stamp is None:
            self._stamp = hash(tuple(file_stamp(file) or () for file in self._imagery.files()))
        return self._stamp

    def __reduce__(self) -> tuple[type, tuple[Imagery]]:
        return OpenImagery, (self._imagery,)


def _padded(picture: Picture, inside: Window, window: Window) -> Picture:
    top = inside.row_off - window.row_off
    left = inside.col_off - window.col_off
    padding = ((0, 0), (top, window.height - inside.height - top), (left, window.width - inside.width - left))
    missing = np.zeros(picture.pixels.shape, dtype=bool) if picture.missing is None else picture.missing
    return replace(
        picture,
        pixels=np.pad(picture.pixels, padding, mode="edge"),
        missing=np.pad(missing, padding, constant_values=True),
    )
