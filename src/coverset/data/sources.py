"""Where images come from: a folder, a manifest, files, an array or a Dataset."""

import copy
import os
import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from coverset.core.bands import band_names
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.core.inputs import as_column, to_numpy
from coverset.core.outputs import Outputs
from coverset.data.pictures import Picture, from_array, from_photo, read_picture

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".npy")
_ONE_AT_A_TIME = threading.RLock()  # Datasets are written for processes, not threads


@dataclass(frozen=True, kw_only=True)
class Description:
    """What the user says of some images. It goes before what the model assumes of its files."""

    image_bands: tuple[str, ...] | None = None
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = None


class Source:
    """Images that are read one at a time, by position."""

    ids: list[str]
    groups: np.ndarray | None = None
    description = Description()
    # Whether the labels can be had before any image is read.
    labels_known = True
    # Whether each image is a file of its own, which any process can open.
    in_files = False

    def __len__(self) -> int:
        return len(self.ids)

    def places(self, ids: np.ndarray) -> np.ndarray:
        """The positions of the images that some sets are of."""
        place_of = {name: place for place, name in enumerate(self.ids)}
        if not place_of.keys() >= set(names := ids.tolist()):
            raise CoversetError("These sets are not of these images. Give those that they were predicted on.")
        return np.array([place_of[name] for name in names], dtype=np.int64)

    def read(self, index: int, count: int | None) -> Picture:
        raise NotImplementedError

    def read_reduced(self, index: int, count: int | None, enough: int | None) -> Picture:
        """As `read`, but perhaps smaller, with `enough` pixels on each side."""
        return self.read(index, count)

    def stamp(self, indices: Sequence[int]) -> str:
        """Text that changes if these images do."""
        return str([self.read(index, None).digest() for index in indices])

    def raw_labels(self) -> Sequence[Any]:
        """Each image's label, as given."""
        raise CoversetError("These images have no labels. Give labels=, or a folder with a folder a class.")

    def labels(self, classes: Classes) -> np.ndarray:
        return classes.encode(self.raw_labels(), len(self))


class Files(Source):
    """`names` are paths from `folder`. They stay text, since a GPU runs an image faster than a Path is made."""

    in_files = True

    def __init__(self, folder: Path, names: Sequence[str], ids: list[str]) -> None:
        if len(set(ids)) < len(ids):
            twice = [name for name, count in Counter(ids).items() if count > 1]
            raise CoversetError(f"These images are listed twice: {listing(twice)}. List each once.")
        self._folder, self._names, self.ids = folder.absolute(), names, ids

    def path(self, index: int) -> Path:
        return self._folder / self._names[index]

    def read(self, index: int, count: int | None) -> Picture:
        return read_picture(self.path(index), count)

    def read_reduced(self, index: int, count: int | None, enough: int | None) -> Picture:
        return read_picture(self.path(index), count, enough)

    def stamp(self, indices: Sequence[int]) -> str:
        return str([file_stamp(self.path(index)) for index in indices])


def file_stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:  # reported when it is read
        return None
    return status.st_size, status.st_mtime_ns


class Folder(Files):
    """Images at any depth. An image's class is the outermost of its folders that has a class's name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if not (names := _walk(root, "", frozenset())):
            raise CoversetError(f"{root} holds no images. They must end in {', '.join(SUFFIXES)}.")
        super().__init__(root, names, names)

    def raw_labels(self) -> Sequence[str]:
        if loose := [name for name in self.ids if "/" not in name]:
            raise CoversetError(
                f"{self.root} has images outside any class folder: {listing(loose, 3)}. "
                "To label an image, put it in a folder named after its class."
            )
        return [name.partition("/")[0] for name in self.ids]

    def labels(self, classes: Classes) -> np.ndarray:
        outermost = self.raw_labels()
        folders = [name.rpartition("/")[0] for name in self.ids]
        names = {
            folder: next((part for part in folder.split("/") if classes.find(part) is not None), None)
            for folder in set(folders)
        }
        labels = [names[folder] or top for folder, top in zip(folders, outermost, strict=True)]
        try:
            return classes.encode(labels, len(self))
        except CoversetError as error:
            raise CoversetError(f"The folders in {self.root} are taken as labels. {error}") from None


def natural_order(name: str) -> list[Any]:
    """A sort key under which tile2 comes before tile10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> list[str]:
    if (real := folder.resolve()) in above:  # a link back to a folder above
        return []
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: (natural_order(entry.name), entry.name)):
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if entry.is_dir():
            found += _walk(folder / entry.name, f"{prefix}{entry.name}/", above | {real})
        elif entry.name.lower().endswith(SUFFIXES):
            found.append(prefix + entry.name)
    return found


class Manifest(Files):
    """A table of path, and optionally label and group. Paths are relative to the table."""

    def __init__(self, path: Path) -> None:
        from coverset.data import tables

        self._sheet = sheet = tables.read_sheet(path)
        if (column := sheet.find(tables.PATHS)) is None:
            raise CoversetError(
                f"{path} has no column called path, so it lists no images. If it holds outputs, name no model."
            )
        ids = tables.filled_text(sheet, column).tolist()
        super().__init__(path.parent, [name.replace("\\", "/") for name in ids], ids)
        if (column := sheet.find(tables.GROUPS)) is not None:
            self.groups = tables.group_names(sheet, column)

    def raw_labels(self) -> Sequence[str]:
        from coverset.data import tables

        if (column := self._sheet.find(tables.LABELS)) is None:
            raise CoversetError(f"{self._sheet.path} has no labels. Add a column called label.")
        return self._sheet.text(column).tolist()

    def labels(self, classes: Classes) -> np.ndarray:
        from coverset.data import tables

        return tables.encode_text_labels(classes, np.array(self.raw_labels(), dtype=str))


