"""A checkpoint's SQLite database, which any number of jobs may have open. All of it blocks."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sized
from contextlib import suppress
from typing import Any, TypeVar

from amr._base.errors import Error
from amr._checkpoint.migration.tables import upgrade_tables
from amr._storage.opening import reason

T = TypeVar("T")

FORMAT_VERSION = 3
_PATIENCE = 60  # seconds to wait for another job's commit
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
_TABLES = [
    "editions (edition TEXT PRIMARY KEY, role TEXT, title TEXT, names BLOB)",
    "calls (name BLOB, edition TEXT, reads TEXT, job TEXT, checksum INTEGER, answer BLOB,"
    " PRIMARY KEY (name, edition, reads))",
    "reads (name TEXT PRIMARY KEY, list TEXT)",
    "written (edition TEXT, path BLOB, PRIMARY KEY (edition, path))",
    "outputs (split TEXT, reads TEXT, PRIMARY KEY (split, reads))",
    "owners (name TEXT, job TEXT, PRIMARY KEY (name, job))",
    "cuts (file TEXT PRIMARY KEY, stamp TEXT, size INTEGER, edges TEXT)",
    "splits (file TEXT, stamp TEXT, start INTEGER, end INTEGER, content TEXT,"
    " PRIMARY KEY (file, stamp, start, end))",
]
_ASKED = "asked (input BLOB, edition TEXT, n INTEGER, PRIMARY KEY (input, edition)) WITHOUT ROWID"

Database = sqlite3.Connection


def marks(values: Sized, mark: str = "?") -> str:
    return ", ".join([mark] * len(values))


def unwritable(folder: str, error: Exception) -> Error:
    return Error(f"the checkpoint cannot be written: {reason(error)}", folder)


class Index:
    def __init__(self, folder: str) -> None:
        self._folder, self._path = folder, os.path.join(folder, "index.sqlite")
        self._lock = threading.RLock()
        self._database: Database | None = None

    def read(self, query: str, *arguments: Any) -> list[Any]:
        return self.use(lambda database: database.execute(query, arguments).fetchall())

    def put(self, table: str, *row: Any, on_conflict: str = "REPLACE") -> None:
        self.read(f"INSERT OR {on_conflict} INTO {table} VALUES ({marks(row)})", *row)

    def write(self, change: Callable[[Database], T]) -> T:
        """In one transaction. Once it has returned, killing the process does not undo it."""

        def transaction(database: Database) -> T:
            with database:
                database.execute("BEGIN IMMEDIATE")
                return change(database)

        return self.use(transaction)

    def use(self, work: Callable[[Database], T]) -> T:
        with self._lock:
            try:
                try:
                    return work(self._connection())
                except sqlite3.DatabaseError as error:
                    if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
                        raise
                self._set_aside()
                return work(self._connection())
            except (sqlite3.Error, OSError) as error:
                raise unwritable(self._folder, error) from error

    def shrink(self) -> None:
        """Give back the room of deleted rows."""
        if self.read("PRAGMA freelist_count")[0][0]:
            self.read("VACUUM")

    def close(self) -> None:
        with self._lock:
            if self._database is not None:
                self._database.close()
                self._database = None

    def _connection(self) -> Database:
        if self._database is None:
            self._database = sqlite3.connect(
                self._path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(self._database)
            except BaseException:
                self.close()
                raise
        return self._database

    def _prepare(self, database: Database) -> None:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise Error(
                f"the checkpoint is of format {version}, and this amr reads up to "
                f"{FORMAT_VERSION}; upgrade amr, or use another folder",
                self._folder,
            )
        for setting in "synchronous = NORMAL", "temp.journal_mode = OFF", "temp.cache_size = -8000":
            database.execute(f"PRAGMA {setting}")
        database.execute(f"CREATE TEMP TABLE {_ASKED}")
        if version == FORMAT_VERSION:
            return
        deadline = time.monotonic() + _PATIENCE
        while True:  # SQLite does not wait its turn for this one
            try:
                database.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        with database:
            database.execute("BEGIN IMMEDIATE")
            upgrade_tables(database)
            for table in _TABLES:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _set_aside(self) -> None:
        """It may hold paid work that `sqlite3 .recover` can get back, so it is not deleted."""
        self.close()
        aside = f"{self._path}.{os.urandom(4).hex()}.damaged"
        for suffix in "-wal", "-shm", "":
            with suppress(FileNotFoundError):
                os.rename(self._path + suffix, aside + suffix)
        logging.getLogger("amr").warning(
            "the checkpoint's index is damaged, so its work is done again; it is kept as %s", aside
        )
