"""One pass over all of a source's images, which can run elsewhere and can resume."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from coverset.execution.engines import Chunk, Engine
from coverset.execution.journal import Journal
from coverset.execution.loop import chunked, distribute, map_chunks
from coverset.execution.processes import read_ahead, reader_count
from coverset.execution.reading import Reader
from coverset.execution.spool import Columns, joined


class _Done(NamedTuple):
    """A chunk's columns, and what reading it added to the reader's record."""

    columns: Columns
    notes: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Job[Decoded]:
    """`run(read(chunk))` for each chunk. `read` gives something false if no image was usable.

    Only `run` may use a GPU, so that other processes can read for it.
    """

    description: str
    reader: Reader
    read: Callable[[Chunk], Decoded | None]
    run: Callable[[Decoded], Columns]
    chunk_size: int
    on_gpu: bool

    def collect(self, engine: Engine | None, journal: Journal | None) -> Columns:
        """The columns of all the images. Chunks that are in `journal` are not done again."""
        return joined(self.in_order(engine, journal))

    def in_order(self, engine: Engine | None, journal: Journal | None) -> Iterator[Columns]:
        """The columns of one chunk after another, for a caller that need not hold them all."""
        source = self.reader.source
        chunks = chunked(len(source), self.chunk_size)
        stamps = {chunk[0]: f"{self.chunk_size} {source.stamp(chunk)}" for chunk in chunks} if journal else {}
        finished = journal.finished(stamps) if journal else set()
        left = [chunk for chunk in chunks if chunk[0] not in finished]
        results = self._results(left, engine)
        early: dict[int, _Done] = {}  # other machines finish in any order
        for chunk in chunks:
            if journal and chunk[0] in finished:
                early[chunk[0]] = _Done(*journal.get(chunk[0]))
            while chunk[0] not in early:
                number, done = next(results)
                start = left[number][0]
                early[start] = done
                if journal:
                    journal.put(start, stamps[start], done.columns, done.notes)
            done = early.pop(chunk[0])
            self.reader.restore(chunk, done.notes)
            yield done.columns
        next(results, None)  # lets the workers end

    def _results(self, chunks: list[Chunk], engine: Engine | None) -> Iterator[tuple[int, _Done]]:
        readers = (
            reader_count(len(chunks)) if self.on_gpu and self.reader.source.in_files and not engine else 0
        )
        if readers > 1:
            decoded = read_ahead(self._read, chunks, readers)
            return enumerate(map_chunks(self._run, chunks, self.description, decoded))
        return distribute(lambda chunk: self._run(self._read(chunk)), chunks, self.description, engine)

    def _read(self, chunk: Chunk) -> tuple[Decoded | None, dict[str, Any]]:
        return self.read(chunk), self.reader.notes(chunk)

    def _run(self, given: tuple[Decoded | None, dict[str, Any]]) -> _Done:
        decoded, notes = given
        return _Done(self.run(decoded) if decoded else {}, notes)
