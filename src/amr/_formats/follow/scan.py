"""Matching files with cursors, as logs are renamed, copied, compressed, truncated and replaced.

A log is known by its content. A scan lists the files, and then settles three things in turn.

1. A cursor stays with its inode for as long as that has the content.
2. A cursor that has lost its file goes on in another that has the content.
3. Any other file is read from its start, unless all that it has is the start of known content.
   Then it is a copy, and is kept as a spare for step 2. If it goes on growing, or parts from its
   original, it was a log with equal lines, and counts in full.

Content cannot tell of a file that was written and rotated between two scans. Unless it matches a
pattern, it is read only if it turns up as the log rotates, with the log's name and a number.
"""

import os
import stat
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from amr._formats.follow.checks import cannot_follow
from amr._formats.follow.content import MARK, Identity, Moved, Outline
from amr._formats.follow.cursor import GRACE, Cursor, Role
from amr._formats.follow.logs import Logs, Rotation, time_of
from amr._formats.follow.names import Candidate, list_files, style_of
from amr._model.sources import Reading
from amr._storage.compression import check_is_text
from amr._storage.opening import compression_of
from amr._storage.unreadable import Unreadable

_MOST_GONE = 1000  # cursors that wait for their content to come back, beyond one for each file
_MOST_LISTINGS = 5


class _Newcomer(NamedTuple):
    """A file that no settled cursor has."""

    file: Candidate
    outline: Outline
    former: Cursor | None  # its own, if it was empty or a spare

    @property
    def is_fresh(self) -> bool:
        return self.former is None or self.former.seen != self.outline


def scan(logs: Logs, reading: Reading) -> None:
    began = time.time_ns() - 10**7  # the clock of files lags a little
    ousted: dict[Identity, Cursor] = {}
    while True:
        with suppress(Moved):
            _Scan(logs, reading, ousted).run()
            break
    if logs.since is None:
        logs.since = began


