"""What one job finds of the older formats in its folder. All of it blocks."""

from collections.abc import Callable, Mapping
from typing import Any

from amr._checkpoint import editions
from amr._checkpoint.archive import Archive
from amr._checkpoint.editions import VOLATILE, Edition, Subject, changes_in, hidden
from amr._checkpoint.fingerprint.digests import IGNORED, SECRET
from amr._checkpoint.index import Database, Index
from amr._checkpoint.migration.calls import FormerCalls
from amr._checkpoint.migration.format1.entries import Format1
from amr._checkpoint.migration.format2 import Reach2, subjects_as_released
from amr._checkpoint.migration.splits import FormerSplits
from amr._checkpoint.migration.states import adopt_state
from amr._checkpoint.work import Work
from amr._model.checkpoint import Checkpoint
from amr._operators.program import Step

_EDITIONS = "SELECT * FROM editions_2 WHERE role = ? ORDER BY rowid"


class Migration:
    def __init__(self, index: Index, archive: Archive, checkpoint: Checkpoint) -> None:
        self._index, self._archive, self._checkpoint = index, archive, checkpoint
        self._has_second = bool(index.read("SELECT 1 FROM sqlite_master WHERE name = 'calls_2'"))
        self._first = Format1(index, archive, checkpoint.version)
        self.done: set[str] = set()  # the files that can go once no other job is running

    def adopt(self, edition: Edition) -> list[list[str]]:
        """An edition of format 2 that is the same by its own rules gets today's digests."""
        if not self._has_second or not self._index.read(_EDITIONS, edition.subject.role):
            return []
        subjects = subjects_as_released(edition.subject)
        return [near for subject in subjects for near in self._adopt(edition, subject)]

    def _adopt(self, edition: Edition, subject: Subject) -> list[list[str]]:
        now, role = edition.start.digests, subject.role
        then = subject.fingerprint(self._checkpoint, rules=Reach2).digests
        then = {name: digest for name, digest in then.items() if now.get(name) != SECRET}
        keys = {name: hidden(name) for name in then}

        def move(database: Database) -> list[list[str]]:
            near = []
            for name, _, title, data in database.execute(_EDITIONS, (role,)).fetchall():
                if (stored := editions.unpack(data)) is None:
                    continue
                if changes := [it for it in changes_in(then, keys, stored) if then[it] != IGNORED]:
                    near += [changes] if title == edition.title else []
                    continue
                for key, digest in zip(map(hidden, now), now.values(), strict=True):
                    if key not in stored or (stored[key] != VOLATILE and digest != IGNORED):
                        stored[key] = digest
                row = name, role, title, editions.pack(stored)
                database.execute("INSERT INTO editions VALUES (?, ?, ?, ?)", row)
                database.execute("DELETE FROM editions_2 WHERE edition = ?", (name,))
            return near

        return self._index.write(move)

    def calls(self, work: Work, function: object, keyed: bool) -> FormerCalls | None:
        in_index = self._has_second and bool(self._index.read("SELECT 1 FROM calls_2 LIMIT 1"))
        first = self._first.calls(work, function, keyed)
        return FormerCalls(work, in_index, first, self.done) if in_index or first else None

    def splits(self, work: Work, step: Step) -> FormerSplits | None:
        first = self._first.splits(work.edition, step)
        return FormerSplits(work, step, first, self.done) if self._has_second or first else None

    def state(
        self, work: Work, step: Step, roots: Mapping[str, Any], save: Callable[[Any], bool]
    ) -> Any:
        if not self._has_second:
            return None
        return adopt_state(work, step, roots, self._checkpoint.ignore, save)
