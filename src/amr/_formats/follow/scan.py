"""Matching files with cursors, as logs are renamed, copied, compressed, truncated and replaced.

A log is known by its content. The inventory gives the files that no cursor has, and then:

1. A cursor that has lost its file goes on in another that has the content, which is its heir.
2. Any other file is read from its start, unless all that it has is the start of known content.
   Then it is a copy, and is kept as a spare for step 1. If it goes on growing, or parts from its
   original, it was a log with equal lines, and counts in full.

Content cannot tell of a file that was written and rotated between two scans. Unless it matches a
pattern, it is read only if it turns up as the log rotates, with the log's name and a number.
"""

import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

from amr._formats.follow.content import MARK, Moved
from amr._formats.follow.cursor import GRACE, Cursor, Role, is_recent
from amr._formats.follow.inventory import Inventory, Newcomer
from amr._formats.follow.logs import Logs
from amr._formats.follow.names import Candidate, style_of
from amr._storage.opening import compression_of

_MOST_GONE = 1000  # cursors that wait for their content to come back, beyond one for each file


def scan(logs: Logs, encoding: str) -> None:
    began, inventory = time.time_ns() - 10**7, Inventory(logs)  # the clock of files lags a little
    while True:
        with suppress(Moved):
            _Scan(logs, inventory, encoding).run()
            break
    if logs.since is None:
        logs.since = began


