"""A job's temporary folder."""

import fcntl
import os
import re
import shutil
import tempfile
import threading
from contextlib import suppress
from typing import Any

from amr._model.checks import StrPath
from amr._runs.runs import cannot_spill

_NAME = re.compile(r"amr-job-[0-9a-f]{16}")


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
            _sweep(parent)
            while self._lock is None:  # another job's sweep may take it before it is locked
                self._path = os.path.join(parent, f"amr-job-{os.urandom(8).hex()}")
                os.mkdir(self._path, 0o700)
                self._lock = _try_lock(self._path)
        except OSError as error:
            raise cannot_spill(os.path.join(parent, ""), error) from None

    def remove(self) -> None:
        if self._lock is not None:
            shutil.rmtree(self._path, ignore_errors=True)
            os.close(self._lock)


def _try_lock(path: str) -> int | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.stat(path)
        return descriptor
    os.close(descriptor)
    return None


def _sweep(parent: str) -> None:
    """Remove this user's folders whose job was killed."""
    for name in filter(_NAME.fullmatch, os.listdir(parent)):
        path = os.path.join(parent, name)
        with suppress(OSError):
            if os.lstat(path).st_uid == os.getuid() and (lock := _try_lock(path)) is not None:
                shutil.rmtree(path, ignore_errors=True)
                os.close(lock)
