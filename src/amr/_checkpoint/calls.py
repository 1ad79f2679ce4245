"""The answers of one async function's calls, in the index."""

import asyncio
import zlib
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import PurePath
from typing import Any

from amr._base.waits import in_thread, to_the_end
from amr._checkpoint.index import Database, marks
from amr._checkpoint.inputs import DIGEST_SIZE, Inputs
from amr._checkpoint.migration.calls import FormerCalls
from amr._checkpoint.work import Work
from amr._executors.loop.caller import Answer, Given
from amr._operators.reads import Read, Reads, names_among

Save = tuple[bytes, Answer, Reads]  # a call's name, its answer, and what it read

_PER_QUERY = 300
_MAY_BE_PATHS = str, PurePath


@dataclass
class _Commit:
    """Saves that share one commit."""

    saves: list[Save] = field(default_factory=list)
    done: "asyncio.Task[list[Exception | None]] | None" = None


class CallCache:
    """A call's name is a digest of its input, and how many of this run's calls had that before.

    So equal records each keep an answer of their own, as when a model is sampled. Where a
    function is known by its arguments, they are `shared`, and the count stays at one.
    """

    def __init__(self, work: Work, former: FormerCalls | None, shared: bool = False) -> None:
        self._work, self._former, self._shared = work, former, shared
        self._index, self._edition = work.index, work.edition
        self._inputs = Inputs(work.editions, work.edition, work.pickles.codec)
        self._group, self._turn = _Commit(), asyncio.Lock()
        self._was_asked = False
        self._paths: dict[bytes, tuple[Read, Any]] = {}  # of the calls to come that are given one

    def load(self, calls: Sequence[Given]) -> list[tuple[bytes, Answer | None]]:
        """Each call's name, and its answer if that is saved. This blocks."""
        loaded: list[tuple[bytes, Answer | None]] = []
        for at in range(0, len(calls), _PER_QUERY):
            some, self._was_asked = calls[at : at + _PER_QUERY], True
            inputs = [given() for given in some]
            names = self._names([self._inputs.digest(*it) for it in inputs])
            found = self._find(names)
            if self._former is not None:
                missing = {
                    it: given for it, given in zip(names, some, strict=True) if it not in found
                }
                found |= self._former.adopt(missing, self._commit)
            for name, (first, _) in zip(names, inputs, strict=True):
                if (answer := found.get(name)) is None and isinstance(first, _MAY_BE_PATHS):
                    self._paths.update((name, path) for path in names_among([first]))
                loaded.append((name, answer))
        return loaded

    def _names(self, inputs: list[bytes]) -> list[bytes]:
        """The counts are in a temporary table, since there may be no end to the calls."""

        def count(database: Database) -> list[bytes]:
            edition, names = self._edition.name, []
            query = f"SELECT input, n FROM asked WHERE edition = ? AND input IN ({marks(inputs)})"
            counts = dict(database.execute(query, (edition, *inputs)))
            for digest in inputs:
                counts[digest] = 1 if self._shared else counts.get(digest, 0) + 1
                names.append(digest + b"%010d" % counts[digest])
            rows = [(digest, edition, n) for digest, n in counts.items()]
            change = f"INSERT OR REPLACE INTO asked VALUES {marks(rows, '(?, ?, ?)')}"
            database.execute(change, list(chain.from_iterable(rows)))
            return names

        return self._index.use(count)

    def _find(self, names: list[bytes]) -> dict[bytes, Answer]:
        """Of two answers that are both good, the one that was saved first."""
        work, found, outdated = self._work, {}, {}
        changes = cache(work.reads.changes)
        query = "SELECT rowid, name, edition, reads, checksum, answer FROM calls WHERE name IN"
        rows = self._index.read(f"{query} ({marks(names)})", *names)
        for _, name, edition, reads, checksum, data in sorted(rows):
            if edition not in self._edition.names or name in found:
                continue
            if reads and changes(reads):
                outdated[name] = changes(reads)
            elif (answer := work.answer_in(name, checksum, data)) is not None:
                found[name] = answer
        for name in outdated.keys() - found.keys():
            work.reads.report(outdated[name])
        return found

    async def save(self, saves: list[Save]) -> None:
        """Returns once they are committed, with all that came while the last commit was under way.

        If cancelled, it still waits for that: the answer has been paid for.
        """
        group, at = self._group, len(self._group.saves)
        group.saves += saves
        if group.done is None:
            group.done = asyncio.create_task(self._flush(group))
        for problem in (await to_the_end(group.done))[at : at + len(saves)]:
            if problem is not None:
                raise problem

    async def _flush(self, group: _Commit) -> list[Exception | None]:
        async with self._turn:
            self._group = _Commit()
            return await in_thread(self._commit, group.saves)

    def _commit(self, saves: list[Save]) -> list[Exception | None]:
        """An answer that cannot be pickled does not take the others with it."""
        work, rows = self._work, []
        problems: list[Exception | None] = []
        for name, answer, reads in saves:
            if name in self._paths:
                reads = copy(reads)  # which the other results of its batch share
                reads.found = reads.found | dict([self._paths.pop(name)])
            try:
                if (data := work.pickles.pack(answer)) is not None:
                    key = name, self._edition.name, work.reads.save(reads)
                    rows.append((*key, work.job, zlib.crc32(name + data), data))
                problems.append(None)
            except Exception as error:
                problems.append(error)
        change = "INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?, ?, ?)"
        self._index.write(lambda database: database.executemany(change, rows))
        work.editions.review_if_due()
        return problems

    def prune(self) -> None:
        """Delete the calls that this job saved and this run had no use for, if it asked for any."""
        if not self._was_asked:
            return
        work, editions = self._work, self._edition.names
        lists = self._index.read("SELECT DISTINCT reads FROM calls WHERE job = ?", work.job)
        current = {name for (name,) in lists if not work.reads.changes(name)}

        def delete(database: Database) -> None:
            database.create_function("is_good", 2, lambda it, of: it in editions and of in current)
            database.execute(
                "DELETE FROM calls WHERE job = :job AND NOT (is_good(edition, reads) AND EXISTS ("
                "SELECT 1 FROM asked WHERE input = substr(name, 1, :size) "
                "AND n >= CAST(substr(name, :size + 1) AS INTEGER)))",
                {"size": DIGEST_SIZE, "job": work.job},
            )

        self._index.write(delete)
