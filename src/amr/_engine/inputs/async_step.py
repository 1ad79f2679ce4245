"""An async `derive` or `where`, as a feed over another feed.

A reader takes records ahead, and keeps them in order, as *pages*. Arguments are known by a digest.
Those that are new to the run are looked up in the checkpoint, and those that it lacks go to
`StepCalls`. Every answer goes into a `Memo`, which is why equal arguments are paid for once. `take`
gives the records at the front, as far as their answers are there.

Where new arguments are rare, a batch fills only after many records. So while the front waits for
the batch that is being filled, reading goes on without limit, and pages wait in the memo too.

If a `head` follows, no more records are held than `take` was last asked for.
"""

import asyncio
import hashlib
import math
import os
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from amr._base.counters import add_counts
from amr._base.errors import Error, caused_by
from amr._base.gauge import new_gauge
from amr._base.waits import Changes, in_thread, task_group
from amr._engine.inputs.feeds import LINGER
from amr._executors.loop.caller import Caller
from amr._executors.loop.in_flight import WINDOW
from amr._executors.loop.memo import Memo
from amr._executors.loop.step_calls import StepCall, StepCalls
from amr._formats.records import Block, Chunk
from amr._kernel import kernel
from amr._model.steps import Derive, Where
from amr._operators.errors import portable
from amr._operators.guard import Guard
from amr._operators.steps import RowSteps, step_error
from amr._operators.tally import Tally
from amr._operators.task import Feed
from amr._runs.runs import Space

_MOST_AT_ONCE = 1024  # records
_MOST_IN_MEMORY = 4096  # records
# Seconds for which a part-filled batch waits for the input: in one wait, and in all.
_PATIENCE = {"finite": (2, math.inf), "endless": (0.1, 1)}
_RESULT, _FAILURE = b"r", b"f"

_Digests = list[bytes | None]  # of each record's arguments, unless one is missing


@dataclass(slots=True, eq=False)
class _Page:
    length: int
    content: tuple[Chunk, _Digests] | bytes  # or its name in the memo
    waits: deque[tuple[bytes, int]] = field(default_factory=deque)  # and their first records
    failed: set[int] = field(default_factory=set)  # records whose errors have been reported
    given: int = 0


