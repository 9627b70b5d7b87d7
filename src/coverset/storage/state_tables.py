"""The two tables of a state file. Every row has a checksum, which is checked whenever the row is read."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

# Keys start with a letter, so they lie between these two.
_FIRST_KEY = b""
_PAST_LAST_KEY = b"\xff"
# An older SQLite takes 999 parameters at most.
_KEYS_AT_ONCE = 500


class DamageError(Exception):
    """A row is missing, or is not as it was written."""


def _checksum(parts: Iterable[bytes]) -> int:
    return zlib.crc32(b"\0".join(parts))


def _checked(rows: Iterable[tuple[Any, ...]]) -> Iterator[tuple[bytes, ...]]:
    """Rows without their last value, which is the checksum of the others."""
    for row in rows:
        parts = row[:-1]
        try:
            intact = row[-1] == _checksum(parts)
        except TypeError:  # damage can change a value's type
            intact = False
        if not intact:
            raise DamageError
        yield parts


def _rows_among(database: sqlite3.Connection, query: str, keys: Sequence[str | bytes]) -> Iterator[Any]:
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        yield from database.execute(f"{query} IN ({','.join('?' * len(some))})", some).fetchall()


class Facts:
    """Named values. The reader knows which there must be, so a missing one is damage."""

    _SELECT = "SELECT CAST(name AS BLOB), value, checksum FROM facts WHERE name"

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def create(self) -> None:
        self._database.execute("CREATE TABLE facts (name PRIMARY KEY, value, checksum)")

    def get(self, name: str) -> bytes:
        value = self.find(name)
        if value is None:
            raise DamageError
        return value

    def find(self, name: str) -> bytes | None:
        """A value that a state may lack."""
        for _, value in _checked(self._database.execute(f"{self._SELECT} = ?", (name,)).fetchall()):
            return value
        return None

    def take(self, names: Sequence[str]) -> list[bytes]:
        """Get some values, and remove them."""
        found = {
            name.decode(): value for name, value in _checked(_rows_among(self._database, self._SELECT, names))
        }
        if found.keys() != set(names):
            raise DamageError
        self._database.executemany("DELETE FROM facts WHERE name = ?", zip(names))
        return [found[name] for name in names]

    def put(self, name: str, value: bytes) -> None:
        self.put_all([(name, value)])

    def put_all(self, items: Iterable[tuple[str, bytes]]) -> None:
        rows = ((name, value, _checksum((name.encode(), value))) for name, value in items)
        self._database.executemany("REPLACE INTO facts VALUES (?, ?, ?)", rows)

    def check_all(self) -> None:
        list(_checked(self._database.execute(f"{self._SELECT} NOT IN ('kind', 'version')").fetchall()))


class Entries:
    """Values by key, where a key may be absent. `find` must come before `put`, in the same transaction.

    Each row names the next key, so one row proves that a key is absent and was not lost.
    """

    _SELECT = "SELECT key, next_key, value, checksum FROM entries WHERE key"

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        # For each key that was looked for, the row (key, next key, value) that holds it or spans it.
        self._rows: dict[bytes, tuple[bytes, ...]] = {}

    def create(self) -> None:
        self._database.execute(
            "CREATE TABLE entries (key PRIMARY KEY, next_key, value, checksum) WITHOUT ROWID"
        )
        self._write([(_FIRST_KEY, _PAST_LAST_KEY, b"")])

    def find(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """The values of those keys that are present."""
        # A cursor that an error left open would keep the file locked.
        with closing(self._database.cursor()) as cursor:
            self._rows = dict(self._spanning(cursor, sorted(keys)))
        return {key: value for key, (row_key, _, value) in self._rows.items() if row_key == key}

    def _spanning(
        self, cursor: sqlite3.Cursor, keys: list[bytes]
    ) -> Iterator[tuple[bytes, tuple[bytes, ...]]]:
        query = f"{self._SELECT} >= (SELECT max(key) FROM entries WHERE key <= ?) ORDER BY key"
        following = _checked(cursor)
        row: tuple[bytes, ...] = (_FIRST_KEY, _FIRST_KEY, b"")
        next_key = _FIRST_KEY
        for key in keys:
            if key > next_key:
                following = _checked(cursor.execute(query, (key,)))
            if key >= next_key:
                row = next(following, row)
            row_key, next_key, _ = row
            if not row_key <= key < next_key:
                raise DamageError
            yield key, row

    def put(self, values: Mapping[bytes, bytes]) -> None:
        """Write values under some of the keys that `find` was last given."""
        changed: dict[bytes, tuple[bytes, ...]] = {}
        last = _FIRST_KEY
        for key in sorted(values):
            row = self._rows[key]
            if last in changed and last >= row[0]:  # a key that was just written now spans this one
                row = changed[last]
            row_key, next_key, value = row
            changed[row_key] = (row_key, key, value)
            changed[key] = (key, next_key, values[key])
            last = key
        self._write(changed.values())
        self._rows = {}

    def _write(self, rows: Iterable[tuple[bytes, ...]]) -> None:
        with_checksums = ((*row, _checksum(row)) for row in rows)
        self._database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?)", with_checksums)

    def check_all(self) -> None:
        expected = _FIRST_KEY
        for key, next_key, _ in _checked(
            self._database.execute(f"{self._SELECT} NOTNULL ORDER BY key").fetchall()
        ):
            if key != expected:
                raise DamageError
            expected = next_key
        if expected != _PAST_LAST_KEY:
            raise DamageError


class Tables(NamedTuple):
    facts: Facts
    entries: Entries
