"""Run a function over chunks of images, a chunk on each core."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from coverset.core.blocks import thread_count
from coverset.execution.engines import Chunk, Engine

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


def chunked(count: int, size: int) -> list[Chunk]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def map_chunks[Result](
    work: Callable[[Any], Result],
    chunks: list[Chunk],
    description: str,
    inputs: Iterable[object] | None = None,
) -> Iterator[Result]:
    """`work` on each chunk, or on its item of `inputs`: in order and in this process, with a few in flight.

    Each worker decodes its chunk and runs the network on it. Decoding so overlaps with the network, and
    no core waits at the end of each layer for another that is busy decoding.
    """
    torch = sys.modules.get("torch")  # an ONNX model runs without it
    threads = torch.get_num_threads() if torch else thread_count()
    workers = min(threads, _MOST_WORKERS, len(chunks))
    inputs = chunks if inputs is None else inputs

    def run(given: object) -> Result:
        with torch.no_grad() if torch else nullcontext():
            return work(given)

    if len(chunks) < 2:  # one request to a server must not pay for a bar
        yield from map(run, inputs)
        return
    results = map(run, inputs) if workers < 2 else _in_threads(run, inputs, workers, threads)
    with progress_bar(description, sum(map(len, chunks))) as advance:
        for chunk, result in zip(chunks, results, strict=True):
            advance(len(chunk))
            yield result


def _in_threads[Result](
    run: Callable[[object], Result], inputs: Iterable[object], workers: int, threads: int
) -> Iterator[Result]:
    pool = ThreadPoolExecutor(workers, initializer=use_threads, initargs=(threads // workers,))
    waiting: deque[Future[Result]] = deque()
    try:
        for given in inputs:
            waiting.append(pool.submit(run, given))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        use_threads(threads)


def use_threads(count: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # a thread's first use resets its count to the process's
        torch.set_num_threads(count)


def distribute[Result](
    work: Callable[[Chunk], Result], chunks: list[Chunk], description: str, engine: Engine | None
) -> Iterator[tuple[int, Result]]:
    """Each chunk's number and result, in any order. With an `engine`, `work` runs in other processes."""
    if engine is None or not chunks:
        yield from enumerate(map_chunks(work, chunks, description))
        return
    with progress_bar(description, sum(map(len, chunks))) as advance:
        for number, result in engine.run(work, chunks):
            advance(len(chunks[number]))
            yield number, result
