"""Run array work in row blocks that stay in the processor's cache, over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Smaller blocks lose more to handing the interpreter lock over than they gain from the cache.
_BLOCK_VALUES = 1 << 20
_BLOCK_ROWS = 1 << 15
# NumPy holds the interpreter lock between calls, so further threads would only queue.
_MOST_THREADS = 8


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


def for_each_block(work: Callable[[slice], None], rows: int, columns: int) -> None:
    """Call `work` on slices that cover `rows`. If any fail, the first one's error is raised."""
    step = max(1, min(_BLOCK_ROWS, _BLOCK_VALUES // max(columns, 1)))
    blocks = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
    if len(blocks) < 2:
        for block in blocks:
            work(block)
        return
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(work, blocks))
