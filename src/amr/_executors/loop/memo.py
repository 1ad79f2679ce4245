"""Bytes by name, for the length of a run: in memory up to a limit, and then in a temporary file."""

import os
import sqlite3
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from amr._runs.runs import Space, cannot_spill

_ENTRY = 150  # bytes that a dict's entry takes, besides its data


class Memo:
    """`put` is for the loop too. The other methods block."""

    def __init__(self, space: Space) -> None:
        self._space, self._lock = space, threading.Lock()
        self._arrived: deque[tuple[bytes, bytes]] = deque()
        self._recent: dict[bytes, bytes] = {}
        self._size = 0
        self._file: sqlite3.Connection | None = None

    def put(self, name: bytes, data: bytes) -> None:
        self._arrived.append((name, data))

    def get(self, name: bytes) -> bytes | None:
        with self._settled():
            if (data := self._recent.get(name)) is not None or self._file is None:
                return data
            row = self._file.execute("SELECT data FROM memo WHERE name = ?", (name,)).fetchone()
            return row[0] if row else None

    def remove(self, name: bytes) -> None:
        with self._settled():
            self._recent.pop(name, None)
            if self._file is not None:
                self._file.execute("DELETE FROM memo WHERE name = ?", (name,))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    @contextmanager
    def _settled(self) -> Iterator[None]:
        with self._lock:
            try:
                while self._arrived:
                    name, data = self._arrived.popleft()
                    self._recent[name] = data
                    self._size += len(data) + _ENTRY
                if self._size > self._space.keep:
                    self._spill()
                yield
            except sqlite3.Error as error:
                raise cannot_spill(os.fspath(self._space.folder), OSError(str(error))) from error

    def _spill(self) -> None:
        if self._file is None:
            path = os.path.join(self._space.folder, f"memo-{os.urandom(8).hex()}")
            self._file = sqlite3.connect(path, check_same_thread=False)
            self._file.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                "CREATE TABLE memo (name BLOB PRIMARY KEY, data BLOB)"
            )
        with self._file:
            self._file.executemany("REPLACE INTO memo VALUES (?, ?)", self._recent.items())
        self._recent, self._size = {}, 0
