"""What some images were like, so that a calibration is applied only to images of that kind."""

from dataclasses import dataclass, field
from typing import Literal

from coverset.core.bands import band_listing, match_bands
from coverset.core.errors import CoversetError, rounded

# "8-bit" values are divided by 255. "counts" are any other whole numbers.
type Depth = Literal["8-bit", "counts", "floats"]
# What became of scale and offset tags. "none" is also for tags that say what the settings say.
type TagUse = Literal["none", "applied", "ignored"]

# Values that are this many times larger than the usual ones are in other units.
OTHER_UNITS = 20
# Reprojection changes a pixel's side by less than this factor, and another sensor by more.
RESOLUTION_TOLERANCE = 1.3
_SIZE_TOLERANCE = 1.1


@dataclass(frozen=True, kw_only=True)
class SceneRecord:
    """How a scene was read, so that another is read in the same way.

    Attributes:
        product: its mission and processing level, if it says.
        resolution: the side of a pixel, in metres.
        band_names: the names that were given to its bands, by the names of their files.
        window: the height and width that the model saw at once.
        per_pixel: whether each pixel got its own outputs.
        margin: the pixels at each edge of a window that a segmentation network's outputs were not taken from.
    """

    product: str | None = None
    resolution: float | None = None
    band_names: dict[str, str] = field(default_factory=dict)
    window: tuple[int, int] | None = None
    per_pixel: bool = False
    margin: int | None = None

    def check_product(self, product: str | None, whose: str) -> None:
        if self.product and product and product != self.product:
            raise CoversetError(
                f"This is a {product} product, but {whose} {self.product}, whose values mean something else. "
                f"Give a {self.product} product, or train and calibrate on this kind."
            )

    def check_resolution(self, metres: float | None) -> None:
        if (
            self.resolution
            and metres
            and not 1 / RESOLUTION_TOLERANCE <= metres / self.resolution <= RESOLUTION_TOLERANCE
        ):
            raise CoversetError(
                f"The resolution is {rounded(metres, 2)} m, but the model was trained on "
                f"{rounded(self.resolution, 2)} m. Resample the scene, or train on this one."
            )


