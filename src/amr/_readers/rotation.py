"""Which files hold a followed log's lines, as they are renamed, copied, truncated and replaced.

A file is known by its inode, and checked by what was read from it. A log's rotated files lie beside
it, with a number or a date after its name. All of this blocks.
"""

import logging
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr._readers.followable import cannot_follow
from amr._readers.listing import local_matches
from amr._storage import compression_of

GRACE = 5.0  # seconds for which a rotated file may still be written to, or a copy be on its way
MARK = 1024  # bytes that are remembered, at each end of what has been read
_MOST_OPEN = 32
_GLANCED = 48  # of the other files, at a time
_ROTATED = re.compile(r"(\.\d+|[._-]\d{4}-?\d\d[\d_T-]*)$")

Identity = tuple[int, int]
Mark = tuple[int, bytes]  # what was at an offset


@dataclass(eq=False)
class Cursor:
    """How far one file has been read."""

    log: str  # the followed path that it has, or had
    path: str
    identity: Identity | None  # None once its lines are no longer in that file
    wanted: bool = True  # unlike a rotated file from before the start
    offset: int = 0
    line: int = 1
    header: Any = None
    marks: tuple[Mark, ...] = ()

    listed: tuple[int, int] = field(default=(0, 0), init=False)  # its size and its time
    unread: bool = field(default=True, init=False)  # whether it may have changed
    touched: float = field(default_factory=time.monotonic, init=False)
    gone: bool = field(default=False, init=False)  # from the folder, though it may still be open

    @property
    def has_ended(self) -> bool:
        return (self.gone or self.path != self.log) and time.monotonic() > self.touched + GRACE

    def note(self, status: os.stat_result) -> None:
        if self.listed != (listed := (status.st_size, status.st_mtime_ns)):
            self.listed, self.unread, self.touched = listed, True, time.monotonic()

    def is_in(self, descriptor: int, partly: bool = False) -> bool:
        """`partly` allows for a copy that was made before the last lines were written."""
        for at, data in self.marks:
            found = os.pread(descriptor, len(data), at)
            if found != data and not (partly and data.startswith(found)):
                return False
        return True


class _Found(NamedTuple):
    order: tuple[Any, ...]
    log: str
    path: str
    status: os.stat_result
    matched: bool


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


