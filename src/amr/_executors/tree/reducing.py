"""A `Tree` as the reducer: the calls of all levels, and of several keys, in one window."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from amr._base.counters import add_counts, current_counters
from amr._base.errors import Error, Place
from amr._base.gauge import BYTES, Gauge
from amr._base.waits import in_thread
from amr._executors.loop.caller import Call, Caller
from amr._executors.loop.in_flight import WINDOW, InFlight
from amr._executors.loop.results import Reduced
from amr._executors.tree.levels import TreeLevels
from amr._kernel import kernel
from amr._operators.policy import FAILED
from amr._operators.task import Combiners

_LITTLE = 8 * 1024  # bytes of one key's values


@dataclass(slots=True, kw_only=True)
class _GroupCall(Call):
    levels: TreeLevels
    number: int


class TreeReducer:
    """Earlier keys come first, and another is begun only when those have no call to make."""

    def __init__(
        self,
        trees: Iterator[tuple[TreeLevels, int]],
        caller: Caller,
        combiners: Combiners | None,
        in_order: bool,
        deliver: Callable[[list[Reduced]], Awaitable[None]],
        gauge: Gauge,
        progress: Gauge,
    ) -> None:
        """`trees` has each key's, with its partition. It reads under `gauge`."""
        self._trees, self._caller, self._combiners = trees, caller, combiners
        self._in_order, self._deliver = in_order, deliver
        self._gauge, self._progress = gauge, progress
        self._open: dict[TreeLevels, int] = {}  # not yet delivered
        self._unfinished: dict[TreeLevels, int] = {}  # not yet finished, and the progress last seen
        self._calls: list[_GroupCall] = []
        self._all_begun, self._unanswered = False, 0
        self._turn, self._moved = asyncio.Lock(), asyncio.Event()

    async def run(self) -> None:
        await InFlight[_GroupCall](self._caller, in_order=False).run(self._next_calls, self._commit)

    async def _next_calls(self, wanted: int) -> list[_GroupCall] | None:
        while self._open or not self._all_begun:
            self._moved.clear()
            await self._advance(partial(self._gather, wanted))
            if self._calls:
                calls, self._calls = self._calls, []
                return calls
            if self._open:
                await self._moved.wait()
        return None

    async def _commit(self, done: list[tuple[_GroupCall, Any]]) -> None:
        def put() -> None:
            self._unanswered -= len(done)
            for call, result in done:
                if not call.levels.error:
                    call.levels.put(call.number, result)

        await self._advance(put)
        self._moved.set()

    async def _advance(self, step: Callable[[], None]) -> None:
        """Take a step on a thread, and hand over the keys that it has ended."""
        policy = self._caller.policy

        def work() -> tuple[list[Reduced], list[Error]]:
            step()
            return self._harvest()

        async with self._turn:
            reduced, errors = await in_thread(work, gauge=self._gauge)
            for error in errors:
                policy.tolerate(error)
            if reduced or policy.tally.failures.count:
                await self._deliver(reduced)
                self._moved.set()

    def _gather(self, wanted: int) -> None:
        few = self._combiners.few if self._combiners else self._caller.throttle.width
        ahead = WINDOW * few

        def draw(levels: TreeLevels) -> bool:
            """Whether there is room for more. A batch is of many small keys, since calls hold
            their values, and those of one key are wasted if it fails."""
            batched = self._combiners and levels.size <= _LITTLE
            most = few if self._combiners and not batched else math.inf
            while len(self._calls) < wanted and self._unanswered < most:
                if not (group := levels.next_group(few if batched else ahead)):
                    return True
                self._calls.append(self._call(levels, *group))
                self._unanswered += 1
            return False

        if not all(map(draw, self._unfinished)):
            return
        while len(self._calls) < wanted and len(self._open) < ahead:
            if (entry := next(self._trees, None)) is None:
                self._all_begun = True
                return
            levels, partition = entry
            self._open[levels], self._unfinished[levels] = partition, 0
            if not draw(levels) or levels.error:  # which may be one too many
                return

    def _harvest(self) -> tuple[list[Reduced], list[Error]]:
        errors = []
        for levels, seen in list(self._unfinished.items()):
            self._unfinished[levels] = now = levels.progress
            self._progress[BYTES] += now - seen
            if error := levels.error:
                errors.append(error)
                levels.close()
                del self._open[levels]
            if error or levels.finished:
                del self._unfinished[levels]
        select = takewhile if self._in_order else filter
        ripe: list[TreeLevels] = list(select(lambda levels: levels.finished, self._open))
        return [
            Reduced(levels.key, self._open.pop(levels), levels.result) for levels in ripe
        ], errors

    def _call(self, levels: TreeLevels, number: int, values: list[Any]) -> _GroupCall:
        return _GroupCall(
            partial(self._attempt, levels, values),
            partial(Place, key=levels.key),
            lambda: (levels.key, [values]),
            failed=levels.fail,
            levels=levels,
            number=number,
        )

    async def _attempt(self, levels: TreeLevels, values: list[Any]) -> Any:
        if levels.error:  # so this call would be wasted
            return FAILED
        if self._combiners is None:
            combine, codec = self._caller.policy.step.reducer, self._caller.policy.codec
            assert combine is not None
            result = await combine(levels.key, kernel.copy_value(values, codec))
            return kernel.copy_value(result, codec)
        if isinstance(combined := await self._combiners.combine(levels.key, values), Error):
            levels.fail(combined)
            return FAILED
        result, counters = combined
        add_counts(current_counters.get(), counters)
        return result
