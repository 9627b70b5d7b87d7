"""The files that an ONNX model is kept in, and their hash."""

import hashlib
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coverset.core.errors import explaining_imports

# Where exporters put the weights of a large graph.
_USUAL_ENDINGS = (".data", "_data")


def onnx_files(graph: Path) -> list[Path]:
    """The graph, and the files that hold its weights."""
    usual = [Path(f"{graph}{ending}") for ending in _USUAL_ENDINGS]
    named = [graph.parent / location for location in sorted(_external_locations(graph))]
    return [file for file in dict.fromkeys([graph, *usual, *named]) if file.is_file()]


def onnx_fingerprint(graph: Path, reading: str) -> str:
    """A hash of all the files. `reading` says how the graph is used, if it is not in the usual way."""
    digest = hashlib.sha256(reading.encode())
    for file in onnx_files(graph):
        with file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()


@explaining_imports()
def _external_locations(graph: Path) -> set[str]:
    if not _contains(graph, b"location"):  # parsing would read all the weights of a graph that holds its own
        return set()
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(graph, format="protobuf", load_external_data=False)
    except DecodeError:  # reported when it is run
        return set()
    entries = (entry for tensor in _tensors(model) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}


def _contains(path: Path, text: bytes) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0


def _tensors(message: Any) -> Iterator[Any]:
    """Every tensor in a protobuf message: initialisers, constants, and those of subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(child)
