"""The coverset file: a zip of one JSON header and .npy arrays. See docs/formats.md.

Loading builds only the records of the schema, from plain values. Nothing is unpickled or imported.
"""

import dataclasses
import hashlib
import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.core.calibration import Calibration
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.fitting import check_own_score
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike, existing_file
from coverset.core.scores import ScoreFunction
from coverset.storage.atomic import replacing
from coverset.storage.destinations import Kind, check_destination
from coverset.storage.migrations import migrate
from coverset.storage.schema import Stored, from_stored, to_stored

VERSION = 2
_HEADER = "coverset.json"
_ZIP_ENTRY_BYTES = 30

Saveable = Calibration | Certificate | MultiLabelCalibration | Outputs


def save(item: Saveable, path: PathLike) -> None:
    """Save a calibration, a certificate or outputs. If writing fails, an earlier file stays intact.

    Raises:
        CoversetError: `path` is write-protected, or is a file of another kind.
    """
    if not isinstance(item, Saveable):
        raise CoversetError(
            f"save takes a Calibration, a Certificate or Outputs and then a path, not {type(item).__name__}. "
            "For sets, use cs.write_sets."
        )
    check_destination(path, Kind.OUTPUTS if isinstance(item, Outputs) else Kind.CALIBRATION)
    with replacing(path) as partial:
        _write(item, partial)


def load(path: PathLike, *, score: ScoreFunction | None = None) -> Any:
    """Load what `save` wrote, in this or an earlier version.

    Args:
        path: the file.
        score: your own score function, if the calibration was made with one.

    Returns:
        A `Calibration`, a `Certificate`, a `MultiLabelCalibration` or `Outputs`.

    Raises:
        CoversetError: the file is truncated, foreign or newer.
    """
    file = existing_file(path)
    if not is_archive(file):
        fault = (
            "is not a coverset file of a calibration or outputs"
            if file.stat().st_size > 64
            else "is empty or truncated"
        )
        raise CoversetError(f"{path} {fault}. Give a file made by calibrate, certify or infer.")
    return _with_score(_read(file, path), score)


def to_bytes(item: Saveable) -> bytes:
    file = io.BytesIO()
    _write(item, file)
    return file.getvalue()


def from_bytes(content: bytes, name: PathLike | None, score: ScoreFunction | None) -> Any:
    return _with_score(_read(io.BytesIO(content), name), score)


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def is_archive(path: Path) -> bool:
    """Whether the file starts as a coverset file does, even if it is cut short."""
    with path.open("rb") as file:
        start = file.read(_ZIP_ENTRY_BYTES + len(_HEADER))
    return start.startswith(b"PK") and start.endswith(_HEADER.encode())


def _with_score(item: Saveable, function: ScoreFunction | None) -> Saveable:
    if function is None:
        return item
    if not isinstance(item, Calibration) or not item.score.takes_function:
        raise CoversetError("This file was not made with a score function of your own, so it takes none.")
    item = dataclasses.replace(item, score=dataclasses.replace(item.score, function=function))
    check_own_score(item, "is not the one that was calibrated: it gives other scores")
    return item


def _write(item: Saveable, file: Path | io.BytesIO) -> None:
    arrays: list[np.ndarray] = []
    header = json.dumps({"version": VERSION, "content": _encode(item, arrays)})
    with zipfile.ZipFile(file, "w") as archive:
        # ZipInfo carries a fixed date, so that equal content gives equal bytes.
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _read(file: Path | io.BytesIO, path: PathLike | None) -> Saveable:
    try:
        with zipfile.ZipFile(file) as archive:
            # A compressed member could unpack to any size.
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("a member is compressed")
            header = json.loads(archive.read(_HEADER))
            if header["version"] <= VERSION:
                item = _Decoder(archive, header["version"]).decode(header["content"])
                if not isinstance(item, Saveable):
                    raise ValueError("it holds no calibration or outputs")
                return item
    except Exception as error:  # damage can surface as nearly any error of zipfile, json or NumPy
        raise CoversetError(
            f"{path} is truncated or damaged ({error}). Copy it again, or make it anew."
        ) from error
    raise CoversetError(
        f"{path} was written by a newer coverset (format {header['version']}; this one reads up to "
        f"{VERSION}). Upgrade coverset."
    )


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    match value:
        case np.ndarray() if value.dtype.kind == "O":  # text of very unequal lengths
            return {"texts": value.tolist()}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case np.generic():
            return value.item()
        case Classes():
            return {"classes": [list(value), value.aliases, value.numbered]}
        case dict():
            return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
        case tuple():
            return {"tuple": [_encode(item, arrays) for item in value]}
        case list():
            return [_encode(item, arrays) for item in value]
    if dataclasses.is_dataclass(value):
        stored = to_stored(value)
        return {"record": stored.record, "fields": _encode(stored.fields, arrays)["dict"]}
    return value


@dataclasses.dataclass(frozen=True)
class _Decoder:
    archive: zipfile.ZipFile
    version: int

    def decode(self, value: Any) -> Any:
        match value:
            case {"array": int(number)}:
                return _array(self.archive.read(f"{number}.npy"))  # reading it whole checks its CRC
            case {"texts": texts}:
                return np.array(texts, dtype=object)
            case {"classes": [names, aliases, numbered]}:
                return Classes(names, aliases, numbered)
            case {"record": name, "fields": fields}:
                return from_stored(migrate(Stored(name, self.decode({"dict": fields})), self.version))
            case {"dict": items}:
                return {key: self.decode(item) for key, item in items.items()}
            case {"tuple": items}:
                return tuple(self.decode(item) for item in items)
            case list():
                return [self.decode(item) for item in value]
        return value


def _array(data: bytes) -> np.ndarray:
    """A read-only view of .npy bytes. It cannot hold objects, or claim more than the bytes there are."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    array = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    return array.reshape(shape, order="F" if fortran else "C")
