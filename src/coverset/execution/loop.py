"""Run a function over chunks of images, a chunk on each core."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from coverset.core.blocks import thread_count
from coverset.execution.journal import Journal
from coverset.execution.processes import read_ahead, reader_count
from coverset.execution.reading import Reader
from coverset.execution.spool import Columns, joined

T = TypeVar("T")
_MOST_WORKERS = 8
# Runs a function on chunks elsewhere, and yields each chunk's number and result in any order.
ENGINE: ContextVar[Callable[..., Iterator[tuple[int, Any]]] | None] = ContextVar("engine", default=None)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal or a notebook. Yields a function that advances it."""
    console = Console(file=None if "ipykernel" in sys.modules else sys.stderr)
    hidden = not (console.is_terminal or console.is_jupyter)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)


def chunked(count: int, size: int) -> list[Sequence[int]]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def map_chunks(
    work: Callable[[Any], T],
    chunks: list[Sequence[int]],
    description: str,
    inputs: Iterable[Any] | None = None,
) -> Iterator[T]:
    """`work` on each chunk, or on its item of `inputs`: in order and in this process, with a few in flight.

    Each worker decodes its chunk and runs the network on it. Decoding so overlaps with the network, and
    no core waits at the end of each layer for another that is busy decoding.
    """
    torch = sys.modules.get("torch")  # an ONNX model runs without it
    threads = torch.get_num_threads() if torch else thread_count()
    workers = min(threads, _MOST_WORKERS, len(chunks))
    with progress_bar(description, sum(map(len, chunks))) as advance:

        def run(chunk: Sequence[int], given: Any) -> T:
            with torch.no_grad() if torch else nullcontext():
                result = work(given)
            advance(len(chunk))
            return result

        inputs = chunks if inputs is None else inputs
        if workers < 2:
            yield from map(run, chunks, inputs)
            return
        pool = ThreadPoolExecutor(workers, initializer=use_threads, initargs=(threads // workers,))
        waiting: deque[Future[T]] = deque()
        try:
            for chunk, given in zip(chunks, inputs, strict=True):
                waiting.append(pool.submit(run, chunk, given))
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


def distribute(
    work: Callable[[Sequence[int]], T], chunks: list[Sequence[int]], description: str
) -> Iterator[tuple[int, T]]:
    """Each chunk's number and result, in any order. `work` may run in another process."""
    if (engine := ENGINE.get()) is None or not chunks:
        yield from enumerate(map_chunks(work, chunks, description))
        return
    with progress_bar(description, sum(map(len, chunks))) as advance:
        for number, result in engine(work, chunks):
            advance(len(chunks[number]))
            yield number, result


def collect(
    read: Callable[[Sequence[int]], Any],
    judge: Callable[[Any], Columns],
    reader: Reader,
    size: int,
    on_gpu: bool,
    description: str,
    journal: Journal | None,
) -> Columns:
    """The columns of `judge(read(chunk))` for all of the reader's images. Only `judge` may use a GPU.

    Chunks in `journal` are not done again.
    """

    def noted(chunk: Sequence[int]) -> tuple[Any, dict[str, Any]]:
        return read(chunk), reader.notes(chunk)

    def judged(given: tuple[Any, dict[str, Any]]) -> tuple[Columns, dict[str, Any]]:
        return judge(given[0]) if given[0] else {}, given[1]

    chunks = chunked(len(reader.source), size)
    stamps = {chunk[0]: f"{size} {reader.source.stamp(chunk)}" for chunk in chunks} if journal else {}
    finished = journal.finished(stamps) if journal else set()
    left = [chunk for chunk in chunks if chunk[0] not in finished]
    results: Iterator[tuple[int, Any]]
    if on_gpu and reader.source.in_files and not ENGINE.get() and (readers := reader_count(len(left))) > 1:
        results = enumerate(map_chunks(judged, left, description, read_ahead(noted, left, readers)))
    else:
        results = distribute(lambda chunk: judged(noted(chunk)), left, description)

    def in_order() -> Iterator[Columns]:
        early = {}  # other machines finish in any order
        for chunk in chunks:
            if journal and chunk[0] in finished:
                early[chunk[0]] = journal.get(chunk[0])
            while chunk[0] not in early:
                number, result = next(results)
                start = left[number][0]
                early[start] = result
                if journal:
                    journal.put(start, stamps[start], *result)
            part, notes = early.pop(chunk[0])
            reader.restore(chunk, notes)
            yield part
        next(results, None)  # lets the workers end

    return joined(in_order())
