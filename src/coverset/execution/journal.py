"""Keep the finished chunks of a long job, so that a killed job resumes where it stopped."""

import hashlib
import io
import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import Any, Self

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike, check_writable

VERSION = 2
# After a mistake in the input, less work than this is not worth leaving a file for.
_WORTH_KEEPING_SECONDS = 30
_TABLES = {"job", "chunks"}
# The lock is held to the end, and a commit does not wait for the disk.
_SETUP = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS job (name PRIMARY KEY, digest);
CREATE TABLE IF NOT EXISTS chunks (start INTEGER PRIMARY KEY, seal, arrays, notes);
"""


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()


def _seal(stamp: str, arrays: bytes, notes: bytes) -> bytes:
    """What changes if a chunk's images do, or if what was kept of it is damaged."""
    content = hashlib.sha256(stamp.encode(errors="replace"))
    content.update(arrays)
    content.update(notes)
    return content.digest()


class Journal:
    """A file of progress, which is removed when its `with` block ends well.

        with cs.Journal("winter.progress") as journal:
            cs.save(cs.infer(model, "winter/", journal=journal), "winter.out")

    Run the same code again to resume. A chunk whose images have changed, or which is damaged, is done again.

    Args:
        path: the file.

    Attributes:
        resumed: how many chunks were taken from it.

    Raises:
        CoversetError: when it is used, if the file is of another kind, or holds a run with another model, other
            images or other options.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = check_writable(path)
        self.resumed = 0
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._database: sqlite3.Connection | None = None
        self._inherited = self.path.exists()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._database is None:
            return
        self._database.close()
        self._database = None
        brief = not self._inherited and time.monotonic() - self._started < _WORTH_KEEPING_SECONDS
        if error is None or (brief and isinstance(error, CoversetError)):
            self.path.unlink(missing_ok=True)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._database = self._database or self._connect()
                with self._database:
                    yield self._database
            except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite quotes damaged text in its messages
                self._inherited = True
                locked = "locked" in str(error)
                remedy = (
                    "Another run is using it: wait for that." if locked else "Check the disk, or delete it."
                )
                raise CoversetError(
                    f"The progress file {self.path} cannot be used ({error}). {remedy}"
                ) from None

    def _connect(self) -> sqlite3.Connection:
        with ExitStack() as on_failure:
            database = sqlite3.connect(self.path, timeout=0, check_same_thread=False)
            on_failure.callback(database.close)
            tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            if not {name for (name,) in tables} <= _TABLES:
                raise CoversetError(f"{self.path} is no progress file, and would be lost. Give another name.")
            database.executescript(_SETUP)
            on_failure.pop_all()
        return database

    def begin(self, **job: object) -> None:
        """Record what the job is, or check that it is the one that was begun."""
        digests = {
            name.replace("_", " "): _digest(value) for name, value in (job | {"version": VERSION}).items()
        }
        with self._open() as database:
            earlier = dict(database.execute("SELECT name, digest FROM job"))
            if earlier and earlier != digests:
                other = " and ".join(name for name in digests if earlier.get(name) != digests[name])
                raise CoversetError(
                    f"{self.path} holds an unfinished run that differs in its {other or 'options'}. "
                    "Repeat that run's command to finish it, or delete the file to start again."
                )
            if not earlier:  # nothing says what job any chunks are of
                database.execute("DELETE FROM chunks")
            database.executemany("REPLACE INTO job VALUES (?, ?)", digests.items())

    def finished(self, stamps: dict[int, str]) -> set[int]:
        """The starts of the chunks that are done and whole, and whose images still have these stamps."""
        with self._open() as database:
            return {
                start
                for start, seal, arrays, notes in database.execute("SELECT * FROM chunks")
                if start in stamps
                and isinstance(arrays, bytes)
                and isinstance(notes, bytes)
                and seal == _seal(f"{start} {stamps[start]}", arrays, notes)
            }

    def get(self, start: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The arrays and the notes of a `finished` chunk."""
        with self._open() as database:
            row = database.execute("SELECT arrays, notes FROM chunks WHERE start = ?", (start,)).fetchone()
            if row is None:
                raise sqlite3.DatabaseError("it is damaged")
            self.resumed += 1
        arrays, notes = row
        return dict(np.load(io.BytesIO(arrays), allow_pickle=False)), json.loads(notes)

    def put(self, start: int, stamp: str, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        packed = io.BytesIO()
        np.savez(packed, **arrays)
        content = (packed.getvalue(), json.dumps(notes).encode())
        row = (start, _seal(f"{start} {stamp}", *content), *content)
        with self._open() as database:
            database.execute("REPLACE INTO chunks VALUES (?, ?, ?, ?)", row)
