"""The keywords that several workflows share. Each has the name and meaning of a command's option."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, cast

from numpy.typing import ArrayLike

from coverset.core.adaptation import Adapter, AdapterFunction
from coverset.core.errors import CoversetError, listing
from coverset.core.given import Labels
from coverset.core.paths import PathLike


class ImageOptions(TypedDict, total=False):
    """What the image files do not say of themselves.

    Attributes:
        image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
        scale, offset: a value is (stored + offset) / scale.
        nodata: the stored value that marks a missing pixel.
    """

    image_bands: str | Sequence[str] | None
    scale: float | None
    offset: float | None
    nodata: float | None


class TableOptions(TypedDict, total=False):
    """What settles an ambiguous table.

    Attributes:
        label_column, id_column: the headers of the true labels and of the ids.
        kind: "logits" or "probabilities".
        classes: the class names of saved outputs.
    """

    label_column: str | None
    id_column: str | None
    kind: str | None
    classes: Sequence[str | int] | None


class SceneOptions(TypedDict, total=False):
    """How to read a scene, and its points or polygons.

    Attributes:
        window: the side of the windows that the model sees. By default the calibration's, or else the model's.
        margin: the pixels at each edge of a window that a segmentation network's outputs are not taken from.
        resolution: the metres to resample a product to. By default, the model's.
        mask, min_valid: as for `cs.Scene`.
        layer: that of the labels, in a file that has several.
        labels_crs: the labels' coordinate system, such as "EPSG:32633", if their file does not say.
    """

    window: int | None
    margin: int | None
    resolution: float | None
    mask: PathLike | None
    min_valid: float | None
    layer: str | None
    labels_crs: str | None


class DataOptions(ImageOptions, TableOptions, SceneOptions, total=False):
    """How to read images, a scene or saved outputs."""


class PredictOptions(DataOptions, total=False):
    """How to make sets.

    Attributes:
        adapt: "auto" (the default) widens the sets if it finds a shift, and "none" only tests for one. Or a
            published method, or your own function. See `Calibration.adapt`.
        adapt_model: also fit a copy of the model to the images, where rehearsal says that it pays.
        witness: "none" does without the calibration's witness.
        labels: the true classes, for `evaluate`. For a scene or a raster, the file of its labels.
        groups, weights: each image's, if the calibration has them and the data does not carry them.
        ids, id_prefix: each image's id in a stream, and text to put before it.
        stride: the pixels from one of a scene's windows to the next.
        seed: repeats a certificate's noise.
    """

    adapt: str | Adapter | AdapterFunction | None
    adapt_model: bool
    witness: str | None
    labels: Labels | PathLike | None
    groups: ArrayLike | None
    weights: ArrayLike | None
    ids: ArrayLike | None
    id_prefix: str | None
    stride: int | None
    seed: int | None


def given[Options: Mapping[str, object]](options: Mapping[str, object], group: type[Options]) -> Options:
    """Those of `options` that belong to `group` and have a value."""
    chosen = {
        name: value
        for name, value in options.items()
        if name in group.__annotations__ and value is not None and value is not False
    }
    return cast(Options, chosen)


def check_known(options: Mapping[str, object], group: type) -> None:
    """A misspelt keyword must not be passed over."""
    if unknown := sorted(options.keys() - group.__annotations__.keys()):
        raise CoversetError(
            f"Unknown option {listing(unknown)}. They are {', '.join(group.__annotations__)}."
        )
