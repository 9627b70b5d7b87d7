"""A record as the value of a state file: a JSON list of its fields, which go by order and so can be renamed."""

import base64
import json
from typing import Any

import numpy as np


def _plain(value: np.ndarray | np.generic) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]


def _built(value: Any) -> Any:
    match value:
        case [str(dtype), list(shape), str(data)]:
            return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
    return value


_ENCODER = json.JSONEncoder(default=_plain)


def pack(record: object) -> bytes:
    """`record` is a dataclass of plain values and arrays."""
    return _ENCODER.encode(list(vars(record).values())).encode()


def unpack[Record](kind: type[Record], packed: bytes) -> Record:
    return kind(*map(_built, json.loads(packed.decode())))
