"""Scenes and maps as xarray objects. rioxarray writes and reads them."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset.core.errors import CoversetError, listing

if TYPE_CHECKING:
    from coverset.data.products.product import Product

_SPATIAL = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"))


def is_data_array(data: object) -> bool:
    """Whether this is an xarray DataArray or Dataset of one scene. One with a stack of images is not."""
    if not type(data).__module__.startswith("xarray"):
        return False
    sizes = dict(getattr(data, "sizes", {}))
    others = [name for name in sizes if not any(name in pair for pair in _SPATIAL)]
    return len(sizes) - len(others) == 2 and (len(others) < 2 or "time" in others)


def as_product(scene: Any, owner: object) -> Product:
    """The scene in a temporary file, which lasts as long as `owner`. A Dataset's variables are its bands."""
    import rioxarray  # noqa: F401, for `.rio`

    from coverset.data.products.band_files import QUALITY_NAMES
    from coverset.data.products.product import Band, Product

    if hasattr(scene, "data_vars"):
        variables = [scene[name] for name in scene.data_vars if scene[name].ndim > 1]
        arrays = {str(each.name): _as_image(each) for each in variables}
    else:
        arrays = {"": _as_image(scene)}
    folder = Path(tempfile.mkdtemp(prefix="coverset-"))
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    bands = []
    for number, (variable, array) in enumerate(arrays.items()):
        file = str(folder / f"{number}.tif")
        names = [variable] if variable and array.ndim == 2 else _band_names(array)
        _write(array, file)
        bands += [Band(name, file, index) for index, name in enumerate(names, start=1)]
    quality = [band for band in bands if band.name.upper() in QUALITY_NAMES]
    return Product(
        bands=tuple(band for band in bands if band not in quality), quality=next(iter(quality), None)
    )


def _as_image(array: Any) -> Any:
    """(bands, y, x) or (y, x)."""
    down, across = next(pair for pair in _SPATIAL if set(pair) <= set(array.dims))
    if array.sizes.get("time", 1) > 1 and (array.ndim > 3 or array.name):
        raise CoversetError(f"The array has {array.sizes['time']} times. Select one, or combine them.")
    array = array.squeeze("time") if array.sizes.get("time") == 1 else array
    if array.ndim > 3:
        raise CoversetError(
            f"The array has the dimensions {listing(array.dims)}. A scene has bands, y and x."
        )
    image = _at_centres(array.transpose(..., down, across).rename({down: "y", across: "x"}))
    # A model that sees a window has learnt it with north up.
    return image.isel(y=slice(None, None, -1 if image.y[0] < image.y[-1] and "y" in image.coords else 1))


def _at_centres(image: Any) -> Any:
    """stackstac's coordinates are of each pixel's corner. Its `transform` shows that, since they lie on that grid."""
    transform = image.attrs.get("transform")
    if transform is None or not {"x", "y"} <= set(image.coords):
        return image
    width, _, left, _, height, top = tuple(transform)[:6]
    cells = ((float(image.x[0]) - left) / width, (float(image.y[0]) - top) / height)
    resampled = not np.allclose(np.diff(image.x[:2]), width)
    if resampled or any(abs(cell - round(cell)) > 0.01 for cell in cells):
        return image
    return image.assign_coords(x=image.x + width / 2, y=image.y + height / 2)


def _band_names(array: Any) -> list[str]:
    count = array.shape[0] if array.ndim == 3 else 1
    named = array[array.dims[0]].values.tolist() if array.ndim == 3 else []
    described = array.attrs.get("long_name", ())
    for names in (named, [described] if isinstance(described, str) else described):
        if len(names) == count and all(isinstance(name, str) for name in names):
            return list(names)
    return [""] * count


def _write(array: Any, file: str) -> None:
    """The values as they are in memory. xarray has already applied the scale that its `encoding` holds."""
    plain = array.copy(deep=False)
    plain.encoding = {name: value for name, value in array.encoding.items() if name == "grid_mapping"}
    kept = ("scale_factor", "add_offset", "scales", "offsets", "_FillValue", "nodata", "grid_mapping", "crs")
    plain.attrs = {name: value for name, value in array.attrs.items() if name in kept}
    plain.rio.to_raster(
        file, tiled=True, windowed=True, interleave="band", photometric="minisblack", bigtiff="if_safer"
    )


def map_as_array(path: Path) -> Any:
    """A map's file as a DataArray (band, y, x) in memory, with its bands' names as a coordinate."""
    import rioxarray

    opened: Any = rioxarray.open_rasterio(path)
    with opened:
        array = opened.load()
    return array.assign_coords(band=list(array.attrs.pop("long_name")))