class _Scan:
    def __init__(self, logs: Logs, inventory: Inventory, encoding: str) -> None:
        self._logs, self._inventory, self._encoding = logs, inventory, encoding

    def run(self) -> None:
        logs = self._logs
        logs.needs_scan = False
        self._watched = {cursor.log for cursor in logs.cursors if cursor.is_live}
        recent = time.monotonic() - GRACE
        logs.rotations = {log: it for log, it in logs.rotations.items() if it.time > recent}
        self._inventory.take()
        self._newcomers = self._inventory.newcomers
        # The paths that are logs in their own right.
        self._known = {*logs.patterns} - {it.path for it in logs.cursors if it.path != it.log}
        self._known |= {it.log for it in logs.cursors if it.role == "read"}
        self._known |= {it.family for it in logs.cursors if it.path not in ("", it.family)}
        self._families: dict[str, list[Cursor]] = defaultdict(list)
        for cursor in logs.cursors:
            for name in cursor.names:
                self._families[name].append(cursor)
        self._pass_on()
        self._demote()
        self._take_on()
        self._tidy()

    def _agrees(self, newcomer: Newcomer, cursor: Cursor) -> bool:
        """Whether it has the cursor's content, as far as the shorter of them goes."""
        file, outline, _ = newcomer
        return outline == cursor.seen or self._logs.has(file, cursor.seen, outline.size)

    def _pass_on(self) -> None:
        """Step 1. The longest content chooses first, since a short one may be a banner."""
        cursors = self._logs.cursors
        lacking = [it for it in cursors if it.is_settled and (it.is_gone or it.end < it.seen.size)]
        spares = {it.path for it in cursors if it.role == "spare" and it.seen.marks}
        # A file that is named as one log's is no heir to another, however alike they are.
        near: dict[str, list[Newcomer]] = defaultdict(list)
        for identity, it in self._newcomers.items():
            if it.outline.marks:
                near[it.file.family if it.file.family in self._known else ""].append(it)
            if (ousted := self._inventory.ousted.get(identity)) and ousted.family != it.file.family:
                near[ousted.family].append(it)
        for cursor in sorted(lacking, key=lambda it: (-it.seen.size, it.is_done, it.role == "old")):
            candidates = (
                it
                for name in (*cursor.names, "")
                for it in near[name]
                if not cursor.is_done or it.is_fresh or it.outline == cursor.seen
            )
            if heirs := [it for it in candidates if self._is_heir(it, cursor)]:
                file, outline, former = max(heirs, key=partial(_merit, cursor, spares))
                del self._newcomers[file.stamp.identity]
                if former:
                    cursors.remove(former)
                self._logs.close(cursor)
                cursor.note(file.stamp, outline)
                cursor.is_gone = True
                cursor.move_to(file)
                self._families[cursor.family].append(cursor)

    def _is_heir(self, newcomer: Newcomer, cursor: Cursor) -> bool:
        file, outline, _ = newcomer
        if not outline.starts_like(cursor.seen) or file.stamp.identity not in self._newcomers:
            return False
        if cursor.role == "old":
            return outline == cursor.seen and file.path != cursor.log
        if file.path == cursor.path:
            is_fit = outline.size >= cursor.seen.size
        elif file.named_after in cursor.names:  # it may lack the last lines
            is_fit = outline.size > max(cursor.end, cursor.seen.marks[0][0])
        else:
            is_doubtful = file.path == cursor.log or (cursor.is_slight and cursor.is_done)
            is_fit = outline.size >= cursor.seen.size and not is_doubtful
        if is_fit and outline.size > cursor.seen.size and file.path != cursor.log:
            others = (it for it in self._families[cursor.family] if it.end)
            if any(it.is_settled and self._is_copy(newcomer, it) for it in others):
                return False  # all that they share is a banner
        return is_fit and self._agrees(newcomer, cursor)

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
        """Step 2. An original comes before its copies."""
        logs = self._logs
        self._settled = [cursor for cursor in logs.cursors if cursor.is_settled]
        undecided = set()
        for newcomer in sorted(self._newcomers.values(), key=_precedence):
            file, outline, former = newcomer
            if former and not newcomer.is_fresh:
                former.stamp = file.stamp
                former.move_to(file)
                continue
            if (role := self._role(newcomer)) is None:
                undecided.add(file.log)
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
        logs.undecided = undecided

    def _kin(self, file: Candidate) -> list[Cursor]:
        """Those that it could be a copy of."""
        family = [cursor for cursor in self._families[file.family] if cursor.is_settled]
        return family if file.family in self._known else family + self._settled

    def _role(self, newcomer: Newcomer) -> Role | None:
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
        was_packed = is_archive and is_old and file.named_after in self._known
        if was_packed or self._is_shredded(newcomer):
            return "old"
        if file.is_matched:
            live = (it for it in kin if it.is_live and it.has_given)
            may_be_on_its_way = file.has_ending and is_recent(file)
            if may_be_on_its_way and any(self._logs.has(file, it.seen) for it in live):
                return None
            return "read"
        if former and former.role == "read":  # it was rotated while empty, and then written to
            return "read"
        is_stranger = former and former.seen.marks and not (former.is_live or former.is_level)
        return "read" if not (is_old or is_stranger) and self._was_missed(file) else "spare"

    def _is_rewritten(self, newcomer: Newcomer, cursor: Cursor) -> bool:
        """Whether the log may be getting its own lines again, as from `cp` or `scp`."""
        file, outline, _ = newcomer
        may_go_on = not cursor.is_at_rest or (outline.size >= MARK and is_recent(file))
        is_vacant = cursor.is_gone and cursor.path == file.path
        return is_vacant and may_go_on and self._agrees(newcomer, cursor)

    def _is_copy(self, newcomer: Newcomer, cursor: Cursor) -> bool:
        file, outline, _ = newcomer
        is_forgotten = cursor.is_gone and cursor.is_done and cursor.is_slight
        if not outline.starts_like(cursor.seen) or (is_forgotten and not file.named_after):
            return False
        if outline == cursor.seen:
            return True
        original = self._inventory.file_of(cursor)
        if original and cursor.end == cursor.seen.size:
            if self._logs.has(original, outline):
                return True
            if not self._logs.has(original, cursor.seen):
                self._logs.lose(cursor)
                raise Moved
            return False
        # Only the marks are left to go by, and the first of two may be a banner.
        is_plausible = file.named_after or not MARK < outline.size <= cursor.seen.marks[-1][0]
        is_part = is_plausible and cursor.seen.marks[0][0] < outline.size <= cursor.seen.size
        return bool(is_part) and self._agrees(newcomer, cursor)

    def _is_shredded(self, newcomer: Newcomer) -> bool:
        """Whether a rotated file has been overwritten with what is no text."""
        file, outline, _ = newcomer
        if file.is_matched and file.stamp.identity not in self._inventory.ousted:
            return False
        start = outline.marks[0][1]
        undecodable = start.decode(self._encoding, "replace").count("\ufffd")
        return b"\0" in start or undecodable > len(start) // 4

    def _was_missed(self, file: Candidate) -> bool:
        """Whether it is one of the log's files, which was written and rotated unseen."""
        if not file.is_numbered:
            return False
        family = [it for it in self._families[file.family] if it.role == "read"]
        rotated = (self._inventory.file_of(it) for it in family if it.has_given)
        styles = {style_of(it.path) for it in rotated if it and it.is_numbered}
        if styles and style_of(file.path) not in styles:
            return False
        if rotation := self._logs.rotations.get(file.family):
            return self._logs.has(file, rotation.start)
        return file.family not in self._watched

    def _tidy(self) -> None:
        """Forget what is of no more use, and put what has yet to be read in order."""
        logs, files, ranks = self._logs, self._inventory.files, {}
        patterns = {file.path: file.pattern or 0 for file in files.values()}
        for cursor in logs.cursors:
            if not cursor.has_given and (file := self._inventory.file_of(cursor)):
                ranks[cursor] = patterns.get(file.family, 0), file.family, file.age
        gone = [it for it in logs.cursors if it.stamp is None]
        useless = {it for it in gone if not (it.is_settled and it.seen.marks)}
        waiting = sorted((it for it in gone if it.is_done), key=lambda it: -it.touched)
        useless.update(waiting[_MOST_GONE + len(files) :])
        kept = [it for it in logs.cursors if it not in useless and it not in ranks]
        logs.cursors = kept + sorted(ranks, key=ranks.__getitem__)
        logs.unreadable = {it: stamp for it, stamp in logs.unreadable.items() if it in files}


def _merit(cursor: Cursor, spares: set[str], heir: Newcomer) -> tuple[int, bool, int, int]:
    """A copy that has just come shows that the log rotated, and an earlier one does not."""
    file, size = heir.file, heir.outline.size
    rank = 1 if file.path == cursor.log else 0 if file.path in spares else 2
    return min(size, cursor.seen.size), file.family in cursor.names, rank, size


def _precedence(newcomer: Newcomer) -> tuple[bool, int, bool]:
    file, outline, _ = newcomer
    return bool(file.named_after), -outline.size, bool(compression_of(file.path))
