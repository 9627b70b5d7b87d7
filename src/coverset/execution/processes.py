"""Hand a chunk's work to another process, and get its result back."""

import multiprocessing
import os
import pickle
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from coverset.core.errors import CoversetError

_MOST_READERS = 16
# A process takes about as long to start as a chunk takes to read.
_CHUNKS_A_READER = 2


def packed(work: Callable[[Sequence[int]], Any], chunk: Sequence[int]) -> bytes:
    """The result of `work`. A user's mistake travels as a result, to arrive without the worker's traceback."""
    try:
        return pickle.dumps(work(chunk), pickle.HIGHEST_PROTOCOL)
    except CoversetError as error:
        return pickle.dumps(error)


def unpacked(message: Any) -> Any:
    if isinstance(result := pickle.loads(message), CoversetError):
        raise result
    return result


def reader_count(chunks: int) -> int:
    """The processes that are worth starting. Only Linux can fork them safely, which spares pickling the job."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 0
    return min(len(os.sched_getaffinity(0)), _MOST_READERS, chunks // _CHUNKS_A_READER)


def read_ahead[T](
    read: Callable[[Sequence[int]], T], chunks: list[Sequence[int]], readers: int
) -> Iterator[T]:
    """`read` of each chunk, in order. Threads share one interpreter, and cannot decode as fast as a GPU runs."""
    import torch

    def send(chunk: Any) -> Any:
        message = packed(read, chunk)
        # A tensor goes by shared memory, which is quicker than a pipe, but of which a container may have little.
        roomy = shutil.disk_usage("/dev/shm").free > 4 * readers * len(message)
        return torch.frombuffer(bytearray(message), dtype=torch.uint8) if roomy else message

    items: Any = chunks
    loader = torch.utils.data.DataLoader(
        items,
        batch_size=None,
        collate_fn=send,
        num_workers=readers,
        prefetch_factor=1,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # or it would draw from the caller's
    )
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking beside threads
        messages = iter(loader)
    return (unpacked(each if isinstance(each, bytes) else each.numpy()) for each in messages)