class Logs:
    """A cursor for each file, older files first."""

    def __init__(self) -> None:
        self.patterns: list[str] = []
        self.cursors: list[Cursor] = []
        self.started = False
        self.folders: set[str] = set()
        self._open: dict[Cursor, int] = {}
        self._glanced = 0
        self._told: set[str] = set()

    def scan(self) -> None:
        while not self._scanned():
            pass
        self.started = True

    def _scanned(self) -> bool:
        """False if files changed meanwhile. A copy is made before its original is truncated, so it
        is in the listing after the one that shows that."""
        found, known = self._list(), {cursor.identity for cursor in self.cursors}
        if any(file.status.st_size for identity, file in found.items() if identity not in known):
            found |= self._list()  # one listing can miss a file that is being renamed
        new = [file for identity, file in found.items() if identity not in known]
        new = [file for file in new if file.status.st_size and not self._is_copy(file)]
        if not all([self._locate(cursor, found) for cursor in self.cursors]):  # noqa: C419
            return False
        if not all(self._take_on(file) or file.path == file.log for file in sorted(new)):
            return False
        # With nothing read from it, there is no telling whether a file was truncated meanwhile.
        unread = {
            it: file
            for it in self.cursors
            if not it.marks and it.identity and (file := found.get(it.identity))
        }
        self.cursors = [it for it in self.cursors if it not in unread]
        self.cursors += sorted(unread, key=lambda it: unread[it].order)
        return True

    def glance(self) -> bool:
        """Whether a file has changed, of those that are open or whose turn it is."""
        for cursor, descriptor in self._open.items():
            cursor.note(os.fstat(descriptor))
        start = self._glanced if self._glanced < len(self.cursors) else 0
        self._glanced = start + _GLANCED
        others = self.cursors[start : self._glanced]
        others = [it for it in others if it.wanted and not it.gone and it not in self._open]
        for cursor in others:
            with suppress(FileNotFoundError):
                cursor.note(os.stat(cursor.path))
        return any(cursor.unread for cursor in [*self._open, *others])

    def open(self, cursor: Cursor) -> int | None:
        """The latest files stay open, so that they are read to the end even if deleted."""
        if cursor not in self._open and cursor.identity is not None:
            with _opened(cursor.path, cursor.identity) as descriptor:
                if descriptor is not None:
                    if len(self._open) >= _MOST_OPEN:
                        self.close(min(self._open, key=lambda it: (it.gone, it.touched)))
                    self._open[cursor] = os.dup(descriptor)
        return self._open.get(cursor)

    def close(self, cursor: Cursor) -> None:
        if cursor in self._open:
            os.close(self._open.pop(cursor))

    def lose(self, cursor: Cursor) -> None:
        self.close(cursor)
        cursor.identity, cursor.gone, cursor.touched = None, True, time.monotonic()

    def forget(self, cursor: Cursor) -> None:
        self.close(cursor)
        self.cursors.remove(cursor)
        if cursor.identity is None and cursor.wanted and cursor.path == cursor.log:
            self._tell(
                f"{cursor.log} was truncated or removed after line {cursor.line - 1:,}, and no "
                "copy lies beside it; if it had more lines, they are lost"
            )

    def _list(self) -> dict[Identity, _Found]:
        matches = {
            path: (number, status)
            for number, pattern in reversed(list(enumerate(self.patterns)))
            for path, status in local_matches(pattern, FileNotFoundError, NotADirectoryError)
        }
        logs = {cursor.log: 0 for cursor in self.cursors}
        logs |= {pattern: number for number, pattern in enumerate(self.patterns)}
        logs |= {path: number for path, (number, _) in matches.items()}
        self.folders = {os.path.dirname(log) for log in logs}
        statuses = dict(self._beside(logs)) | {path: it for path, (_, it) in matches.items()}
        found: dict[Identity, _Found] = {}
        for path, status in statuses.items():
            if self._can_follow(path, status, path in matches):
                log = stem if (stem := _ROTATED.sub("", path)) in logs else path
                order = logs.get(log, 0), log, path == log, status.st_mtime_ns, _newness(path)
                found[identity_of(status)] = _Found(order, log, path, status, path in matches)
        if not (found or self.started):
            self._tell(f"no file matches {', '.join(self.patterns)} yet; waiting for one")
        return found

    def _beside(self, logs: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Rotated files, and those being read that have been given any other name."""
        inodes = {cursor.identity[1] for cursor in self.cursors if cursor.identity}
        for folder in self.folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.inode() in inodes or _ROTATED.sub("", entry.path) in logs:
                        with suppress(FileNotFoundError):
                            yield entry.path, entry.stat()

    def _can_follow(self, path: str, status: os.stat_result, matched: bool) -> bool:
        if stat.S_ISREG(status.st_mode) and not compression_of(path):
            return True
        if matched and not self.started:
            raise cannot_follow(path)
        if matched and not _ROTATED.search(os.path.splitext(path)[0]):
            self._tell(f"{path} is passed over, since only plain files can be followed")
        return False

    def _is_copy(self, file: _Found) -> bool:
        """Of a log that has yet to be truncated."""
        if file.path == file.log or not self.started:
            return False
        with _opened(file.path) as copy, _opened(file.log) as original:
            if copy is None or original is None:
                return False
            return Cursor("", "", None, marks=_marks(copy, file.status.st_size)).is_in(original)

    def _locate(self, cursor: Cursor, found: dict[Identity, _Found]) -> bool:
        """False if its lines prove to be no longer in that file."""
        if cursor.identity is None:
            return True
        if (file := found.get(cursor.identity)) is None:
            if cursor not in self._open:
                self.lose(cursor)
            elif not cursor.gone:
                cursor.gone, cursor.touched = True, time.monotonic()
            return cursor in self._open
        if file.path != cursor.path or cursor.gone:
            cursor.path, cursor.gone, cursor.touched = file.path, False, time.monotonic()
        if file.matched and file.path == file.log:
            cursor.log = file.log
        cursor.note(file.status)
        if cursor.wanted or cursor.path != cursor.log:
            if not cursor.unread:
                return True
            cursor.unread = cursor.wanted
            with _opened(file.path, cursor.identity) as descriptor:
                if descriptor is None or cursor.is_in(descriptor):
                    return True
        self.lose(cursor)
        return False

    def _take_on(self, file: _Found) -> bool:
        identity, rotated = identity_of(file.status), file.path != file.log
        with _opened(file.path, identity) as descriptor:
            if descriptor is None:
                return False
            for lost in self.cursors:
                is_heir = lost.identity is None and lost.marks and lost.log == file.log
                if is_heir and lost.is_in(descriptor, partly=rotated and lost.wanted):
                    lost.identity, lost.path, lost.gone = identity, file.path, False
                    lost.unread = True
                    if file.status.st_size < lost.offset:
                        lost.wanted, lost.marks = False, _marks(descriptor, file.status.st_size)
                    return True
            cursor = Cursor(file.log, file.path, identity)
            if not (self.started or file.matched):
                cursor.wanted, cursor.marks = False, _marks(descriptor, file.status.st_size)
            self.cursors.append(cursor)
        return True

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told = {message} if len(self._told) > 1000 else self._told | {message}
            logging.getLogger("amr").warning("follow=True: %s", message)


def _newness(path: str) -> tuple[int, str]:
    """For files of one time: numbers count back from the latest, and dates count up to it."""
    number = re.search(r"\.(\d{1,4})$", path)
    return -int(number[1]) if number else 0, path


def _marks(descriptor: int, size: int) -> tuple[Mark, ...]:
    length = min(size, MARK)
    return tuple((at, os.pread(descriptor, length, at)) for at in (0, size - length))


@contextmanager
def _opened(path: str, identity: Identity | None = None) -> Iterator[int | None]:
    """Or None, if the path has just lost that file. The next scan will find it."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        yield None
        return
    try:
        yield descriptor if identity in (None, identity_of(os.fstat(descriptor))) else None
    finally:
        os.close(descriptor)
