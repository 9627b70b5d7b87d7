"""Keep the finished chunks of a long job, so that a killed job resumes where it stopped."""

import hashlib
import io
import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike, check_writable

VERSION = 1
# After a mistake in the input, less work than this is not worth leaving a file for.
_WORTH_KEEPING_SECONDS = 30


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()


class Journal:
    """A file of progress, which is removed when its `with` block ends well.

        with cs.Journal("winter.progress") as journal:
            cs.save(cs.infer(model, "winter/", journal=journal), "winter.out")

    Run the same code again to resume. Another model, other images or other options are refused.
    """

    def __init__(self, path: PathLike) -> None:
        self.path, self.resumed = check_writable(path), 0
        self._lock, self._started = threading.Lock(), time.monotonic()
        self._database: sqlite3.Connection | None = None
        self._inherited = self.path.exists()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._database is None:
            return
        self._database.close()
        brief = not self._inherited and time.monotonic() - self._started < _WORTH_KEEPING_SECONDS
        if error is None or (brief and isinstance(error, CoversetError)):
            self.path.unlink(missing_ok=True)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._database is None:
                    self._database = sqlite3.connect(self.path, timeout=0, check_same_thread=False)
                    # The lock is held to the end, and a commit does not wait for the disk.
                    self._database.executescript(
                        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                        "CREATE TABLE IF NOT EXISTS job (name PRIMARY KEY, digest);"
                        "CREATE TABLE IF NOT EXISTS chunks (start INTEGER PRIMARY KEY, stamp, arrays, notes);"
                    )
                with self._database:
                    yield self._database
            except sqlite3.Error as error:
                self._inherited = True
                remedy = (
                    "Another run is using it: wait for that."
                    if "locked" in str(error)
                    else "Check the disk, or delete it."
                )
                raise CoversetError(
                    f"The progress file {self.path} cannot be used ({error}). {remedy}"
                ) from None

    def begin(self, **job: Any) -> None:
        """Record what the job is, or check that it is the one that was begun."""
        digests = {
            name.replace("_", " "): _digest(value) for name, value in (job | {"version": VERSION}).items()
        }
        with self._open() as database:
            earlier = dict(database.execute("SELECT name, digest FROM job"))
            if earlier and earlier != digests:
                other = " and ".join(name for name in digests if earlier.get(name) != digests[name])
                raise CoversetError(
                    f"{self.path} holds an unfinished run that differs in its {other}. "
                    "Repeat that run's command to finish it, or delete the file to start again."
                )
            database.executemany("REPLACE INTO job VALUES (?, ?)", digests.items())

    def finished(self, stamps: dict[int, str]) -> set[int]:
        """The starts of the chunks that are done, and whose images still have these stamps."""
        with self._open() as database:
            saved = dict(database.execute("SELECT start, stamp FROM chunks"))
        return {start for start in saved.keys() & stamps.keys() if saved[start] == _digest(stamps[start])}

    def get(self, start: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        with self._open() as database:
            row = database.execute("SELECT arrays, notes FROM chunks WHERE start = ?", (start,)).fetchone()
            self.resumed += 1
            return dict(np.load(io.BytesIO(row[0]), allow_pickle=False)), json.loads(row[1])

    def put(self, start: int, stamp: str, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        packed = io.BytesIO()
        np.savez(packed, **arrays)
        with self._open() as database:
            row = (start, _digest(stamp), packed.getvalue(), json.dumps(notes))
            database.execute("REPLACE INTO chunks VALUES (?, ?, ?, ?)", row)