class AsyncStepFeed:
    def __init__(
        self,
        feed: Feed,
        step: Where | Derive,
        caller: Caller,
        space: Space,
        count: Callable[[Tally], None],
        *,
        before_head: bool,
        finite: bool,
    ) -> None:
        """`feed` gives parsed records."""
        self._feed, self._step, self._caller, self._count = feed, step, caller, count
        self._policy, self._codec = caller.policy, caller.policy.codec
        self._rows = RowSteps([step], Guard(self._policy.step, self._codec, new_gauge(), {}))
        self._before_head, self._patience = before_head, _PATIENCE[("endless", "finite")[finite]]
        self._memo = Memo(space)
        self._pages: deque[_Page] = deque()
        self._open: set[bytes] = set()  # requests with no answer yet
        self._held = self._asked = self._quick = 0
        self._reading = False  # a feed that has ended may go on, if it is followed
        self._at_end = False
        self._changes = Changes()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Feed]:
        try:
            async with task_group() as self._group:
                self._calls = StepCalls(
                    self._step, self._caller, self._group, self._answered, self._fail, self._changes
                )
                reader = self._group.create_task(self._read())
                try:
                    yield self
                finally:
                    self._caller.stopping = True
                    reader.cancel()
        finally:
            await in_thread(self._memo.close)

    async def take(self, count: int) -> list[Chunk | Block]:
        self._asked, self._reading, until = count, True, self._changes.until
        while True:
            self._changes.tell()
            await until(lambda: self._ready() or (self._at_end and not self._pages))
            if not self._pages:
                self._reading = self._at_end = False
                self._report([])
                return []
            # So that tasks are not of one record each.
            await until(lambda: self._ready() >= count or not self._calls.running, LINGER)
            parts, room = [], min(count, self._ready(), _MOST_AT_ONCE)
            for page in self._pages:
                if (size := min(room, page.length - page.given)) == 0:
                    break
                parts.append((page, range(page.given, page.given + size)))
                room -= size
            errors: list[Error] = []
            chunks = await in_thread(self._finish, parts, errors)
            for page, indexes in parts:
                if (given := indexes.stop) == page.length:
                    self._pages.popleft()
                page.given, self._held = given, self._held - len(indexes)
            kept = sum(map(len, chunks))
            self._asked -= kept
            self._policy.tally.records += sum(len(indexes) for _, indexes in parts) - kept
            self._report(errors)
            if kept:
                self._changes.tell()
                return chunks

    def _ready(self) -> int:
        """How many records at the front have their answers, counting no further than a take."""
        ready = 0
        for page in self._pages:
            while page.waits and page.waits[0][0] not in self._open:
                page.waits.popleft()
            ready += (page.waits[0][1] if page.waits else page.length) - page.given
            if page.waits or ready >= _MOST_AT_ONCE:
                break
        return ready

    def _report(self, errors: list[Error]) -> None:
        for error in errors:
            self._policy.tolerate(error)
        self._count(self._policy.take_tally())

    async def _read(self) -> None:
        while True:
            await self._changes.until(self._wanted)
            if chunks := await self._take_ahead(self._wanted()):
                await self._admit(chunks)
            else:
                self._at_end = True
            if self._at_end or (self._before_head and self._held >= self._asked):
                self._calls.send()
            self._changes.tell()

    def _wanted(self) -> int:
        """How many records to read now."""
        calls, width = self._calls, self._caller.throttle.width
        if self._at_end or not self._reading or calls.running >= 2 * width:
            return 0
        size = max(width, min(max(width * calls.largest, 2 * self._quick), _MOST_AT_ONCE))
        ready = self._ready()
        fills = not ready and self._pages and self._pages[0].waits[0][0] in calls.unsent
        if not fills and self._held >= size * (3 if ready else WINDOW):
            return 0
        if not self._before_head:
            return size
        if self._held >= self._asked:
            calls.send()
        return max(self._asked - self._held, 0)

    async def _take_ahead(self, count: int) -> list[Chunk | Block]:
        calls, (once, in_all) = self._calls, self._patience
        if not calls.unsent:
            return await self._feed.take(count)
        clock = asyncio.get_running_loop().time
        began, taking = clock(), self._group.create_task(self._feed.take(count))
        await asyncio.wait([taking], timeout=min(once, in_all - calls.waited))
        calls.waited += clock() - began
        if not taking.done() or calls.waited >= in_all:
            calls.send()
        return await taking

    async def _admit(self, chunks: list[Any]) -> None:
        new: dict[bytes, StepCall] = {}
        pages = await in_thread(lambda: [self._page(chunk, new) for chunk in chunks])
        requests = list(new.values())
        found = await self._caller.load([partial(_given, it.arguments) for it in requests])
        saved = {}
        for request, (name, answer) in zip(requests, found, strict=True):
            request.name = name
            if answer is not None:
                saved[request.digest], counters = answer
                add_counts(self._policy.tally.counters, counters)
                del new[request.digest]
        known, unfit = await in_thread(self._prepare, pages, saved, new)
        self._rows.report(self._policy.tally)
        self._policy.tally.reused += known - len(new)
        self._quick = (length := sum(page.length for page in pages)) - len(new)
        self._open.update(new)
        self._pages += pages
        self._held += length
        for request in new.values():
            if request.digest in unfit:
                await self._fail([request], unfit[request.digest])
            else:
                self._calls.add(request)

    def _answered(self, request: StepCall, result: Any) -> None:
        self._memo.put(request.digest, _RESULT + self._codec.dumps(result))
        self._open.remove(request.digest)

    async def _fail(self, requests: list[StepCall], cause: BaseException) -> None:
        """A request's first record is reported now, and any equal ones in hand in their turn."""

        def explain() -> list[Error]:
            data = self._codec.dumps(portable(caused_by(Error(""), cause), self._codec).cause)
            errors = []
            for request in requests:
                page, index = request.origin
                page.failed.add(index)
                self._memo.put(request.digest, _FAILURE + data)
                errors.append(self._error(self._content(page)[0], index, cause))
            return errors

        self._report(await in_thread(explain))
        self._open.difference_update(request.digest for request in requests)
        self._changes.tell()

    # The methods from here on block.

    def _page(self, chunk: Chunk, new: dict[bytes, StepCall]) -> _Page:
        digests: _Digests = []
        page = _Page(len(chunk), (chunk, digests))
        for index, record in enumerate(chunk.records):
            if (arguments := self._rows.arguments(record)) is None:
                digests.append(None)
                continue
            try:
                digest = hashlib.sha256(kernel.encode_value(arguments, self._codec)).digest()[:16]
            except Exception:  # what cannot be pickled is equal to nothing
                digest = os.urandom(16)
            digests.append(digest)
            # An answer is in the memo before its request is closed, so it is looked for second.
            if digest in new or digest in self._open:
                continue
            if not (self._memo.get(digest) or b"").startswith(_RESULT):
                new[digest] = StepCall(digest, arguments, (page, index))
        return page

    def _prepare(
        self, pages: list[_Page], saved: dict[bytes, Any], new: dict[bytes, StepCall]
    ) -> tuple[int, dict[bytes, Exception]]:
        """Returns how many records have arguments, and the requests that no batch can take."""
        known, unfit = 0, {}
        for digest, result in saved.items():
            self._memo.put(digest, _RESULT + self._codec.dumps(result))
        for page in pages:
            _, digests = content = self._content(page)
            firsts: dict[bytes, int] = {}
            for index, it in enumerate(digests):
                known += it is not None
                if it and (it in new or it in self._open):
                    firsts.setdefault(it, index)
            page.waits += firsts.items()
            if self._held > _MOST_IN_MEMORY:
                with suppress(Exception):  # what cannot be pickled stays
                    self._memo.put(name := os.urandom(17), self._codec.dumps(content))
                    page.content = name
        for request in new.values():
            try:
                self._calls.measure(request)
            except Exception as error:
                unfit[request.digest] = error
        return known, unfit

    def _content(self, page: _Page) -> tuple[Chunk, _Digests]:
        name = page.content
        data = self._memo.get(name) if isinstance(name, bytes) else None
        content: Any = self._codec.loads(data) if data else page.content  # which may just be back
        return content[0], content[1]

    def _finish(self, parts: list[tuple[_Page, range]], errors: list[Error]) -> list[Chunk | Block]:
        chunks: list[Chunk | Block] = []
        for page, indexes in parts:
            name, page.content = page.content, self._content(page)
            (chunk, digests), records, kept = page.content, list[Any](), list[int]()
            if isinstance(name, bytes):
                self._memo.remove(name)
            for index in indexes:
                if index in page.failed:
                    continue
                result = None
                if (digest := digests[index]) and (data := self._memo.get(digest)):
                    if data.startswith(_FAILURE):
                        errors.append(self._error(chunk, index, self._codec.loads(data[1:])))
                        continue
                    result = self._codec.loads(data[1:])
                for record in self._rows.with_result(chunk.records[index], result):
                    records.append(record)
                    kept.append(index)
            if records:
                chunks.append(chunk.made_into(records, kept))
        return chunks

    def _error(self, chunk: Chunk, index: int, cause: BaseException) -> Error:
        record = chunk.records[index]
        error = step_error(
            self._step, self._rows.arguments(record) or [], cause, chunk.place(index)
        )
        error.record = record
        return error


def _given(arguments: list[Any]) -> tuple[Any, list[list[Any]]]:
    return arguments[0] if arguments else None, [arguments[1:]]
