"""Tuning results on disk, in SQLite.

Each operation opens its own connection and is one transaction. So threads, forked children and other
processes share nothing but the file, and one that is killed loses only what it had not finished.
"""

import json
import os
import sqlite3
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from kernelbay.errors import ArgumentError, KernelbayWarning, StoreError
from kernelbay.records.results import TuningResult

T = TypeVar("T")

_PATIENCE = 30  # seconds to wait for another process's transaction
_TABLE = "findings_v1"  # a later format takes a table of its own, and both can share the file
_CREATE = f"CREATE TABLE IF NOT EXISTS {_TABLE} (id TEXT PRIMARY KEY, created REAL, body TEXT)"
_MERGE = f"""INSERT INTO {_TABLE} VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET created = excluded.created, body = excluded.body WHERE excluded.created > created"""


class Store:
    """Methods raise `StoreError` if the file cannot be used."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[TuningResult]:
        """Oldest first. Reading never creates the file."""

        def select(connection: sqlite3.Connection) -> list[TuningResult]:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_TABLE]).fetchone():
                return []
            rows = connection.execute(f"SELECT body FROM {_TABLE} ORDER BY created, id").fetchall()
            return [TuningResult.from_json(json.loads(body)) for (body,) in rows]

        return self._transact(select, create=False) or []

    def merge(self, results: Sequence[TuningResult]) -> int:
        """Add all or none. Of two that repeat each other the newer stays. Returns the number taken."""
        rows = [
            (sha256(found.identity.encode()).hexdigest(), found.created, json.dumps(found.as_json()))
            for found in results
        ]

        def insert(connection: sqlite3.Connection) -> int:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(_CREATE)
            return connection.executemany(_MERGE, rows).rowcount

        return self._transact(insert, create=True) or 0

    def clear(self) -> int:
        """Returns the number removed."""

        def delete(connection: sqlite3.Connection) -> int:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(_CREATE)
            return connection.execute(f"DELETE FROM {_TABLE}").rowcount

        return self._transact(delete, create=False) or 0

    def _transact(self, work: Callable[[sqlite3.Connection], T], *, create: bool) -> T | None:
        try:
            if create:
                self.path.parent.mkdir(0o755, parents=True, exist_ok=True)  # or it could hold no code
            opened = self._inode()
            try:
                return self._once(work, create)
            except (sqlite3.DatabaseError, ArgumentError, ValueError, TypeError) as error:
                if not _is_damage(error):
                    raise
                if self._inode() == opened:  # or else another process has replaced it already
                    self._set_aside(error)
                return self._once(work, create)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot use the perf records in {self.path}: {error}") from error

    def _once(self, work: Callable[[sqlite3.Connection], T], create: bool) -> T | None:
        if not create and self._inode() is None:
            return None
        # "rw" opens a write-protected file for reading, and unlike "ro" can undo a killed writer's half.
        address = f"{self.path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        with closing(sqlite3.connect(address, _PATIENCE, uri=True)) as connection, connection:
            return work(connection)

    def _inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None

    def _set_aside(self, cause: Exception) -> None:
        handle, aside = tempfile.mkstemp(prefix=f"{self.path.name}.corrupt-", dir=self.path.parent)
        os.close(handle)
        try:
            self.path.replace(aside)
        except FileNotFoundError:  # another process was quicker
            os.unlink(aside)
            return
        message = f"the perf records in {self.path} are corrupt ({cause}); the file is set aside as {aside}"
        warnings.warn(message, KernelbayWarning, stacklevel=2)


def _is_damage(error: Exception) -> bool:
    if not isinstance(error, sqlite3.Error):
        return True  # a row that is not a result
    code = getattr(error, "sqlite_errorcode", None)  # there is none for text that is not UTF-8
    return code is None or code & 0xFF in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
        sqlite3.SQLITE_ERROR,
    )