class Items(Source):
    """An array, a list or a Dataset, whose items are images, (image, label) pairs or dicts."""

    def __init__(self, items: Any) -> None:
        self._items = items
        self.ids = [str(index) for index in range(len(items))]
        self.labels_known = hasattr(items, "dtype")
        self._labels: dict[int, Any] = {}

    def read(self, index: int, count: int | None) -> Picture:
        image = self._item(index)
        return from_photo(image.copy(), count) if isinstance(image, Image.Image) else from_array(image, count)

    def _item(self, index: int) -> Any:
        with _ONE_AT_A_TIME:
            item = self._items[index]
        image, label = item, None
        if isinstance(item, Mapping):
            image, label = (
                next((item[k] for k in ("image", "img", "pixel_values") if k in item), None),
                item.get("label"),
            )
            if image is None:
                raise CoversetError(f'A Dataset\'s items need an "image", but they have {listing(item)}.')
        elif isinstance(item, tuple):
            image, label = item[0], item[1] if len(item) > 1 else None
        self._labels[index] = label if label is None else to_numpy(label, "labels").squeeze().tolist()
        return image

    def raw_labels(self) -> Sequence[Any]:
        for index in range(len(self) if not self.labels_known else 0):
            if index not in self._labels:
                self._item(index)
        labels = [self._labels.get(index) for index in range(len(self))]
        if None in labels or not labels:
            return super().raw_labels()
        # ImageFolder numbers its classes in sort order, which need not be the model's.
        inner = self._items
        while not hasattr(inner, "classes") and hasattr(inner, "dataset"):
            inner = inner.dataset
        if (names := getattr(inner, "classes", None)) is not None and all(type(x) is int for x in labels):
            return [str(names[label]) for label in labels]
        return labels

    def labels(self, classes: Classes) -> np.ndarray:
        named = self.raw_labels()
        return classes.encode(
            named if classes.named else [self._labels[i] for i in range(len(self))], len(self)
        )


class Labelled(Source):
    """Another source, with labels from the caller."""

    def __init__(self, source: Source, labels: Any) -> None:
        self._source, self._labels = source, as_column(labels, len(source), "labels")
        self.ids, self.groups, self.in_files = source.ids, source.groups, source.in_files
        self.description = source.description

    def read(self, index: int, count: int | None) -> Picture:
        return self._source.read(index, count)

    def read_reduced(self, index: int, count: int | None, enough: int | None) -> Picture:
        return self._source.read_reduced(index, count, enough)

    def stamp(self, indices: Sequence[int]) -> str:
        return self._source.stamp(indices)

    def raw_labels(self) -> Sequence[Any]:
        return self._labels.tolist()


def open_source(
    images: Any,
    labels: Any = None,
    *,
    image_bands: Any = None,
    scale: float | None = None,
    offset: float | None = None,
    nodata: float | None = None,
    label_column: str | None = None,
) -> Source:
    source = _open(images)
    said = {"image_bands": band_names(image_bands), "scale": scale, "offset": offset, "nodata": nodata}
    given: dict[str, Any] = {name: value for name, value in said.items() if value is not None}
    if given:
        source = copy.copy(source)
        source.description = replace(source.description, **given)
    return source if labels is None else Labelled(source, labels)


def _open(images: Any) -> Source:
    if isinstance(images, Source):
        return images
    if isinstance(images, str | os.PathLike):
        return _open_path(Path(images).expanduser())
    if isinstance(images, Outputs):
        raise CoversetError("This needs the images themselves, not a model's saved outputs.")
    if isinstance(images, list | tuple) and images and isinstance(images[0], str | os.PathLike):
        return Files(Path(), names := [os.fspath(path) for path in images], names)
    if hasattr(images, "batch_sampler"):
        raise CoversetError("Give the DataLoader's dataset: coverset does its own batching.")
    if hasattr(images, "shape") and not hasattr(images, "features") and len(images.shape) != 4:
        raise CoversetError(
            f"An array of images must have shape (n, bands, height, width), not {tuple(images.shape)}."
        )
    if not (hasattr(images, "__len__") and hasattr(images, "__getitem__")):
        raise CoversetError(
            "Images must be a folder, a manifest, a list of files, an array, or a Dataset that has a length, "
            f"not {type(images).__name__}."
        )
    return Items(images)


def _open_path(path: Path) -> Source:
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise CoversetError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() == ".npy" and (stack := _stack(path)) is not None:
        return Items(stack)
    if path.suffix.lower() in SUFFIXES:
        return Files(path.parent, [path.name], [path.name])
    from coverset.data import sheets

    if path.suffix.lower() not in sheets.SUFFIXES:
        raise CoversetError(
            f"{path} is no image, folder of images or table of their paths. Give one of those."
        )
    return Manifest(path)


def _stack(path: Path) -> np.ndarray | None:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        return None  # reported when it is read as one image
    return array if array.ndim == 4 else None
