"""Run array work in row blocks that stay in the processor's cache, over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Smaller blocks lose more to handing the interpreter lock over than they gain from the cache.
_BLOCK_VALUES = 1 << 19
# Short rows take many passes, so their blocks must fit the nearer cache.
_SHORT_ROW = 128
_SHORT_BLOCK_VALUES = 200_000
_BLOCK_ROWS = 50_000
# Less work than this is done before threads would pay for their start.
_THREADED_VALUES = 1 << 21
# NumPy holds the interpreter lock between calls, so further threads would only queue.
_MOST_THREADS = 8


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


def for_each_block(work: Callable[[slice], None], rows: int, columns: int) -> None:
    """Call `work` on slices that cover `rows`. If any fail, the first one's error is raised."""
    values = _SHORT_BLOCK_VALUES if columns <= _SHORT_ROW else _BLOCK_VALUES
    step = max(1, min(_BLOCK_ROWS, values // max(columns, 1)))
    blocks = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
    if rows * columns < _THREADED_VALUES:
        for block in blocks:
            work(block)
        return
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(work, blocks))
