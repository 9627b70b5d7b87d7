"""The files of a folder, an archive or a pattern, under the names that GDAL opens them by."""

import glob
import re
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from coverset.core.errors import CoversetError
from coverset.data.file_names import is_remote, natural_order
from coverset.data.raster_files import suffix_of

RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".vrt")
_ARCHIVE = re.compile(
    r"(?:/vsi(?:zip|tar)/)?(?P<file>.+?\.(?:zip|tar|tar\.gz|tgz))(?:/(?P<inner>.*))?", re.IGNORECASE
)


class File(NamedTuple):
    """`path` is what GDAL calls it."""

    name: str
    path: str
    read: Callable[[], bytes]


def is_collection(name: str) -> bool:
    """Whether this names a folder, a local archive or a pattern, and not one raster."""
    if Path(name).is_dir():
        return True
    if _archive(name):
        return suffix_of(name) not in RASTER_SUFFIXES
    return not is_remote(name) and not Path(name).exists() and "*" in name


def _archive(name: str) -> tuple[Path, str] | None:
    """A local archive, and a folder within it."""
    match = _ARCHIVE.fullmatch(name)
    return (Path(match["file"]), match["inner"] or "") if match and Path(match["file"]).is_file() else None


def files_in(name: str) -> list[File]:
    """In natural order, and without hidden files."""
    if not Path(name).is_dir() and (archive := _archive(name)):
        found = _members(*archive)
    else:
        paths = Path(name).rglob("*") if Path(name).is_dir() else map(Path, glob.glob(name))  # noqa: PTH207
        found = [File(path.name, str(path.absolute()), path.read_bytes) for path in paths if path.is_file()]
    return sorted((file for file in found if file.name[0] != "."), key=lambda file: natural_order(file.name))


def _members(path: Path, inner: str) -> list[File]:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                names = [name for name in zipped.namelist() if not name.endswith("/")]
            system, read = "vsizip", _read_zipped
        else:
            with tarfile.open(path) as packed:
                names = [member.name for member in packed if member.isfile()]
            system, read = "vsitar", _read_packed
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise CoversetError(f"It is damaged or cut short ({error}). Download it again.") from None
    return [
        File(
            PurePosixPath(name).name,
            f"/{system}/{path.absolute()}/{PurePosixPath(name)}",
            partial(read, path, name),
        )
        for name in names
        if PurePosixPath(name).is_relative_to(inner)
    ]


def _read_zipped(path: Path, name: str) -> bytes:
    with zipfile.ZipFile(path) as zipped:
        return zipped.read(name)


def _read_packed(path: Path, name: str) -> bytes:
    with tarfile.open(path) as packed:
        member = packed.extractfile(name)
        assert member is not None
        return member.read()
