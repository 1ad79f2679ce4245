"""Adopting the answers of one function's calls."""

from collections.abc import Callable, Mapping
from typing import Any

from amr._checkpoint.index import marks
from amr._checkpoint.inputs import DIGEST_SIZE, Inputs
from amr._checkpoint.migration.format1.entries import Calls1
from amr._checkpoint.migration.format2 import Reach2
from amr._checkpoint.migration.guesses import Guesses
from amr._checkpoint.work import Work
from amr._executors.loop.caller import Answer, Given


class FormerCalls:
    def __init__(self, work: Work, in_index: bool, first: Calls1 | None, done: set[str]) -> None:
        self._work, self._in_index, self._first, self._done = work, in_index, first, done
        self._inputs = Inputs(work.editions, work.edition, work.pickles.codec, Reach2)
        self._guesses = Guesses(work.edition.subject)

    def adopt(
        self, calls: Mapping[bytes, Given], commit: Callable[[list[Any]], list[Exception | None]]
    ) -> dict[bytes, Answer]:
        """The answers that there are for these names, once `commit` has saved them again."""
        found = self._of_format_2(calls) if self._in_index and calls else {}
        for name, given in calls.items() if self._first else ():
            if name not in found and self._first and (entry := self._first.find(*given())):
                found[name] = entry
        saves = [(name, it[0], self._guesses.reads(calls[name]()[0])) for name, it in found.items()]
        problems = commit(saves) if saves else []
        entries = [
            it[1] for it, problem in zip(found.values(), problems, strict=True) if not problem
        ]
        self._done.update(entry for entry in entries if isinstance(entry, str))
        if rows := [entry for entry in entries if isinstance(entry, int)]:
            self._work.index.read(f"DELETE FROM calls_2 WHERE rowid IN ({marks(rows)})", *rows)
        return {name: answer for name, (answer, _) in found.items()}

    def _of_format_2(self, calls: Mapping[bytes, Given]) -> dict[bytes, tuple[Answer, int | str]]:
        work = self._work
        names = {
            self._inputs.digest(*given()) + it[DIGEST_SIZE:]: it for it, given in calls.items()
        }
        found: dict[bytes, tuple[Answer, int | str]] = {}
        query = f"SELECT rowid, * FROM calls_2 WHERE name IN ({marks(names)})"
        for row, name, edition, checksum, data in sorted(work.index.read(query, *names)):
            wanted = edition in work.edition.names and names[name] not in found
            if wanted and (answer := work.answer_in(name, checksum, data)) is not None:
                found[names[name]] = answer, row
        return found
