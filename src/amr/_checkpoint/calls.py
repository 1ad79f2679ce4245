"""The answers of async calls, in the index."""

import asyncio
import hashlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr._checkpoint.archive import Archive
from amr._checkpoint.editions import Edition
from amr._checkpoint.format1.entries import FormerCalls
from amr._checkpoint.index import Database, Index
from amr._checkpoint.inputs import digest_of
from amr._checkpoint.pickles import Pickles
from amr._executors.loop.caller import Answer, Given
from amr._kernel.codec import Codec
from amr._waiting import in_thread, to_the_end

_PER_QUERY = 500


class Function(NamedTuple):
    edition: Edition
    keyed: bool  # whether its keys were checked
    pickles: Pickles
    former: FormerCalls | None


class Name(NamedTuple):
    function: Function
    digest: bytes


@dataclass
class _Group:
    """Saves that share one commit."""

    saves: list[tuple[Name, Answer]] = field(default_factory=list)
    done: "asyncio.Task[list[Exception | None]] | None" = None


class Calls:
    def __init__(self, index: Index, archive: Archive, codec: Codec, prune: bool) -> None:
        self._index, self._archive, self._codec = index, archive, codec
        # Equal records in one run are each given a call, however far apart they lie.
        ((self._last_row,),) = index.read("SELECT coalesce(max(rowid), 0) FROM calls")
        self._used: set[bytes] | None = set() if prune else None
        self._group, self._turn = _Group(), asyncio.Lock()

    def load(self, function: Function, calls: Sequence[Given]) -> list[tuple[Name, Answer | None]]:
        """This blocks."""
        prefix = f"{function.edition.name} {function.keyed}".encode()
        digests = [
            hashlib.sha256(prefix + digest_of(*given(), self._codec)).digest()[:20]
            for given in calls
        ]
        if self._used is not None:
            self._used.update(digests)
        found = self._find(digests)
        names = [Name(function, digest) for digest in digests]
        answers = [function.pickles.unpack(found[it]) if it in found else None for it in digests]
        if function.former is not None:
            missing = (at for at, answer in enumerate(answers) if answer is None)
            entries = {at: it for at in missing if (it := function.former.load(*calls[at]()))}
            problems = self._commit([(names[at], answer) for at, (_, answer) in entries.items()])
            for (at, (entry, answer)), problem in zip(entries.items(), problems, strict=True):
                answers[at] = answer
                if problem is None:
                    self._archive.adopted(entry)
        return list(zip(names, answers, strict=True))

    def _find(self, digests: list[bytes]) -> dict[bytes, bytes]:
        found = {}
        for at in range(0, len(digests) if self._last_row else 0, _PER_QUERY):
            some = digests[at : at + _PER_QUERY]
            query = (
                "SELECT name, checksum, result FROM calls "
                f"WHERE name IN ({','.join('?' * len(some))}) AND +rowid <= ?"
            )
            for name, checksum, result in self._index.read(query, *some, self._last_row):
                if type(result) is bytes and zlib.crc32(result, zlib.crc32(name)) == checksum:
                    found[name] = result
        return found

    async def save(self, name: Name, answer: Answer) -> None:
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
        def commit() -> list[Exception | None]:
            problems = self._commit(group.saves)
            for edition in {name.function.edition for name, _ in group.saves}:
                edition.review_if_due()
            return problems

        async with self._turn:
            self._group = _Group()
            return await in_thread(commit)

    def _commit(self, saves: list[tuple[Name, Answer]]) -> list[Exception | None]:
        """An answer that cannot be pickled does not take the others with it."""
        rows: list[tuple[Any, ...]] = []
        problems: list[Exception | None] = []
        for (function, digest), answer in saves:
            try:
                if (data := function.pickles.pack(answer)) is not None:
                    checksum = zlib.crc32(data, zlib.crc32(digest))
                    rows.append((digest, function.edition.name, checksum, data))
                problems.append(None)
            except Exception as error:
                problems.append(error)
        if rows:
            change = "INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?)"
            self._index.write(lambda database: database.executemany(change, rows))
        return problems

    def prune(self, database: Database) -> None:
        """Delete those that this run did not ask for."""
        assert self._used is not None
        is_used: Callable[[bytes], bool] = self._used.__contains__
        database.create_function("is_used", 1, is_used)
        database.execute("DELETE FROM calls WHERE NOT is_used(name)")
