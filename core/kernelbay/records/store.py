"""Tuning results on disk, in SQLite: one row of JSON for each.

Each operation opens its own connection and is one transaction. So threads, forked children and other
processes share nothing but the file, and one that is killed loses only what it had not finished.
"""

import os
import sqlite3
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, TypeVar

from kernelbay.errors import ArgumentError, KernelbayWarning, StoreError
from kernelbay.forks import delaying_forks
from kernelbay.records.results import TuningResult

T = TypeVar("T")

_BUSY_TIMEOUT = 30  # seconds to wait for another process's transaction
_TABLE = "findings_v1"  # A later format takes a table of its own, and both can share the file.


class Contents(NamedTuple):
    """What a store holds."""

    results: list[TuningResult]
    """Oldest first."""
    unreadable: list[str]
    """What is wrong with each row that is not a result. Such rows are left in the file."""


class Store:
    """The file of tuning results. Its methods raise `StoreError` if the file cannot be used."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def contents(self) -> Contents:
        """Read every row. This never creates the file."""
        results, unreadable = [], []
        for _, body in self._transact(_rows, create=False) or ():
            try:
                results.append(TuningResult.from_text(body))
            except ArgumentError as error:
                unreadable.append(str(error))
        return Contents(results, unreadable)

    def read(self) -> list[TuningResult]:
        """The results, oldest first."""
        return self.contents().results

    def merge(self, results: Sequence[TuningResult]) -> int:
        """Add the results in one transaction, and return how many were new.

        Of two results that repeat each other, the newer stays.
        """
        checked = [TuningResult.from_text(result.to_text()) for result in results]
        return self._transact(lambda connection: _merge(connection, checked), create=True) or 0

    def clear(self) -> int:
        """Remove every row, and return their number."""

        def delete(connection: sqlite3.Connection) -> int:
            _begin_writing(connection)
            return connection.execute(f"DELETE FROM {_TABLE}").rowcount

        return self._transact(delete, create=False) or 0

    def _transact(self, work: Callable[[sqlite3.Connection], T], *, create: bool) -> T | None:
        """Do `work` in one transaction. Gives None if there is no file and `create` is false."""
        try:
            if create:
                # Compiled code is refused from a cache folder that others can write to, hence the mode.
                self.path.parent.mkdir(0o755, parents=True, exist_ok=True)
            opened = self._inode()
            try:
                return self._attempt(work, create=create)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                if not _is_corruption(error):
                    raise
                if self._inode() == opened:  # Otherwise another process has replaced the file already.
                    self._set_aside(error)
                return self._attempt(work, create=create)
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            raise StoreError(f"cannot use the perf records in {self.path}: {error}") from error

    def _attempt(self, work: Callable[[sqlite3.Connection], T], *, create: bool) -> T | None:
        if not create and self._inode() is None:
            return None
        # "rw" opens a write-protected file for reading. Unlike "ro", it can also roll back the
        # transaction of a writer that was killed.
        mode = "rwc" if create else "rw"
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        # SQLite keeps the state of its file locks in memory, so a child that was forked during another
        # thread's transaction would find the store locked for ever.
        with (
            delaying_forks(),
            closing(sqlite3.connect(address, timeout=_BUSY_TIMEOUT, uri=True)) as connection,
            connection,  # commits, or rolls back after an error
        ):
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
        except FileNotFoundError:  # Another process was quicker.
            os.unlink(aside)
            return
        message = f"the perf records in {self.path} are corrupt ({cause}); the file is set aside as {aside}"
        warnings.warn(message, KernelbayWarning, stacklevel=2)


def _is_corruption(error: Exception) -> bool:
    """Whether the file itself is damaged, and not merely locked, read-only, full or of another layout."""
    if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes a schema that is no longer text.
        return True
    primary_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_OK) & 0xFF
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _rows(connection: sqlite3.Connection) -> list[tuple[int, bytes]]:
    """Each row's number and body. Bodies come as bytes, so that broken text cannot fail the query."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_TABLE]).fetchone():
        return []
    query = f"SELECT rowid, CAST(ifnull(body, '') AS BLOB) FROM {_TABLE} ORDER BY created, id"
    return connection.execute(query).fetchall()


def _begin_writing(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    connection.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (id TEXT PRIMARY KEY, created REAL, body TEXT)")


class _Stored(NamedTuple):
    rowid: int | None
    created: float


def _merge(connection: sqlite3.Connection, results: Sequence[TuningResult]) -> int:
    _begin_writing(connection)
    # Repeats are found from the rows' bodies, so a row that cannot be read neither blocks a result nor
    # is taken for an older copy of it.
    calls = {result.call for result in results}
    repeats: defaultdict[Hashable, list[_Stored]] = defaultdict(list)
    for rowid, body in _rows(connection):
        try:
            stored = TuningResult.from_text(body)
        except ArgumentError:
            continue
        if stored.call in calls:
            repeats[stored.identity].append(_Stored(rowid, stored.created))

    taken = 0
    for result in results:
        earlier = repeats[result.identity]
        if any(row.created >= result.created for row in earlier):
            continue
        connection.executemany(f"DELETE FROM {_TABLE} WHERE rowid = ?", [(row.rowid,) for row in earlier])
        text = result.to_text()
        inserted = connection.execute(
            f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?)",
            (sha256(text.encode()).hexdigest(), result.created, text),
        )
        earlier[:] = [_Stored(inserted.lastrowid, result.created)]
        taken += 1
    return taken
