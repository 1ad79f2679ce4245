"""Which files still have their cursor's content, and what the others hold.

A cursor stays with its inode for as long as that has the content. Any other file is a newcomer.
"""

import stat
from contextlib import suppress
from typing import NamedTuple

from amr._formats.follow.checks import cannot_follow
from amr._formats.follow.content import MARK, Identity, Outline
from amr._formats.follow.cursor import Cursor, is_recent
from amr._formats.follow.logs import Logs, Rotation, time_of
from amr._formats.follow.names import Candidate, candidates, style_of
from amr._storage.compression import check_is_text
from amr._storage.opening import compression_of
from amr._storage.unreadable import Unreadable

_MOST_LISTINGS = 5


class Newcomer(NamedTuple):
    """A file that no settled cursor has."""

    file: Candidate
    outline: Outline
    former: Cursor | None  # its own, if it was empty or a spare

    @property
    def is_fresh(self) -> bool:
        return self.former is None or self.former.seen != self.outline


class Inventory:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self.files: dict[Identity, Candidate] = {}
        self.newcomers: dict[Identity, Newcomer] = {}
        self.ousted: dict[Identity, Cursor] = {}  # those that have left a file which is still there

    def take(self) -> None:
        """A listing can miss a file that is being renamed, or a copy that is made after it and
        before the truncation. So it is repeated until it shows nothing new."""
        self.newcomers = {}
        for _ in range(_MOST_LISTINGS):
            self._list()
            if not self._locate():
                break

    def file_of(self, cursor: Cursor) -> Candidate | None:
        return self.files.get(cursor.stamp.identity) if cursor.stamp else None

    def _list(self) -> None:
        logs = self._logs
        known = {cursor.stamp.identity for cursor in logs.cursors if cursor.stamp}
        times = {folder: time_of(folder) for folder, _ in logs.folders}
        # A log has no file between a rename and its next line, yet others are still named after it.
        names = {name for cursor in logs.cursors for name in cursor.names}
        self.files, folders = candidates(logs.patterns, names, known)
        # Where a time is not known from before the listing, or is too recent, none will equal it.
        logs.folders = [(folder, times.get(folder) or -2) for folder in sorted(folders)]
        for identity, file in list(self.files.items()):
            if not stat.S_ISREG(file.status.st_mode):
                if logs.since is None:
                    raise cannot_follow(file.path)
                logs.tell(f"{self.files.pop(identity).path} is passed over: it is no plain file")
        if logs.since is None and not any(file.is_matched for file in self.files.values()):
            logs.tell(f"no file matches {', '.join(logs.patterns)} yet; waiting for one")

    def _locate(self) -> bool:
        """Whether any file has come or gone since the listing before."""
        others, formers, has_news = dict(self.files), {}, False
        for cursor in self._logs.cursors:
            if cursor.stamp:
                identity, was_gone = cursor.stamp.identity, cursor.is_gone
                self._check(cursor, others.get(identity))
                has_news |= cursor.is_gone != was_gone
                if cursor.stamp and cursor.is_settled:
                    others.pop(identity, None)
                elif cursor.stamp:
                    formers[identity] = cursor
        earlier, self.newcomers = self.newcomers, {}
        for identity, file in others.items():
            former, before = formers.get(identity), earlier.get(identity)
            if before and file.stamp.is_still(before.file.stamp):
                outline: Outline | None = before.outline
            elif former and file.stamp.is_still(former.stamp):
                outline = former.seen
            else:
                outline = self._outline(file)
            if outline is not None:
                has_news |= not (before or former)
                if former and not _is_same(former, file, outline):
                    self._logs.lose(former)
                    former = None
                self.newcomers[identity] = Newcomer(file, outline, former)
        return has_news

    def _check(self, cursor: Cursor, file: Candidate | None) -> None:
        logs, end = self._logs, cursor.end
        if cursor.is_live and (file is None or file.path != cursor.path):
            logs.rotations[cursor.log] = Rotation()
        if file is None:
            if cursor not in logs.open:
                logs.lose(cursor)
            elif not cursor.is_gone:
                cursor.is_gone = True
                cursor.touch()
            return
        if not file.stamp.is_still(cursor.stamp):
            if cursor.is_live and cursor.is_slight:  # it may have been truncated, and begun alike
                logs.rotations.setdefault(cursor.log, Rotation(cursor.seen))
            if cursor.is_settled and not self._still_has(cursor, file):
                self.ousted[file.stamp.identity] = cursor
                logs.lose(cursor)
                return
        if cursor.is_settled:
            cursor.move_to(file, has_grown=file.path == cursor.path and cursor.end > end)

    def _still_has(self, cursor: Cursor, file: Candidate) -> bool:
        assert cursor.stamp
        is_as_long = file.stamp.size == cursor.stamp.size
        if not cursor.seen.marks:  # an old archive, which was never looked into
            return is_as_long
        # An inode that is freed soon goes to another file, which may start with the same lines.
        is_in_place = cursor.is_live and file.path == cursor.path
        is_distinct = cursor.seen.size >= MARK if cursor.role == "old" else not cursor.is_slight
        is_likely = (is_distinct or is_as_long) and not cursor.is_foreign(file)
        if is_in_place or is_likely or cursor in self._logs.open:
            with suppress(Unreadable, PermissionError), self._logs.look_into(file) as content:
                return cursor.update(content)
        return False

    def _outline(self, file: Candidate) -> Outline | None:
        """None if it cannot be read, as an archive cannot until it is finished."""
        logs, is_archive = self._logs, compression_of(file.path)
        if logs.since is None and is_archive and not file.is_matched:
            return Outline()
        if not file.stamp.is_still(logs.unreadable.get(file.stamp.identity)):
            try:
                with logs.look_into(file) as content:
                    outline = content.outline()
                if outline.marks and file.named_after:
                    check_is_text(outline.marks[0][1])
                return outline
            except Unreadable:
                logs.unreadable[file.stamp.identity] = file.stamp
            except PermissionError:
                if file.is_matched and not file.named_after:
                    raise
        if file.is_matched and not is_recent(file):
            logs.tell(f"{file.path} is passed over: it cannot be read as text")
        return None


def _is_same(former: Cursor, file: Candidate, outline: Outline) -> bool:
    """Rather than a file that was given its inode."""
    if file.path == former.path or (former.path == file.family and former.seen.marks):
        return not former.seen.marks or outline.starts_like(former.seen)
    is_placed = file.family == former.family and style_of(file.path) == style_of(former.path)
    return outline == former.seen and (is_placed or not outline.marks)
