"""The one check of where a result may go: onto a writable file of its own kind, and never onto an input."""

import json
import re
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import Path

from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike, check_writable
from coverset.core.sets import Record

_START_BYTES = 4096
_MOST_HEADER_BYTES = 100 << 20
# A sets file has the first of today's columns, and at least as many as the first release wrote.
_FEWEST_SETS_COLUMNS = 5


class Kind(Enum):
    """What coverset writes. A certificate counts as a calibration."""

    CALIBRATION = "calibration"
    OUTPUTS = "file of outputs"
    SETS = "file of sets"
    P_VALUES = "file of p-values"
    MAP = "map"
    FIGURE = "figure"
    REPORT = "report"
    WEIGHTS = "classifier"
    VAE = "VAE"
    STATE = "state file"


_SUFFIXES = {
    Kind.SETS: (".csv", ".jsonl", ".parquet"),
    Kind.MAP: (".tif", ".tiff"),
    Kind.FIGURE: (".png", ".pdf", ".svg"),
    Kind.REPORT: (".html", ".htm"),
}


def check_destination(path: PathLike, kind: Kind) -> Path:
    """The resolved path, if a file of this kind may be written there."""
    suffixes = _SUFFIXES.get(kind)
    if suffixes and Path(path).suffix.lower() not in suffixes:
        raise CoversetError(
            f"The name of a {kind.value} must end in {' or '.join(suffixes)}, not as {path} does."
        )
    target = check_writable(path)
    if target.exists() and target.stat().st_size and (found := kind_of(target)) is not kind:
        what = (
            f"is a {found.value}, not a {kind.value}"
            if found
            else f"is not a {kind.value} that coverset wrote"
        )
        raise CoversetError(f"{path} exists and {what}, so it was left alone. Write to another file.")
    return target


def check_destinations(
    destinations: Iterable[tuple[PathLike | None, Kind]], inputs: Callable[[], Iterable[PathLike | None]]
) -> None:
    """Check all that a job will write, before it starts. `inputs` lists every file that it reads."""
    given = [(path, kind) for path, kind in destinations if path is not None]
    targets = [Path(path).expanduser().resolve() for path, _ in given]
    for place, (path, _) in enumerate(given):
        if targets[place] in targets[:place]:
            raise CoversetError(f"{path} is given for two results. Give each its own file.")
    # A state file is read as well as written, and a file that does not exist yet is no input.
    replaced = {_identity(path): path for path, kind in given if kind is not Kind.STATE}
    replaced.pop(None, None)
    for source in inputs() if replaced else ():
        if source is not None and (identity := _identity(source)) in replaced:
            raise CoversetError(
                f"{replaced[identity]} is also an input of this command. Write to another file."
            )
    for path, kind in given:
        check_destination(path, kind)


def _identity(path: PathLike) -> tuple[int, int] | None:
    """The same for a file under any of its names and links."""
    try:
        status = Path(path).expanduser().stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def kind_of(file: Path) -> Kind | None:
    """What a file holds, going by its content, if coverset wrote it."""
    with file.open("rb") as opened:
        start = opened.read(_START_BYTES)
    for signature, read_kind in _READERS:
        if re.match(signature, start, re.DOTALL):
            try:
                return read_kind(file, start)
            except Exception:  # whatever a damaged file raises, it is not known to be coverset's
                return None
    return None


def _archive_kind(file: Path, start: bytes) -> Kind:
    return Kind.OUTPUTS if b'"content": {"record": "Outputs"' in start else Kind.CALIBRATION


def _sets_kind(columns: Iterable[str]) -> Kind | None:
    names = tuple(columns)
    return Kind.SETS if len(names) >= _FEWEST_SETS_COLUMNS and names == Record._fields[: len(names)] else None


def _json_lines_kind(file: Path, start: bytes) -> Kind | None:
    with file.open("rb") as opened:
        return _sets_kind(json.loads(opened.readline(_MOST_HEADER_BYTES)))


def _parquet_kind(file: Path, start: bytes) -> Kind | None:
    import pyarrow.parquet

    return _sets_kind(pyarrow.parquet.read_schema(file).names)


def _raster_kind(file: Path, start: bytes) -> Kind | None:
    from coverset.data.raster_files import open_scene

    with open_scene(file) as raster:
        return Kind.MAP if "coverset_format" in raster.tags() else None


def _weights_kind(file: Path, start: bytes) -> Kind:
    with file.open("rb") as opened:
        length = int.from_bytes(opened.read(8), "little")
        header = json.loads(opened.read(min(length, _MOST_HEADER_BYTES)))
    return Kind.VAE if json.loads(header["__metadata__"]["coverset"])["role"] == "vae" else Kind.WEIGHTS


def _figure_kind(file: Path, start: bytes) -> Kind | None:
    return Kind.FIGURE if b"Matplotlib" in file.read_bytes() else None


# How each kind of file starts, and what then tells its kind.
_READERS: tuple[tuple[bytes, Callable[[Path, bytes], Kind | None]], ...] = (
    (rb"PK.{28}coverset\.json", _archive_kind),
    (rb"id,confidence,credibility,", lambda file, start: Kind.P_VALUES),
    (rb"id,classes,", lambda file, start: _sets_kind(start.splitlines()[0].decode().split(","))),
    (rb'\{"id": ', _json_lines_kind),
    (rb"PAR1", _parquet_kind),
    (rb"II[*+]|MM\x00[*+]", _raster_kind),
    (rb"\s*<!doctype html>.*<title>coverset: ", lambda file, start: Kind.REPORT),
    (rb"\x89PNG|%PDF|<\?xml", _figure_kind),
    (rb"SQLite format 3", lambda file, start: Kind.STATE),
    (rb'.{8}\{"', _weights_kind),
)
