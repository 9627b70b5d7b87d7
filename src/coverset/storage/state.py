"""A state file that changes whole or not at all, and has one writer at a time. It is an SQLite database."""

import json
import os
import secrets
import sqlite3
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike, check_writable
from coverset.storage.state_tables import DamageError, Entries, Facts, Tables

VERSION = 2
_KINDS = ("stream", "monitor")
_WAIT_SECONDS = 30
# A file up to this size is checked whole when it is opened. In any file, a row is checked when it is read.
_CHECKED_WHOLE_BYTES = 1 << 20
_CANNOT_WRITE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


class Format1(NamedTuple):
    """What a file of format 1 holds: named values, and the rows of its one other table."""

    name: str
    facts: dict[str, Any]
    rows: Iterator[tuple[Any, ...]]


type Start = Callable[[Tables], None]
type Migrate = Callable[[Format1, Tables], None]


class StateFile:
    """The state of a stream or a monitor, which threads and processes may share.

    Args:
        path: the file, or None to keep the state in memory.
        kind: "stream" or "monitor".
        migrate: fills the tables from a file of format 1.
    """

    def __init__(self, path: PathLike | None, kind: str, migrate: Migrate) -> None:
        self.path = None if path is None else check_writable(path)
        self.name = f"The {kind}" if path is None else os.fspath(path)
        self._kind = kind
        self._migrate = migrate
        self._memory: sqlite3.Connection | None = None
        self._opened = False
        self._lock = threading.Lock()

    @property
    def exists(self) -> bool:
        return self._opened or (self.path is not None and self.path.exists())

    @contextmanager
    def changing(self, start: Start | None = None) -> Iterator[Tables]:
        """One transaction. If the block fails, the state is as it was. `start` fills a state that is new.

        Raises:
            CoversetError: the file is damaged, foreign, newer or cannot be written.
        """
        with self._lock, self._explaining():
            if start and not self.exists:
                self._create(start)
            with self._connection() as database, database:
                database.execute("BEGIN IMMEDIATE")
                tables = Tables(Facts(database), Entries(database))
                if self.path:
                    self._check(self.path, database, tables)
                yield tables
            self._opened = True

    def _connection(self) -> nullcontext[sqlite3.Connection] | closing[sqlite3.Connection]:
        if self.path is None:
            assert self._memory is not None
            return nullcontext(self._memory)
        if not self.path.exists():
            raise CoversetError(
                f"{self.name} was removed while in use. Restore it, or make a new {self._kind}."
            )
        # A connection for each call sees what other programs did to the file, and survives a fork.
        return closing(_connect(self.path))

    def _create(self, start: Start) -> None:
        if self.path is None:
            self._memory = _connect(":memory:")
            self._fill(self._memory, start)
            return
        # The file appears whole, so an empty one is always damage.
        partial = self.path.with_name(f".partial-{secrets.token_hex(6)}")
        try:
            with closing(_connect(partial)) as database:
                self._fill(database, start)
            _publish(partial, self.path)
        finally:
            partial.unlink(missing_ok=True)

    def _fill(self, database: sqlite3.Connection, start: Start) -> None:
        with database:
            database.execute("BEGIN")
            start(self._new_tables(database))

    def _new_tables(self, database: sqlite3.Connection) -> Tables:
        tables = Tables(Facts(database), Entries(database))
        tables.facts.create()
        tables.entries.create()
        # Every version of coverset looks for these two, as JSON text.
        header = [("kind", json.dumps(self._kind)), ("version", json.dumps(VERSION))]
        database.executemany("INSERT INTO facts (name, value) VALUES (?, ?)", header)
        return tables

    def _check(self, path: Path, database: sqlite3.Connection, tables: Tables) -> None:
        size = path.stat().st_size
        [(pages,)] = database.execute("PRAGMA page_count")
        [(page_size,)] = database.execute("PRAGMA page_size")
        if size != pages * page_size:
            raise DamageError
        if self._version(database) == 1:
            _check_structure(database)
            self._upgrade(database)
        elif not self._opened and size <= _CHECKED_WHOLE_BYTES:
            _check_structure(database)
            tables.facts.check_all()
            tables.entries.check_all()

    def _version(self, database: sqlite3.Connection) -> int:
        with _reading_unchecked():
            query = "SELECT name, value FROM facts WHERE name IN ('kind', 'version')"
            header = dict(database.execute(query).fetchall())
            kind = json.loads(header["kind"])
            version = json.loads(header["version"])
        if kind not in _KINDS or not isinstance(version, int) or version < 1:
            raise DamageError
        if kind != self._kind:
            raise CoversetError(f"{self.name} holds the state of a {kind}, not of a {self._kind}.")
        if version > VERSION:
            raise CoversetError(f"{self.name} was written by a newer coverset. Upgrade coverset.")
        return version

    def _upgrade(self, database: sqlite3.Connection) -> None:
        table = "images" if self._kind == "stream" else "seen"
        with _reading_unchecked():
            stored = database.execute("SELECT name, value FROM facts").fetchall()
            facts = {name: value if isinstance(value, bytes) else json.loads(value) for name, value in stored}
            database.execute("DROP TABLE facts")
            tables = self._new_tables(database)
            with closing(database.execute(f"SELECT * FROM {table}")) as rows:
                self._migrate(Format1(self.name, facts, rows), tables)
        database.execute(f"DROP TABLE {table}")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, DamageError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the higher bits are detail
            if code == sqlite3.SQLITE_BUSY:
                message = f"Another process is writing {self.name}. Nothing was changed; try again."
            elif code in _CANNOT_WRITE:
                message = f"{self.name} cannot be written ({error}). Nothing was changed; check the disk."
            else:
                message = (
                    f"{self.name} cannot be used as a {self._kind}'s state: it is empty, damaged or another "
                    "kind of file. Restore a copy, or start a new state file."
                )
            raise CoversetError(message) from error


def _connect(path: PathLike) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False)


def _publish(partial: Path, path: Path) -> None:
    """Give a finished file its name, unless another process was first."""
    try:
        os.link(partial, path)
    except OSError:
        if not path.exists():  # a file system without hard links
            partial.rename(path)


def _check_structure(database: sqlite3.Connection) -> None:
    if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise DamageError


@contextmanager
def _reading_unchecked() -> Iterator[None]:
    """Around code that reads values without checksums, where damage surfaces as one of these errors."""
    try:
        yield
    except CoversetError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, struct.error) as error:
        raise DamageError from error