@dataclass(frozen=True, kw_only=True)
class ImageRecord:
    """The images behind some outputs. What is not known is None.

    Attributes:
        value_range: their least and greatest value, in the model's units.
        size: their commonest height and width in pixels.
        tiled: whether most of them have about that size.
        resolution: the finest and the coarsest side of a pixel on the ground, in metres.
        bands: the names of their bands, in the order in which the model got them. A blank has no name.
        file_bands: the names that the files gave all their bands, in the files' order, if they agree.
        named_as: the names that those bands were given with `image_bands=`.
        depth: how their values were stored.
        scale_given: whether the files' tags or the caller said what to divide these very images by.
        tags: what became of their scale and offset tags. Files of format 1 do not say, and never applied any.
        scene: how their scene was read, if they are parts of one.
    """

    value_range: tuple[float, float] | None = None
    size: tuple[int, int] | None = None
    tiled: bool = False
    resolution: tuple[float, float] | None = None
    bands: tuple[str, ...] | None = None
    file_bands: tuple[str, ...] | None = None
    named_as: tuple[str, ...] | None = None
    depth: Depth | None = None
    scale_given: bool = False
    tags: TagUse | None = None
    scene: SceneRecord | None = None

    @property
    def in_stored_units(self) -> bool:
        """Whether these images were read without their tags, so that others must be too."""
        return self.tags in (None, "ignored")

    def check_like(self, new: ImageRecord) -> None:
        """Refuse `new` images that a calibration on these cannot judge."""
        if self.scene and new.scene:
            self.scene.check_product(new.scene.product, "the calibration was made on")
        self._check_tags(new)
        if self.value_range and new.value_range:
            check_same_units(self.value_range, new.value_range, "the calibration images held")
        self._check_depth(new)
        self._check_bands(new)
        self.check_layout(new.file_bands, new.named_as)
        if new.resolution:
            self.check_resolution(*new.resolution)
        if new.resolution and new.size:
            self.check_size(new.size)

    def check_layout(self, file_bands: tuple[str, ...] | None, named_as: tuple[str, ...] | None) -> None:
        """Refuse to take bands by position if the calibration's files had them in another order."""
        layout = self.named_as or self.file_bands
        if named_as or not (file_bands and layout and self.bands) or len(file_bands) != len(layout):
            return
        by_position = file_bands == self.file_bands if self.named_as else not any(file_bands)
        if by_position and not in_same_order(self.bands, layout):
            raise CoversetError(
                f"The images do not say which band is which. The calibration's files had {band_listing(layout)}, "
                f"and the model takes {band_listing(self.bands)}. Give their order as `image_bands=`."
            )

    def check_resolution(self, *resolutions: float) -> None:
        if self.resolution is None:
            return
        finest, coarsest = self.resolution
        for metres in resolutions:
            if not finest / RESOLUTION_TOLERANCE <= metres <= coarsest * RESOLUTION_TOLERANCE:
                ours = " to ".join(dict.fromkeys(rounded(each, 2) for each in self.resolution))
                raise CoversetError(
                    f"The resolution is {rounded(metres, 2)} m, but the calibration images had {ours} m. "
                    "Resample the images, or calibrate at their resolution."
                )

    def takes_size(self, size: tuple[int, int]) -> bool:
        """Whether a georeferenced tile of this size shows as much ground as these did."""
        return not (self.resolution and self.tiled and self.size) or is_about(size, self.size)

    def check_size(self, size: tuple[int, int]) -> None:
        if self.size and not self.takes_size(size):
            raise CoversetError(
                f"The tiles are {size[0]} x {size[1]} pixels, but the calibration's were {self.size[0]} x "
                f"{self.size[1]}. Cut them to that size, which for a scene is `window={self.size[0]}`, "
                "or calibrate on tiles of this size."
            )

    def _check_depth(self, new: ImageRecord) -> None:
        if {self.depth, new.depth} != {"8-bit", "counts"} or new.scale_given:
            return
        if new.depth == "8-bit":
            raise CoversetError(
                "The images have 8 bits, but the calibration images were deeper. Give images like those or, "
                "if these are in the same units once they are divided by 255, say so with `scale=255`."
            )
        raise CoversetError(
            "The calibration images had 8 bits, but these are deeper. Give the value of white as `scale=`."
        )

    def _check_tags(self, new: ImageRecord) -> None:
        if new.tags == "applied" and self.in_stored_units:
            raise CoversetError(
                "The images' scale and offset tags were applied, but the calibration was made on stored values. "
                "Load the model with `use_tags=False`, or calibrate again."
            )
        if new.tags == "ignored" and self.tags == "applied":
            raise CoversetError(
                "The images' scale and offset tags were ignored, but those of the calibration images were "
                "applied. Load the model with `use_tags=True`."
            )

    def _check_bands(self, new: ImageRecord) -> None:
        if self.bands and new.bands and not in_same_order(self.bands, new.bands):
            raise CoversetError(
                f"The model got the bands {band_listing(new.bands)}, but at calibration it got "
                f"{band_listing(self.bands)}. Give the model its `bands=`, so that they are matched by name. "
                "If only the names differ, give the calibration's as `image_bands=`."
            )


def in_same_order(bands: tuple[str, ...], others: tuple[str, ...]) -> bool:
    return match_bands(bands, others) == tuple(range(len(others)))


def is_about(size: tuple[int, int], other: tuple[int, int]) -> bool:
    return all(max(sides) <= _SIZE_TOLERANCE * min(sides) for sides in zip(size, other, strict=True))


def extent_of(value_range: tuple[float, ...]) -> float:
    return max(map(abs, value_range))


def is_too_faint(seen: float, usual: float) -> bool:
    """Whether values up to `seen` are more than dark, beside values up to `usual`."""
    return 0 < seen < usual / 1000 or (usual > 40 and 0 < seen <= 2)


def check_same_units(expected: tuple[float, float], found: tuple[float, float], what: str) -> None:
    """Refuse pixel values on another scale, such as 16-bit counts for 0..1. Mere darkness passes."""
    usual = extent_of(expected)
    seen = extent_of(found)
    if seen > OTHER_UNITS * usual > 0 or is_too_faint(seen, usual):
        raise CoversetError(
            f"The images hold values from {found[0]:.4g} to {found[1]:.4g}, but {what} "
            f"{expected[0]:.4g} to {expected[1]:.4g}. Give the number to divide them by as `scale=`, or a "
            "value that stands for no data as `nodata=`."
        )
