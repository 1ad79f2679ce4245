"""Folders that are locked while their job lives, so that a later job can clear a dead one's."""

import fcntl
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress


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
    for name in filter(
        re.compile(re.escape(prefix) + "[0-9a-f]{16}").fullmatch, os.listdir(parent)
    ):
        path = os.path.join(parent, name)
        with suppress(OSError):
            if os.lstat(path).st_uid == os.getuid() and (lock := _try_lock(path)) is not None:
                try:
                    first(name)
                    import shutil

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
