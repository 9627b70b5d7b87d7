"""`open_source`: from whatever holds a caller's images to a `Source`."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from coverset.core.bands import band_names
from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.given import BandNames, Images, Labels
from coverset.core.outputs import Outputs
from coverset.data.file_names import is_remote, natural_order
from coverset.data.folders import PICTURE_SUFFIXES, Files, Folder, Listed
from coverset.data.items import BYTES, Items
from coverset.data.source import Description, Source

__all__ = ["Description", "Files", "Source", "natural_order", "open_source"]


def open_source(
    images: Images,
    labels: Labels | None = None,
    *,
    image_bands: BandNames | None = None,
    scale: float | None = None,
    offset: float | None = None,
    nodata: float | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> Source:
    """Find the images, without reading any.

    Args:
        images: a folder, a manifest, a file, a list of files, an array (n, bands, h, w), a Dataset, a `Scene`,
            a PIL image, the bytes of a file, or a list of PIL images or of bytes.
        labels: (n,) class names or indices, in place of the folders' names or the Dataset's labels.
        image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
        scale, offset: a value is (stored + offset) / scale.
        nodata: a stored value that stands for no data.
        label_column: a manifest's column of labels, or their key in a Dataset's items.
        id_column: a manifest's column of paths.

    Returns:
        The source. If `images` is one, what it was told before stays, unless it is told anew here.

    Raises:
        CoversetError: there are no such images, or an option does not fit them.
    """
    source = _open(images, label_column, id_column)
    if not isinstance(source, Listed):
        refuse_unused("unless the images are listed in a table", id_column=id_column)
    if not isinstance(source, Listed | Items):
        refuse_unused("unless the images are in a table or a Dataset", label_column=label_column)
    said = {"image_bands": band_names(image_bands), "scale": scale, "offset": offset, "nodata": nodata}
    given = {name: value for name, value in said.items() if value is not None}
    if given:
        source = source.described(**given)
    return source if labels is None else source.labelled(labels)


def _refuse_remote(path: str | os.PathLike[str]) -> None:
    """Refuse a URL, or one of GDAL's virtual paths, for what it is."""
    name = os.fspath(path)
    if is_remote(name):
        raise CoversetError(
            f"{name} is a URL or a virtual path, and those are not supported but for scenes. "
            "Download or unpack the file."
        )


def _open(images: Images, label_column: str | None, id_column: str | None) -> Source:
    if isinstance(images, Source):
        return images
    if isinstance(images, str | os.PathLike):
        return _open_path(images, label_column, id_column)
    if isinstance(images, (Image.Image, *BYTES)):
        return Items([images])
    if isinstance(images, list | tuple) and images and all(isinstance(x, str | os.PathLike) for x in images):
        names = [os.fspath(path) for path in images]
        _refuse_remote(names[0])
        return Files(Path(), names, names)
    _check_items(images)
    return Items(images, label_column)


def _check_items(images: Images) -> None:
    if isinstance(images, Outputs):
        raise CoversetError("This needs the images themselves, not a model's saved outputs.")
    if hasattr(images, "batch_sampler"):
        raise CoversetError("Give the DataLoader's dataset: coverset does its own batching.")
    if isinstance(images, dict):
        raise CoversetError("Give one split of the data set, not a dict of them.")
    if hasattr(images, "shape") and not hasattr(images, "features") and len(images.shape) != 4:
        raise CoversetError(
            f"An array of images must have shape (n, bands, height, width), not {tuple(images.shape)}."
        )
    if not (hasattr(images, "__len__") and hasattr(images, "__getitem__")):
        raise CoversetError(
            "Images must be a folder, a manifest, a list of files, an array, or a Dataset that has a length, "
            f"not {type(images).__name__}."
        )


def _open_path(given: str | os.PathLike[str], label_column: str | None, id_column: str | None) -> Source:
    _refuse_remote(given)
    path = Path(given).expanduser()
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise CoversetError(f"{path} does not exist. Check the path.")
    suffix = path.suffix.lower()
    if suffix == ".npy" and (stack := _stack(path)) is not None:
        return Items(stack, path=path)
    if suffix in PICTURE_SUFFIXES:
        return Files(path.parent, [path.name], [path.name])
    from coverset.data import sheets

    if suffix not in sheets.SUFFIXES:
        raise CoversetError(
            f"{path} is no image, folder of images or table of their paths. Give one of those."
        )
    return Listed(path, label_column, id_column)


def _stack(path: Path) -> np.ndarray | None:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError, EOFError, OSError:
        return None  # reported when it is read as one image
    return array if getattr(array, "ndim", 0) == 4 else None
