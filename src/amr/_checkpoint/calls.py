"""The answers of one async function's calls, in the index."""

import asyncio
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from amr._checkpoint.editions import Edition, Editions
from amr._checkpoint.format1.entries import FormerCalls
from amr._checkpoint.index import Database, Index, marks
from amr._checkpoint.inputs import DIGEST_SIZE, Inputs
from amr._checkpoint.pickles import Pickles
from amr._executors.loop.caller import Answer, Given
from amr._waiting import in_thread, to_the_end

_PER_QUERY = 300


@dataclass
class _Group:
    """Saves that share one commit."""

    saves: list[tuple[bytes, Answer]] = field(default_factory=list)
    done: "asyncio.Task[list[Exception | None]] | None" = None


class Calls:
    """A call's name is a digest of its input, and how many of this run's calls had that before.

    So equal records each keep an answer of their own, as when a model is sampled.
    """

    def __init__(
        self,
        index: Index,
        editions: Editions,
        edition: Edition,
        pickles: Pickles,
        former: FormerCalls | None,
    ) -> None:
        self._index, self._editions, self._edition = index, editions, edition
        self._pickles, self._former = pickles, former
        self._inputs = Inputs(editions, edition, pickles.codec)
        self._group, self._turn = _Group(), asyncio.Lock()

    def load(self, calls: Sequence[Given]) -> list[tuple[bytes, Answer | None]]:
        """Each call's name, and its answer if that is saved. This blocks."""
        loaded: list[tuple[bytes, Answer | None]] = []
        for at in range(0, len(calls), _PER_QUERY):
            some = calls[at : at + _PER_QUERY]
            names = self._names([self._inputs.digest(*given()) for given in some])
            found = self._find(names)
            for given, name in zip(some, names, strict=True):
                answer = self._pickles.unpack(found[name]) if name in found else None
                loaded.append((name, answer or self._adopt(given, name)))
        return loaded

    def _names(self, inputs: list[bytes]) -> list[bytes]:
        """The counts are in a temporary table, since there may be no end to the calls."""

        def count(database: Database) -> list[bytes]:
            edition, names = self._edition.name, []
            query = f"SELECT input, n FROM asked WHERE edition = ? AND input IN ({marks(inputs)})"
            counts = dict(database.execute(query, (edition, *inputs)))
            for digest in inputs:
                counts[digest] = counts.get(digest, 0) + 1
                names.append(digest + b"%010d" % counts[digest])
            rows = [(digest, edition, n) for digest, n in counts.items()]
            change = f"INSERT OR REPLACE INTO asked VALUES {marks(rows, '(?, ?, ?)')}"
            database.execute(change, list(chain.from_iterable(rows)))
            return names

        return self._index.use(count)

    def _find(self, names: list[bytes]) -> dict[bytes, bytes]:
        """Of two editions' answers, the one that was saved first."""
        query = f"SELECT -rowid, * FROM calls WHERE name IN ({marks(names)})"
        return {
            name: answer
            for _, name, edition, checksum, answer in sorted(self._index.read(query, *names))
            if edition in self._edition.names
            and type(answer) is bytes
            and zlib.crc32(name + answer) == checksum
        }

    def _adopt(self, given: Given, name: bytes) -> Answer | None:
        if self._former is None:
            return None
        return self._former.adopt(*given(), lambda answer: self._commit([(name, answer)]) == [None])

    async def save(self, name: bytes, answer: Answer) -> None:
        """Returns once it is committed, with all that came while the last commit was under way.

        If cancelled, it still waits for that: the answer has been paid for.
        """
        group, at = self._group, len(self._group.saves)
        group.saves.append((name, answer))
        if group.done is None:
            group.done = asyncio.create_task(self._flush(group))
        if (problem := (await to_the_end(group.done))[at]) is not None:
            raise problem

    async def _flush(self, group: _Group) -> list[Exception | None]:
        async with self._turn:
            self._group = _Group()
            return await in_thread(self._commit, group.saves)

    def _commit(self, saves: list[tuple[bytes, Answer]]) -> list[Exception | None]:
        """An answer that cannot be pickled does not take the others with it."""
        rows = []
        problems: list[Exception | None] = []
        for name, answer in saves:
            try:
                if (data := self._pickles.pack(answer)) is not None:
                    rows.append((name, self._edition.name, zlib.crc32(name + data), data))
                problems.append(None)
            except Exception as error:
                problems.append(error)
        change = "INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?)"
        self._index.write(lambda database: database.executemany(change, rows))
        self._editions.review_if_due()
        return problems


def prune(database: Database, editions: set[str]) -> None:
    """Delete the calls that this run did not ask for, and all other editions."""
    database.create_function("is_good", 1, editions.__contains__)
    database.execute("DELETE FROM editions WHERE NOT is_good(edition)")
    database.execute(
        "DELETE FROM calls WHERE NOT is_good(edition) OR NOT EXISTS (SELECT 1 FROM asked "
        "WHERE input = substr(name, 1, :size) AND n >= CAST(substr(name, :size + 1) AS INTEGER))",
        {"size": DIGEST_SIZE},
    )
