"""All that is known of the followed logs: a cursor for each file, and the files that are open."""

import logging
import os
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from amr._base.errors import visible
from amr._base.gauge import Gauge
from amr._formats.follow.content import Content, Identity, Moved, Outline, Stamp
from amr._formats.follow.cursor import Cursor
from amr._formats.follow.names import Candidate
from amr._storage.unreadable import Unreadable

T = TypeVar("T")

_MOST_OPEN = 32
_GLANCED = 48  # of the other files, and of the folders, at a time


@dataclass
class Rotation:
    start: Outline = field(default_factory=Outline)  # of the rotated file, if it only may be one
    time: float = field(default_factory=time.monotonic)


class Logs:
    def __init__(self, gauge: Gauge) -> None:
        self._gauge = gauge
        self.patterns: list[str] = []
        self.cursors: list[Cursor] = []  # a log's older files come first
        self.since: int | None = None  # the first start, as a file's time
        self.folders: list[tuple[str, int]] = []  # with their times at the last scan
        self.rotations: dict[str, Rotation] = {}  # the recent ones
        self.undecided: set[str] = set()  # logs with a file that a later scan must settle
        self.unreadable: dict[Identity, Stamp] = {}
        self.needs_scan = True
        self.open: dict[Cursor, Content] = {}
        self._glances = 0
        self._told: set[str] = set()

    def glance(self) -> bool:
        """Whether there may be more to read, in the files that are open or whose turn it is."""
        self._glances += 1
        for folder, at in _turn(self.folders, self._glances):
            self.needs_scan |= time_of(folder) != at
        glanced = [it for it in {*self.open, *_turn(self.cursors, self._glances)} if not it.is_done]
        for cursor in glanced:
            if cursor.is_gone:
                stamp = self.open[cursor].stamp() if cursor in self.open else None
                cursor.is_unread |= stamp is not None and stamp != cursor.stamp
            elif not ((stamp := _stamp_at(cursor.path)) and stamp.is_still(cursor.stamp)):
                is_same = stamp and cursor.stamp and stamp.identity == cursor.stamp.identity
                # Slight content may be written anew, so only a scan can tell that it rotated.
                if is_same and not cursor.is_slight:
                    cursor.is_unread = True
                else:
                    self.needs_scan = True
        return any(cursor.is_due for cursor in glanced)

    def look_into(self, file: Candidate) -> "closing[Content]":
        return closing(Content(file.path, file.stamp.identity, self._gauge))

    def has(self, file: Candidate, outline: Outline, end: int | None = None) -> bool:
        with suppress(Unreadable), self.look_into(file) as content:
            return content.has(outline, end)
        return False

    def hold(self, cursor: Cursor) -> Content:
        """The latest files stay open, so that they are read to the end even if deleted."""
        if cursor not in self.open:
            if cursor.stamp is None:
                raise Moved
            content = Content(cursor.path, cursor.stamp.identity, self._gauge)
            if len(self.open) >= _MOST_OPEN:
                self.close(min(self.open, key=lambda it: (it.is_gone, it.touched)))
            self.open[cursor] = content
        return self.open[cursor]

    def close(self, cursor: Cursor) -> None:
        if cursor in self.open:
            self.open.pop(cursor).close()

    def lose(self, cursor: Cursor) -> None:
        """No file is known to have its content."""
        self.close(cursor)
        if cursor.is_live:
            self.rotations[cursor.log] = Rotation()
        cursor.stamp, cursor.end, cursor.is_gone = None, 0, True
        cursor.touch()

    def finish(self, cursor: Cursor) -> None:
        """It has ended, and all that could be read of it is given."""
        if cursor.role == "read" and cursor.seen.marks:
            was_live = cursor.stamp is None and cursor.path in ("", cursor.log)
            if was_live or max(cursor.offset, cursor.end) < cursor.seen.size:
                self.tell(
                    f"{cursor.log} was truncated or removed after line {cursor.line - 1:,}, and no "
                    "full copy lies beside it; if it had more lines, they are lost"
                )
        self.close(cursor)
        if cursor.is_gone:
            cursor.stamp, cursor.end = None, 0
        cursor.is_done, cursor.is_unread = True, False

    def tell(self, message: str) -> None:
        if message not in self._told:
            self._told = {message} if len(self._told) > 1000 else self._told | {message}
            logging.getLogger("amr").warning("follow=True: %s", visible(message))


def time_of(folder: str) -> int:
    return stamp.time if (stamp := _stamp_at(folder)) else -1


def _stamp_at(path: str) -> Stamp | None:
    with suppress(OSError):
        return Stamp.of(os.stat(path))
    return None


def _turn(things: list[T], number: int) -> list[T]:
    start = number % (len(things) // _GLANCED + 1) * _GLANCED
    return things[start : start + _GLANCED]