class _Scan:
    def __init__(self, logs: Logs, reading: Reading, ousted: dict[Identity, Cursor]) -> None:
        self._logs, self._reading = logs, reading
        self._ousted = ousted  # the cursors that have left a file which is still there
        self._files: dict[Identity, Candidate] = {}
        self._newcomers: dict[Identity, _Newcomer] = {}
        self._undecided: set[str] = set()

    def run(self) -> None:
        logs = self._logs
        logs.needs_scan = False
        self._watched = {cursor.log for cursor in logs.cursors if cursor.is_live}
        recent = time.monotonic() - GRACE
        logs.rotations = {log: it for log, it in logs.rotations.items() if it.time > recent}
        # A listing can miss a file that is being renamed, or a copy that is made after it and
        # before the truncation. So it is repeated until it shows nothing new.
        for _ in range(_MOST_LISTINGS):
            self._list()
            if not self._locate():
                break
        self._known = {*logs.patterns} - {it.path for it in logs.cursors if it.path != it.log}
        self._known |= {it.log for it in logs.cursors if it.role == "read"}
        self._known |= {it.family for it in logs.cursors if it.path not in ("", it.family)}
        self._families: dict[str, list[Cursor]] = defaultdict(list)
        for cursor in logs.cursors:
            for name in {cursor.log, cursor.family}:
                self._families[name].append(cursor)
        self._pass_on()
        self._demote()
        self._take_on()
        self._tidy()

    def _list(self) -> None:
        logs = self._logs
        known = {cursor.stamp[:2] for cursor in logs.cursors if cursor.stamp}
        times = {folder: time_of(folder) for folder, _ in logs.folders}
        # A log has no file between a rename and its next line, yet others are still named after it.
        names = {name for cursor in logs.cursors for name in (cursor.log, cursor.family)}
        self._files, folders = list_files(logs.patterns, names, known)
        # Where a time is not known from before the listing, or is too recent, none will equal it.
        logs.folders = [(folder, times.get(folder) or -2) for folder in sorted(folders)]
        for identity, file in list(self._files.items()):
            if not stat.S_ISREG(file.status.st_mode):
                if logs.since is None:
                    raise cannot_follow(file.path)
                logs.tell(f"{self._files.pop(identity).path} is passed over: it is no plain file")
        if logs.since is None and not any(file.is_matched for file in self._files.values()):
            logs.tell(f"no file matches {', '.join(logs.patterns)} yet; waiting for one")

    def _locate(self) -> bool:
        """Step 1. Whether any file has come or gone since the listing before."""
        others, formers, has_news = dict(self._files), {}, False
        for cursor in self._logs.cursors:
            if cursor.stamp:
                identity, was_gone = cursor.stamp[:2], cursor.is_gone
                self._check(cursor, others.get(identity))
                has_news |= cursor.is_gone != was_gone
                if cursor.stamp and cursor.is_settled:
                    others.pop(identity, None)
                elif cursor.stamp:
                    formers[identity] = cursor
        earlier, self._newcomers = self._newcomers, {}
        for identity, file in others.items():
            former, before = formers.get(identity), earlier.get(identity)
            if before and before.file.stamp == file.stamp and file.stamp[3]:
                outline: Outline | None = before.outline
            elif former and former.stamp == file.stamp and file.stamp[3]:
                outline = former.seen
            else:
                outline = self._outline(file)
            if outline is not None:
                has_news |= not (before or former)
                if former and not _is_same(former, file, outline):
                    self._logs.lose(former)
                    former = None
                self._newcomers[identity] = _Newcomer(file, outline, former)
        return has_news

    def _check(self, cursor: Cursor, file: Candidate | None) -> None:
        logs, was_live, end = self._logs, cursor.is_live, cursor.end
        if file is None and cursor in logs.open:
            if not cursor.is_gone:
                cursor.is_gone = True
                cursor.touch()
        elif file is None:
            logs.lose(cursor)
        elif file.stamp != cursor.stamp or not file.stamp[3]:
            if was_live and cursor.is_slight:  # it may have been truncated, and begun alike
                logs.rotations.setdefault(cursor.log, Rotation(time.monotonic(), cursor.seen))
            if cursor.is_settled and not self._still_has(cursor, file):
                self._ousted[file.stamp[:2]] = cursor
                logs.lose(cursor)
        if was_live and (file is None or file.path != cursor.path):
            logs.rotations[cursor.log] = Rotation(time.monotonic(), Outline())
        if file and cursor.stamp and cursor.is_settled:
            _place(cursor, file, has_grown=file.path == cursor.path and cursor.end > end)

    def _still_has(self, cursor: Cursor, file: Candidate) -> bool:
        assert cursor.stamp
        if not cursor.seen.marks:  # an old archive, which was never looked into
            return file.stamp[2] == cursor.stamp[2]
        # An inode that is freed soon goes to another file, which may start with the same lines.
        is_in_place = cursor.is_live and file.path == cursor.path
        is_distinct = cursor.seen.size >= MARK if cursor.role == "old" else not cursor.is_slight
        is_named = file.is_matched or file.named_after
        is_anothers = is_named and file.family not in (cursor.log, cursor.family)
        is_likely = (is_distinct or file.stamp[2] == cursor.stamp[2]) and not is_anothers
        if is_in_place or is_likely or cursor in self._logs.open:
            with suppress(Unreadable, PermissionError), self._logs.look_into(file) as content:
                return cursor.update(content)
        return False

    def _outline(self, file: Candidate) -> Outline | None:
        """None if it cannot be read, as an archive cannot until it is finished."""
        logs, is_archive = self._logs, compression_of(file.path)
        if logs.since is None and is_archive and not file.is_matched:
            return Outline()
        if logs.unreadable.get(file.stamp[:2]) != file.stamp or not file.stamp[3]:
            try:
                with logs.look_into(file) as content:
                    outline = content.outline()
                if outline.marks and file.named_after:
                    check_is_text(outline.marks[0][1])
                return outline
            except Unreadable:
                logs.unreadable[file.stamp[:2]] = file.stamp
            except PermissionError:
                if file.is_matched and not file.named_after:
                    raise
        if file.is_matched and not _is_recent(file):
            logs.tell(f"{file.path} is passed over: it cannot be read as text")
        return None

    def _pass_on(self) -> None:
        """Step 2. The longest content chooses first, since a short one may be a banner."""
        cursors = self._logs.cursors
        lacking = [it for it in cursors if it.is_settled and (it.is_gone or it.end < it.seen.size)]
        spares = {it.path for it in cursors if it.role == "spare" and it.seen.marks}
        # A file that is named as one log's is no heir to another, however alike they are.
        near: dict[str, list[_Newcomer]] = defaultdict(list)
        for identity, it in self._newcomers.items():
            if it.outline.marks:
                near[it.file.family if it.file.family in self._known else ""].append(it)
            if (ousted := self._ousted.get(identity)) and ousted.family != it.file.family:
                near[ousted.family].append(it)
        for cursor in sorted(lacking, key=lambda it: (-it.seen.size, it.is_done, it.role == "old")):
            candidates = (
                it
                for name in dict.fromkeys([cursor.log, cursor.family, ""])
                for it in near[name]
                if not cursor.is_done or it.is_fresh or it.outline == cursor.seen
            )
            if heirs := [it for it in candidates if self._is_heir(it, cursor)]:
                file, outline, former = max(heirs, key=partial(_merit, cursor, spares))
                del self._newcomers[file.stamp[:2]]
                if former:
                    cursors.remove(former)
                self._logs.close(cursor)
                cursor.note(file.stamp, outline)
                cursor.is_gone = True
                _place(cursor, file)
                self._families[cursor.family].append(cursor)

    def _is_heir(self, newcomer: _Newcomer, cursor: Cursor) -> bool:
        file, outline, _ = newcomer
        if not outline.starts_like(cursor.seen) or file.stamp[:2] not in self._newcomers:
            return False
        if cursor.role == "old":
            return outline == cursor.seen and file.path != cursor.log
        if file.path == cursor.path:
            is_fit = outline.size >= cursor.seen.size
        elif file.named_after in (cursor.log, cursor.family):  # it may lack the last lines
            is_fit = outline.size > max(cursor.end, cursor.seen.marks[0][0])
        else:
            is_doubtful = file.path == cursor.log or (cursor.is_slight and cursor.is_done)
            is_fit = outline.size >= cursor.seen.size and not is_doubtful
        if not is_fit or outline == cursor.seen:
            return is_fit
        if outline.size > cursor.seen.size and file.path != cursor.log:
            others = (it for it in self._families[cursor.family] if it.end)
            if any(it.is_settled and self._is_copy(newcomer, it) for it in others):
                return False  # all that they share is a banner
        return self._has(file, cursor.seen, outline.size)

    def _has(self, file: Candidate, outline: Outline, end: int | None = None) -> bool:
        with suppress(Unreadable), self._logs.look_into(file) as content:
            return content.has(outline, end)
        return False

    def _demote(self) -> None:
        """A file that passed for a log, and is overwritten with another's lines, is its copy."""
        originals = [it for it in self._logs.cursors if it.role == "read" and it.seen.marks]
        vanished = [it for it in originals if it.is_gone]
        for newcomer in self._newcomers.values():
            file, outline, _ = newcomer
            own = self._families[file.path]
            if not (own and outline.marks and self._is_log(file)):
                continue
            earlier = [it for it in own if it.is_settled]
            if any(not it.is_gone or self._is_copy(newcomer, it) for it in earlier):
                continue
            # An empty file may have begun to get the same lines, unless they have left the other.
            for original in originals if earlier else vanished:
                is_banner = outline.size < min(original.seen.size, MARK)
                if not is_banner and self._is_copy(newcomer, original):
                    for cursor in own:
                        cursor.log, cursor.family = original.log, original.family
                    raise Moved

    def _is_log(self, file: Candidate) -> bool:
        return file.path in self._known and not file.named_after

    def _take_on(self) -> None:
        """Step 3. An original comes before its copies."""
        logs = self._logs
        self._settled = [cursor for cursor in logs.cursors if cursor.is_settled]
        for newcomer in sorted(self._newcomers.values(), key=_precedence):
            file, outline, former = newcomer
            if former and not newcomer.is_fresh:
                former.stamp = file.stamp
                _place(former, file)
                continue
            if (role := self._role(newcomer)) is None:
                self._undecided.add(file.log)
                continue
            if former:
                logs.cursors.remove(former)
            if not (outline.marks or file.is_matched or role == "old"):
                continue
            cursor = Cursor(
                file.log, file.family, file.path, file.stamp, role, outline, outline.size
            )
            alike = [it.seen for it in self._kin(file) if outline.starts_like(it.seen)]
            cursor.is_level = outline in alike if file.is_matched else bool(alike)
            if cursor.is_settled:
                for other in self._families[file.path]:
                    other.path = "" if other.is_gone and other.path == file.path else other.path
            logs.cursors.append(cursor)
            self._families[file.family].append(cursor)

    def _kin(self, file: Candidate) -> list[Cursor]:
        """Those that it could be a copy of."""
        family = [cursor for cursor in self._families[file.family] if cursor.is_settled]
        return family if file.family in self._known else family + self._settled

    def _role(self, newcomer: _Newcomer) -> Role | None:
        """None if it is too soon to say."""
        file, outline, former = newcomer
        since, is_archive = self._logs.since, compression_of(file.path)
        if since is None:
            return "read" if file.is_matched else "old" if is_archive or outline.marks else "spare"
        is_log = self._is_log(file)
        if not outline.marks:
            return "read" if is_log else "spare"
        kin = [cursor for cursor in self._kin(file) if outline.starts_like(cursor.seen)]
        if is_log:
            return None if any(self._is_rewritten(newcomer, it) for it in kin) else "read"
        if any(self._is_copy(newcomer, cursor) for cursor in kin):
            was_there = former and (former.seen.marks or not file.named_after)
            has_grown = former and was_there and (former.is_level or former.is_at_rest)
            return "read" if has_grown and file.is_matched and not file.has_ending else "spare"
        is_old = file.status.st_mtime_ns < since
        if (is_archive and is_old and file.named_after in self._known) or self._is_shredded(
            newcomer
        ):
            return "old"
        if file.is_matched:
            is_on_its_way = (
                file.has_ending
                and _is_recent(file)
                and any(it.is_live and it.has_given and self._has(file, it.seen) for it in kin)
            )
            return None if is_on_its_way else "read"
        if former and former.role == "read":  # it was rotated while empty, and then written to
            return "read"
        is_stranger = former and former.seen.marks and not (former.is_live or former.is_level)
        return "read" if not (is_old or is_stranger) and self._was_missed(file) else "spare"

    def _is_rewritten(self, newcomer: _Newcomer, cursor: Cursor) -> bool:
        """Whether the log may be getting its own lines again, as from `cp` or `scp`."""
        file, outline, _ = newcomer
        may_go_on = not cursor.is_at_rest or (outline.size >= MARK and _is_recent(file))
        is_vacant = cursor.is_gone and cursor.path == file.path
        return is_vacant and may_go_on and self._has(file, cursor.seen, outline.size)

    def _is_copy(self, newcomer: _Newcomer, cursor: Cursor) -> bool:
        file, outline, _ = newcomer
        is_forgotten = cursor.is_gone and cursor.is_done and cursor.is_slight
        if not outline.starts_like(cursor.seen) or (is_forgotten and not file.named_after):
            return False
        if outline == cursor.seen:
            return True
        original = cursor.stamp and self._files.get(cursor.stamp[:2])
        if original and cursor.end == cursor.seen.size:
            if self._has(original, outline):
                return True
            if not self._has(original, cursor.seen):
                self._logs.lose(cursor)
                raise Moved
            return False
        # Only the marks are left to go by, and the first of two may be a banner.
        is_plausible = file.named_after or not MARK < outline.size <= cursor.seen.marks[-1][0]
        is_part = is_plausible and cursor.seen.marks[0][0] < outline.size <= cursor.seen.size
        return bool(is_part) and self._has(file, cursor.seen, outline.size)

    def _is_shredded(self, newcomer: _Newcomer) -> bool:
        """Whether a rotated file has been overwritten with what is no text."""
        file, outline, _ = newcomer
        if file.is_matched and file.stamp[:2] not in self._ousted:
            return False
        start = outline.marks[0][1]
        return (
            b"\0" in start
            or start.decode(self._reading.encoding, "replace").count("\ufffd") > len(start) // 4
        )

    def _was_missed(self, file: Candidate) -> bool:
        """Whether it is one of the log's files, which was written and rotated unseen."""
        if not file.is_numbered:
            return False
        family = [it for it in self._families[file.family] if it.role == "read"]
        rotated = (it.stamp and self._files.get(it.stamp[:2]) for it in family if it.has_given)
        styles = {style_of(it.path) for it in rotated if it and it.is_numbered}
        if styles and style_of(file.path) not in styles:
            return False
        if rotation := self._logs.rotations.get(file.family):
            return self._has(file, rotation.start)
        return file.family not in self._watched

    def _tidy(self) -> None:
        """Forget what is of no more use, and put what has yet to be read in order."""
        logs, ranks = self._logs, {}
        patterns = {file.path: file.pattern or 0 for file in self._files.values()}
        for cursor in logs.cursors:
            if (
                not cursor.has_given
                and cursor.stamp
                and (file := self._files.get(cursor.stamp[:2]))
            ):
                ranks[cursor] = patterns.get(file.family, 0), file.family, file.age
        gone = [it for it in logs.cursors if it.stamp is None]
        useless = {it for it in gone if not (it.is_settled and it.seen.marks)}
        waiting = sorted((it for it in gone if it.is_done), key=lambda it: -it.touched)
        useless.update(waiting[_MOST_GONE + len(self._files) :])
        kept = [it for it in logs.cursors if it not in useless and it not in ranks]
        logs.cursors = kept + sorted(ranks, key=ranks.__getitem__)
        logs.unreadable = {it: stamp for it, stamp in logs.unreadable.items() if it in self._files}
        logs.undecided = self._undecided


