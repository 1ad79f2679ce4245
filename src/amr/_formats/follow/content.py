"""A file's bytes, or an archive's, and the few of them by which it is known again."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple, Self

from amr._base.errors import Halt
from amr._base.gauge import STOP, Gauge
from amr._formats.text import BLOCK_SIZE
from amr._storage.compression import decompressed
from amr._storage.opening import compression_of

MARK = 1024  # bytes that are remembered, at each end
_TICK = 20 * 10**6  # nanoseconds within which a file may change again and keep its time

Identity = tuple[int, int]  # device and inode
Mark = tuple[int, bytes]  # what was at an offset


class Moved(Exception):
    """The path has just lost the file that was listed there."""


class Stamp(NamedTuple):
    identity: Identity
    size: int
    time: int  # 0 if it is too recent to go by

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        changed = status.st_mtime_ns if abs(time.time_ns() - status.st_mtime_ns) >= _TICK else 0
        return cls((status.st_dev, status.st_ino), status.st_size, changed)

    def is_still(self, earlier: "Stamp | None") -> bool:
        """Whether the file is known not to have changed."""
        return self == earlier and self.time != 0


class Outline(NamedTuple):
    """Content that is empty, or all NULs, has no size and no marks."""

    size: int = 0
    marks: tuple[Mark, ...] = ()

    def starts_like(self, other: "Outline") -> bool:
        """A first test, which reads nothing."""
        if not (self.marks and other.marks):
            return False
        (at, mine), (other_at, theirs) = self.marks[0], other.marks[0]
        return at != other_at or mine.startswith(theirs) or theirs.startswith(mine)


class Content:
    """An open file. Reading an archive that is unfinished or damaged raises `Unreadable`."""

    def __init__(self, path: str, identity: Identity, gauge: Gauge) -> None:
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            raise Moved from None
        self.compression, self._gauge = compression_of(path), gauge
        self._rewind()
        if self.stamp().identity != identity:
            self.close()
            raise Moved

    def close(self) -> None:
        os.close(self._descriptor)

    def stamp(self) -> Stamp:
        return Stamp.of(os.fstat(self._descriptor))

    def read(self, at: int, size: int) -> bytes:
        if not self.compression:
            return self._stored(at, size)
        if at < self._at:
            self._rewind()
        self._unpack(at, at + size)
        return self._held[at - self._at :][:size]

    def start(self) -> int | None:
        """Past the NULs that a truncation leaves, if the writer goes on from its old offset."""
        at = 0
        if not self.compression:
            with suppress(OSError):
                at = os.lseek(self._descriptor, 0, os.SEEK_DATA)
        while data := self.read(at, BLOCK_SIZE if at else MARK):
            if rest := data.lstrip(b"\0"):
                return at + len(data) - len(rest)
            at += len(data)
        return None

    def outline(self) -> Outline:
        size = self.stamp().size
        if (start := self.start()) is None:
            return Outline()
        first = self.read(start, MARK)
        if self.compression:
            self._unpack(2**63, 2**63)
            size = self._at + len(self._held)
        if size <= start + MARK:
            return Outline(start + len(first), ((start, first),))
        return Outline(size, ((start, first), (size - MARK, self.read(size - MARK, MARK))))

    def has(self, outline: Outline, end: int | None = None) -> bool:
        """Whether those marks are in it, as far as they come before `end`."""
        for at, data in outline.marks:
            part = data if end is None else data[: max(end - at, 0)]
            if part and self.read(at, len(part)) != part:
                return False
        return True

    def _stored(self, at: int, size: int) -> bytes:
        if self._gauge[STOP]:
            raise Halt
        return os.pread(self._descriptor, size, at)

    def _rewind(self) -> None:
        self._at, self._held = 0, b""
        self._unpacked: Iterator[bytes] | None = None

    def _unpack(self, start: int, end: int) -> None:
        """Hold the bytes from a little before `start`, up to `end` or the last."""
        if self._unpacked is None:
            assert self.compression
            offsets = count(0, BLOCK_SIZE)
            stored = iter(lambda: self._stored(next(offsets), BLOCK_SIZE), b"")
            self._unpacked = decompressed(stored, self.compression, BLOCK_SIZE)
        while self._at + len(self._held) < end and (data := next(self._unpacked, b"")):
            spent = max(min(start - self._at, len(self._held)) - MARK, 0)
            self._at, self._held = self._at + spent, self._held[spent:] + data
