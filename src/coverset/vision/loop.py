"""Run a function over chunks of images, a chunk on each core."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from coverset.core.blocks import thread_count
from coverset.io.journal import Journal
from coverset.vision.reading import Reader

T = TypeVar("T")
Columns = dict[str, np.ndarray]
_MOST_WORKERS = 8


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal or a notebook. Yields a function that advances it."""
    console = Console(file=None if "ipykernel" in sys.modules else sys.stderr)
    hidden = not (console.is_terminal or console.is_jupyter)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)


def map_chunks(
    work: Callable[[Sequence[int]], T], indices: Sequence[int], size: int, description: str
) -> Iterator[T]:
    """`work` on each chunk of `indices`, in order, with a few chunks in flight.

    Each worker decodes its chunk and runs the network on it. Decoding so overlaps with the network, and
    no core waits at the end of each layer for another that is busy decoding.
    """
    chunks = [indices[start : start + size] for start in range(0, len(indices), size)]
    torch = sys.modules.get("torch")  # an ONNX model runs without it
    threads = torch.get_num_threads() if torch else thread_count()
    workers = min(threads, _MOST_WORKERS, len(chunks))
    with progress_bar(description, len(indices)) as advance:

        def run(chunk: Sequence[int]) -> T:
            with torch.no_grad() if torch else nullcontext():
                result = work(chunk)
            advance(len(chunk))
            return result

        if workers < 2:
            yield from map(run, chunks)
            return
        pool = ThreadPoolExecutor(workers, initializer=_use_threads, initargs=(threads // workers,))
        waiting: deque[Future[T]] = deque()
        try:
            for chunk in chunks:
                waiting.append(pool.submit(run, chunk))
                if len(waiting) > 2 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            _use_threads(threads)


def _use_threads(count: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # a thread's first use resets its count to the process's
        torch.set_num_threads(count)


def collect(
    work: Callable[[Sequence[int]], Columns],
    reader: Reader,
    size: int,
    description: str,
    journal: Journal | None,
) -> Columns:
    """The columns that `work` gives for all of the reader's images. Chunks in `journal` are not done again."""

    def run(chunk: Sequence[int]) -> Columns:
        if journal is None:
            return work(chunk)
        stamp = f"{size} {reader.source.stamp(chunk)}"
        if (found := journal.get(chunk[0], stamp)) is not None:
            reader.restore(chunk, found[1])
            return found[0]
        part = work(chunk)
        journal.put(chunk[0], stamp, part, reader.notes(chunk))
        return part

    parts = [part for part in map_chunks(run, range(len(reader.source)), size, description) if part]
    return {
        name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0] if parts else ())
    }
