"""What one file was seen to hold, and how far that has been read."""

import os
import time
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from amr._formats.follow.content import MARK, Content, Outline, Stamp
from amr._formats.follow.names import Candidate

GRACE = 5.0  # seconds for which a rotated file may still be written to, or a copy be on its way

# To be read; rotated before the first start; or of use only if it proves to be another's successor.
Role = Literal["read", "old", "spare"]


def is_recent(file: Candidate) -> bool:
    return abs(time.time() - file.status.st_ctime) < GRACE


@dataclass(eq=False)
class Cursor:
    """It belongs to the content, and goes with that from file to file."""

    log: str  # the followed path that the content has, or had
    family: str  # the same, or the log that that is named after
    path: str  # empty if the content has no file, and other content has taken its place
    stamp: Stamp | None  # of the file that has it now, if any does
    role: Role
    seen: Outline
    end: int  # how much of that the file has: a copy may lack the last lines
    offset: int = 0
    line: int = 1
    top: bytes = b""  # what stands above the first record, such as a CSV header
    is_borrowed: bool = False  # the top is that of the log's file before
    is_level: bool = False  # it was a copy; and if it matches a pattern, one that had caught up

    header: Any = field(default=None, init=False)  # what the reader made of the top
    has_begun: bool = field(default=False, init=False)  # whether that is known yet
    is_unread: bool = field(default=True, init=False)  # whether there may be more to give
    is_gone: bool = field(default=False, init=False)  # from its folder, though it may be open
    is_done: bool = field(default=False, init=False)  # it has ended, and all is given
    touched: float = field(default_factory=time.monotonic, init=False)
    given: float = field(default_factory=time.monotonic, init=False)  # its last block

    @property
    def names(self) -> tuple[str, ...]:
        return (self.log,) if self.log == self.family else (self.log, self.family)

    @property
    def is_live(self) -> bool:
        """Whether it is what the log's own path has."""
        return self.path == self.log and not self.is_gone

    @property
    def is_at_rest(self) -> bool:
        return time.monotonic() > self.touched + GRACE

    @property
    def has_ended(self) -> bool:
        return not self.is_live and self.is_at_rest

    @property
    def is_due(self) -> bool:
        """Whether it needs a turn: to be read, or to be finished."""
        return not self.is_done and ((self.is_unread and self.can_be_read) or self.has_ended)

    @property
    def can_be_read(self) -> bool:
        return self.role == "read" and self.end > 0

    @property
    def is_slight(self) -> bool:
        """Whether all that it is known by may be a banner or a header, which others have too."""
        return self.seen.size < MARK or not self.has_given

    @property
    def has_given(self) -> bool:
        return self.offset > (0 if self.is_borrowed else len(self.top))

    @property
    def is_settled(self) -> bool:
        """Otherwise each change to its file is weighed as if that were new."""
        return self.role == "old" or (self.role == "read" and bool(self.seen.marks))

    def touch(self) -> None:
        self.touched, self.is_unread, self.is_done = time.monotonic(), True, False

    def is_foreign(self, file: Candidate) -> bool:
        """Whether the file is named as another log's."""
        return bool(file.is_matched or file.named_after) and file.family not in self.names

    def move_to(self, file: Candidate, has_grown: bool = False) -> None:
        if file.path != self.path or self.is_gone:
            self.path, self.is_gone = file.path, False
            self.touch()
        # To be copied or moved to a fixed name, from a log that goes on, does not make that a log.
        if self.is_foreign(file) and (
            file.named_after or has_grown or not os.path.lexists(self.log)
        ):
            self.log, self.family = file.log, file.family

    def update(self, content: Content) -> bool:
        """Take note of what has been added. False if the file no longer has this content."""
        stamp, outline = content.stamp(), content.outline()
        if outline.size < self.end or not content.has(self.seen, outline.size):
            return False
        if outline.size > self.end:
            self.touch()
        self.note(stamp, outline)
        return True

    def note(self, stamp: Stamp, outline: Outline) -> None:
        self.stamp, self.end = stamp, outline.size
        self.seen = outline if outline.size >= self.seen.size else self.seen

    def saved(self, base: str) -> dict[str, Any]:
        paths = {name: getattr(self, name).removeprefix(base) for name in _PATHS}
        stamp = self.stamp and (*self.stamp.identity, self.stamp.size, self.stamp.time)
        plain = {"stamp": stamp, "seen": tuple(self.seen)}
        return {name: getattr(self, name) for name in _SAVED} | paths | plain

    @classmethod
    def restored(cls, saved: dict[str, Any], base: str) -> Self:
        paths = {name: saved[name] and os.path.join(base, saved[name]) for name in _PATHS}
        stamp = saved["stamp"] and Stamp(saved["stamp"][:2], *saved["stamp"][2:])
        values: dict[str, Any] = saved | paths | {"stamp": stamp, "seen": Outline(*saved["seen"])}
        cursor = cls(**values)
        cursor.is_gone = cursor.is_done = cursor.stamp is None
        return cursor


_PATHS = "log", "family", "path"
_SAVED = [each.name for each in fields(Cursor) if each.init]