def _place(cursor: Cursor, file: Candidate, has_grown: bool = False) -> None:
    if file.path != cursor.path or cursor.is_gone:
        cursor.path, cursor.is_gone = file.path, False
        cursor.touch()
    is_named = file.is_matched or file.named_after
    # What was copied or moved to a fixed name, from a log that goes on, does not make that a log.
    is_put_aside = not (file.named_after or has_grown) and os.path.lexists(cursor.log)
    if is_named and not is_put_aside and file.family not in (cursor.log, cursor.family):
        cursor.log, cursor.family = file.log, file.family


def _merit(cursor: Cursor, spares: set[str], heir: _Newcomer) -> tuple[int, bool, int, int]:
    """A copy that has just come shows that the log rotated, and an earlier one does not."""
    file, size = heir.file, heir.outline.size
    place = 1 if file.path == cursor.log else 0 if file.path in spares else 2
    return min(size, cursor.seen.size), file.family in (cursor.log, cursor.family), place, size


def _is_same(former: Cursor, file: Candidate, outline: Outline) -> bool:
    """Rather than a file that was given its inode."""
    if file.path == former.path or (former.path == file.family and former.seen.marks):
        return not former.seen.marks or outline.starts_like(former.seen)
    is_placed = file.family == former.family and style_of(file.path) == style_of(former.path)
    return outline == former.seen and (is_placed or not outline.marks)


def _precedence(newcomer: _Newcomer) -> tuple[bool, int, bool]:
    file, outline, _ = newcomer
    return bool(file.named_after), -outline.size, bool(compression_of(file.path))


def _is_recent(file: Candidate) -> bool:
    return abs(time.time() - file.status.st_ctime) < GRACE
