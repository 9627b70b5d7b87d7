"""The coverset file: a zip of one JSON header and .npy arrays. See docs/formats.md.

Loading builds only the record types listed here, from plain values. Nothing is unpickled or imported.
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
from coverset.certified.rules import Rule
from coverset.certified.threat import Noise, Threat
from coverset.core.adaptation import Adaptation, PerImage, Rehearsal
from coverset.core.calibration import Calibration
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.fitting import check_own_score
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.partition import Partition
from coverset.core.provenance import Assumption, ModelRecord
from coverset.core.scores import Score
from coverset.storage.atomic import PathLike, existing_file, replacing

VERSION = 1
_HEADER = "coverset.json"
_SAVEABLE = (Calibration, Certificate, MultiLabelCalibration, Outputs)
_RECORDS = {
    record.__name__: record
    for record in (
        *_SAVEABLE,
        Adaptation,
        Assumption,
        ModelRecord,
        Noise,
        Partition,
        PerImage,
        Rehearsal,
        Rule,
        Score,
        Threat,
    )
}


def save(item: Calibration | Certificate | MultiLabelCalibration | Outputs, path: PathLike) -> None:
    """Save a calibration, a certificate or outputs. If writing fails, an earlier file stays intact."""
    if not isinstance(item, _SAVEABLE):
        raise CoversetError(
            f"save takes a Calibration, a Certificate or Outputs and then a path, not {type(item).__name__}. "
            "For sets, use cs.write_sets."
        )
    with replacing(path) as partial:
        _write(item, partial)


def _write(item: Any, file: Path | io.BytesIO) -> None:
    arrays: list[np.ndarray] = []
    header = json.dumps({"version": VERSION, "content": _encode(item, arrays)})
    with zipfile.ZipFile(file, "w") as archive:
        # ZipInfo carries a fixed date, so that equal content gives equal bytes.
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def to_bytes(item: Calibration) -> bytes:
    _write(item, file := io.BytesIO())
    return file.getvalue()


def from_bytes(content: bytes, name: PathLike | None, score: Any) -> Any:
    return _with_score(_read(io.BytesIO(content), name), score)


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def is_archive(path: Path) -> bool:
    """Whether the file starts as a coverset file does, even if it is cut short."""
    with path.open("rb") as file:
        start = file.read(30 + len(_HEADER))
    return start.startswith(b"PK") and start.endswith(_HEADER.encode())


def load(path: PathLike, *, score: Any = None) -> Any:
    """Load what `save` wrote. `score` is your own score function, if the calibration was made with one."""
    file = existing_file(path)
    if not is_archive(file):
        fault = "is not a coverset file" if file.stat().st_size > 64 else "is empty or truncated"
        raise CoversetError(f"{path} {fault}. Give a file made by calibrate, certify or infer.")
    return _with_score(_read(file, path), score)


def _with_score(item: Any, function: Any) -> Any:
    if function is None:
        return item
    if not isinstance(item, Calibration) or item.score.name != "custom":
        raise CoversetError("This file was not made with a score function of your own, so it takes none.")
    item = dataclasses.replace(item, score=dataclasses.replace(item.score, function=function))
    check_own_score(item, "is not the one that was calibrated: it gives other scores")
    return item


def _read(file: Path | io.BytesIO, path: PathLike | None) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            # A compressed member could unpack to any size.
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("a member is compressed")
            header = json.loads(archive.read(_HEADER))
            if header["version"] <= VERSION:
                item = _decode(header["content"], archive)
                if not isinstance(item, _SAVEABLE):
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
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, Classes):
        return {"classes": [list(value), value.aliases, value.numbered]}
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _encode(getattr(value, f.name), arrays)
            for f in dataclasses.fields(value)
            if f.metadata.get("saved", True)
        }
        return {"record": type(value).__name__, "fields": fields}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item, arrays) for item in value]}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case {"array": int(number)}:
            return _array(archive.read(f"{number}.npy"))  # reading it whole checks its CRC
        case {"classes": [names, aliases, numbered]}:
            return Classes(names, aliases, numbered)
        case {"record": name, "fields": fields}:
            return _RECORDS[name](**{key: _decode(item, archive) for key, item in fields.items()})
        case {"dict": items}:
            return {key: _decode(item, archive) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(_decode(item, archive) for item in items)
        case list():
            return [_decode(item, archive) for item in value]
    return value


def _array(data: bytes) -> np.ndarray:
    """A read-only view of .npy bytes. It cannot hold objects, or claim more than the bytes there are."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    array = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    return array.reshape(shape, order="F" if fortran else "C")
