"""Images in files: a list of them, a folder, or a table of their paths."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.data.decoding import SUFFIXES, UNREAD_SUFFIXES, read_picture
from coverset.data.file_names import file_stamp, find_file, natural_order, printable
from coverset.data.pictures import Picture, Wanted
from coverset.data.source import Source
from coverset.data.splits import refuse_splits, split_of

PICTURE_SUFFIXES = (*SUFFIXES, *UNREAD_SUFFIXES)
_LITTER = ("__MACOSX", "@eaDir")


class Files(Source):
    """`names` are paths from `folder`. They stay text, since a GPU runs an image faster than a Path is made."""

    in_files = True

    def __init__(self, folder: Path, names: Sequence[str], ids: Sequence[str]) -> None:
        self.ids = list(map(printable, ids))
        if len(set(self.ids)) < len(self.ids):
            twice = [name for name, count in Counter(self.ids).items() if count > 1]
            raise CoversetError(f"These images are listed twice: {listing(twice)}. List each once.")
        self._folder = folder.absolute()
        self._names = names

    def path(self, index: int) -> Path:
        return find_file(self._folder, self._names[index])

    def read(self, index: int, wanted: Wanted) -> Picture:
        return read_picture(self.path(index), wanted)

    def files(self) -> list[Path]:
        return [self.path(index) for index in range(len(self))]

    def stamp(self, indices: Sequence[int]) -> str:
        return str([file_stamp(self.path(index)) for index in indices])


class Folder(Files):
    """Images at any depth. An image's class is the outermost of its folders that has a class's name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        names = _walk(root, "", frozenset())
        if not names:
            raise CoversetError(f"{root} holds no images. They must end in {', '.join(SUFFIXES)}.")
        super().__init__(root, names, names)

    def _folders(self) -> list[str]:
        """Each image's folder, if those can be labels."""
        folders = [name.rpartition("/")[0] for name in self.ids]
        if "" in folders:
            loose = [name for name in self.ids if "/" not in name]
            raise CoversetError(
                f"{self.root} has images outside any class folder: {listing(loose, 3)}. "
                "To label an image, put it in a folder named after its class."
            )
        refuse_splits(set(folders), self.root)
        return folders

    def _own_labels(self) -> Sequence[str]:
        return [folder.partition("/")[0] for folder in self._folders()]

    def _own_indices(self, classes: Classes) -> np.ndarray:
        folders = self._folders()
        label_of = {folder: _class_folder(folder, classes) for folder in set(folders)}
        self._refuse_training_split(label_of)
        try:
            return classes.encode([label_of[folder] for folder in folders], len(self))
        except CoversetError as error:
            numbered = all(label.isdecimal() for label in label_of.values())
            hint = " If the numbers are positions among the classes, list the images and their labels in a table."
            raise CoversetError(
                f"The folders in {self.root} are taken as labels. {error}{hint if numbered else ''}"
            ) from None

    def _refuse_training_split(self, label_of: dict[str, str]) -> None:
        """Refuse class folders under train/ beside others, whatever those others are under."""
        above = [f"/{folder}/".rpartition(f"/{label}/")[0] for folder, label in label_of.items()]
        in_training = {"train" in map(split_of, path.split("/")) for path in above}
        if len(in_training) > 1:
            raise CoversetError(
                f"{self.root} holds a training split beside other images, and they must not be used together. "
                "Give the folder of one split."
            )


def _class_folder(folder: str, classes: Classes) -> str:
    """The part of a path that labels its images. In train/bus it is bus, even where train is a class too."""
    parts = folder.split("/")
    naming = [part for part in parts if classes.find(part) is not None]
    return next((part for part in naming if not split_of(part)), naming[-1] if naming else parts[0])


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> list[str]:
    real = folder.resolve()
    if real in above:  # a link back to a folder above
        return []
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: (natural_order(entry.name), entry.name))
    except OSError as error:
        raise CoversetError(f"The folder {folder} cannot be read: {error.strerror}.") from None
    found = []
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _LITTER:
            continue
        if entry.is_dir():
            found += _walk(folder / entry.name, f"{prefix}{entry.name}/", above | {real})
        elif entry.name.lower().endswith(PICTURE_SUFFIXES):
            found.append(prefix + entry.name)
    return found


class Listed(Files):
    """The images of a manifest: a table of path, and optionally label and group. Paths are relative to it."""

    def __init__(self, path: Path, label_column: str | None, id_column: str | None) -> None:
        from coverset.data.manifest import read_manifest

        self._path = path.absolute()
        self._manifest = read_manifest(path, label_column=label_column, id_column=id_column)
        self.groups = self._manifest.groups
        listed = self._manifest.paths
        super().__init__(path.parent, [name.replace("\\", "/") for name in listed], listed)

    def files(self) -> list[Path]:
        return [self._path, *super().files()]

    def _own_labels(self) -> Sequence[str]:
        return self._manifest.label_texts().tolist()

    def _own_indices(self, classes: Classes) -> np.ndarray:
        from coverset.core.tables.labels import encode_text_labels

        return encode_text_labels(classes, self._manifest.label_texts())
