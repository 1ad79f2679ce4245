"""A job's temporary folder."""

import fcntl
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from amr._model.checks import StrPath
from amr._runs.runs import cannot_spill

_PREFIX = "amr-job-"


class Scratch:
    """A private folder, made when its path is first used or is sent to another process.

    It is locked for as long as its job lives, so that a later job can tell that it died.
    """

    def __init__(self, parent: StrPath | None) -> None:
        self._parent, self._path = parent, ""
        self._lock: int | None = None
        self._making = threading.Lock()

    @property
    def exists(self) -> bool:
        return self._lock is not None

    def __fspath__(self) -> str:
        if not self.exists:
            with self._making:
                self._make(os.path.abspath(self._parent or tempfile.gettempdir()))
        return self._path

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (os.fspath(self),)

    def _make(self, parent: str) -> None:
        try:
            os.makedirs(parent, exist_ok=True)
            sweep(parent, _PREFIX)
            if self._lock is None:
                self._path, self._lock = locked_folder(parent, _PREFIX, 0o700)
        except OSError as error:
            raise cannot_spill(os.path.join(parent, ""), error) from None

    def remove(self) -> None:
        if self._lock is not None:
            shutil.rmtree(self._path, ignore_errors=True)
            os.close(self._lock)


def locked_folder(parent: str, prefix: str, mode: int = 0o777) -> tuple[str, int]:
    """A new folder, and the descriptor that keeps `sweep` from it until it is closed."""
    while True:  # another job's sweep may take it before it is locked
        os.mkdir(path := os.path.join(parent, prefix + os.urandom(8).hex()), mode)
        try:
            lock = _try_lock(path)
        except OSError:  # this file system has no locks, so no sweep will get one either
            lock = os.open(path, os.O_RDONLY)
        if lock is not None:
            return path, lock


def sweep(parent: str, prefix: str, first: Callable[[str], object] = str) -> None:
    """Remove this user's locked folders whose job was killed. `first` is told each one's name."""
    for name in filter(re.compile(re.escape(prefix) + "[0-9a-f]{16}").fullmatch, os.listdir(parent)):
        path = os.path.join(parent, name)
        with suppress(OSError):
            if os.lstat(path).st_uid == os.getuid() and (lock := _try_lock(path)) is not None:
                try:
                    first(name)
                    shutil.rmtree(path, ignore_errors=True)
                finally:
                    os.close(lock)


def _try_lock(path: str) -> int | None:
    with suppress(BlockingIOError, FileNotFoundError), ExitStack() as unless_locked:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        unless_locked.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.stat(path)
        unless_locked.pop_all()
        return descriptor
    return None
