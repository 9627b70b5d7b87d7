"""A state file that changes whole or not at all, and has one writer at a time. It is an SQLite database."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike, check_writable

VERSION = 1


class Facts:
    """Named JSON values, and `database` for anything larger."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def get(self, name: str) -> Any:
        row = self.database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return None if row is None else row[0] if isinstance(row[0], bytes) else json.loads(row[0])

    def put(self, **values: Any) -> None:
        rows = [
            (name, value if isinstance(value, bytes) else json.dumps(value)) for name, value in values.items()
        ]
        self.database.executemany("REPLACE INTO facts VALUES (?, ?)", rows)


class StateFile:
    """`kind` names what it holds and `tables` creates that. Without a `path`, it lives in memory."""

    def __init__(self, path: PathLike | None, kind: str, tables: str) -> None:
        self.path, self._kind, self._tables = None if path is None else check_writable(path), kind, tables
        self._memory = sqlite3.connect(":memory:", isolation_level=None) if path is None else None

    @contextmanager
    def changing(self) -> Iterator[Facts]:
        """One transaction. If the block fails, the file is as it was."""
        try:
            with self._connection() as database, database:
                database.execute("BEGIN IMMEDIATE")
                facts = Facts(database)
                if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    database.execute("CREATE TABLE facts (name PRIMARY KEY, value)")
                    database.execute(self._tables)
                    facts.put(kind=self._kind, version=VERSION)
                if (kind := facts.get("kind")) != self._kind:
                    raise CoversetError(f"{self.path} holds the state of a {kind}, not of a {self._kind}.")
                if facts.get("version") > VERSION:
                    raise CoversetError(f"{self.path} was written by a newer coverset. Upgrade coverset.")
                yield facts
        except sqlite3.Error as error:
            if "locked" in str(error):
                raise CoversetError(
                    f"Another process is writing {self.path}. Nothing was changed; try again."
                ) from None
            raise CoversetError(
                f"{self.path} cannot be used as a {self._kind}'s state ({error}). Nothing was changed."
            ) from None

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._memory:
            yield self._memory
        else:
            with closing(sqlite3.connect(str(self.path), timeout=1, isolation_level=None)) as database:
                yield database
