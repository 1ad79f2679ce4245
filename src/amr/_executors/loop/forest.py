"""A `Tree` as the reducer: the calls of all levels, and of several keys, in one window."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from amr._executors.loop.caller import FAILED, Call, Caller
from amr._executors.loop.results import Reduced
from amr._executors.loop.window import WINDOW, Window
from amr._kernel import kernel
from amr._model.counters import add_counts, current_counters
from amr._model.errors import Error, Place
from amr._model.gauge import BYTES, Gauge
from amr._operators.climb import Climb
from amr._operators.task import Combiners
from amr._waiting import in_thread


@dataclass(slots=True, kw_only=True)
class _GroupCall(Call):
    climb: Climb
    number: int


class Forest:
    """Earlier keys come first, and another is begun only when those have no call to make."""

    def __init__(
        self,
        climbs: Iterator[tuple[Climb, int]],
        caller: Caller,
        combiners: Combiners | None,
        in_order: bool,
        deliver: Callable[[list[Reduced]], Awaitable[None]],
        gauge: Gauge,
        progress: Gauge,
    ) -> None:
        """`climbs` has each key's, with its partition. It reads under `gauge`."""
        self._climbs, self._caller, self._combiners = climbs, caller, combiners
        self._in_order, self._deliver = in_order, deliver
        self._gauge, self._progress = gauge, progress
        self._open: dict[Climb, int] = {}  # not yet delivered
        self._climbing: dict[Climb, int] = {}  # not yet finished, and the progress last seen
        self._calls: list[_GroupCall] = []
        self._all_begun = False
        self._turn, self._moved = asyncio.Lock(), asyncio.Event()

    async def run(self) -> None:
        await Window[_GroupCall](self._caller, in_order=False).run(self._next_calls, self._commit)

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
            for call, result in done:
                if not call.climb.error:
                    call.climb.put(call.number, result)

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
        ahead = WINDOW * self._caller.throttle.width

        def draw(climb: Climb) -> None:
            while len(self._calls) < wanted and (group := climb.next_group(ahead)):
                self._calls.append(self._call(climb, *group))

        for climb in self._climbing:
            draw(climb)
        while len(self._calls) < wanted and len(self._open) < ahead:
            if (entry := next(self._climbs, None)) is None:
                self._all_begun = True
                return
            climb, partition = entry
            self._open[climb], self._climbing[climb] = partition, 0
            draw(climb)
            if climb.error:  # which may be one too many
                return

    def _harvest(self) -> tuple[list[Reduced], list[Error]]:
        errors = []
        for climb, seen in list(self._climbing.items()):
            self._climbing[climb] = now = climb.progress
            self._progress[BYTES] += now - seen
            if error := climb.error:
                errors.append(error)
                climb.close()
                del self._open[climb]
            if error or climb.finished:
                del self._climbing[climb]
        select = takewhile if self._in_order else filter
        ripe: list[Climb] = list(select(lambda climb: climb.finished, self._open))
        return [Reduced(climb.key, self._open.pop(climb), climb.result) for climb in ripe], errors

    def _call(self, climb: Climb, number: int, values: list[Any]) -> _GroupCall:
        return _GroupCall(
            partial(self._attempt, climb, values),
            partial(Place, key=climb.key),
            lambda: (climb.key, [values]),
            failed=climb.fail,
            climb=climb,
            number=number,
        )

    async def _attempt(self, climb: Climb, values: list[Any]) -> Any:
        if climb.error:  # so this call would be wasted
            return FAILED
        if self._combiners is None:
            combine, codec = self._caller.policy.step.reducer, self._caller.policy.codec
            assert combine is not None
            result = await combine(climb.key, kernel.copy_value(values, codec))
            return kernel.copy_value(result, codec)
        if isinstance(combined := await self._combiners.combine(climb.key, values), Error):
            climb.fail(combined)
            return FAILED
        result, counters = combined
        add_counts(current_counters.get(), counters)
        return result
