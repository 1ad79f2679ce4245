"""Many calls at once, so that a slow one holds up none of the others, committed in order.

A commit is a trip to a thread, which takes the GIL from calls that are due. So results that nobody
is waiting for gather until there are as many as there are calls in flight, or for a moment.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, Generic, TypeVar

from amr._base.waits import task_group
from amr._executors.loop.caller import Call, Caller

C = TypeVar("C", bound=Call)

WINDOW = 64  # times the throttle's width: calls that may be ahead of the oldest uncommitted one
_COMMIT = 1024  # calls at most at once
_GATHER = 0.1  # seconds at most


class InFlight(Generic[C]):
    def __init__(
        self, caller: Caller, in_order: bool, small_calls: bool = False, eager: bool = True
    ) -> None:
        self._eager, self._enough = eager, asyncio.Event()
        self._caller, self._in_order, self._small_calls = caller, in_order, small_calls
        self._throttle = caller.throttle
        self._queue: asyncio.Queue[tuple[int, C] | None] = asyncio.Queue()
        self._done: dict[int, tuple[C, Any]] = {}
        self._finished = count()
        self._started = self._committed = 0
        self._changed, self._room = asyncio.Event(), asyncio.Event()
        self._all_queued = False

    async def run(
        self,
        next_calls: Callable[[int], Awaitable[list[C] | None]],
        commit: Callable[[list[tuple[C, Any]]], Awaitable[None]],
    ) -> None:
        """`next_calls(n)` gives up to n more, or `None` at the end. `commit` gets results."""
        workers = quick = 0
        async with task_group() as group:
            try:
                committing = group.create_task(self._commit(commit))
                while (calls := await next_calls(await self._wait_for_room(quick))) is not None:
                    await self._caller.look_up(calls)
                    quick = self._count_quick(calls)
                    for call in calls:
                        self._queue.put_nowait((self._started, call))
                        self._started += 1
                    while workers < min(self._throttle.width, self._started - self._committed):
                        group.create_task(self._work())
                        workers += 1
                    self._tell_of_failures()
                self._all_queued = True
                self._changed.set()
                self._enough.set()
                await committing
            finally:
                self._caller.stopping = True
                for _ in range(workers):
                    self._queue.put_nowait(None)

    def _count_quick(self, calls: list[C]) -> int:
        """Those that are saved; or all, if the last ones ended before these were fetched."""
        busy = self._queue.qsize() or self._throttle.flying or self._throttle.held
        if self._small_calls and not busy:
            return len(calls)
        return sum(call.saved is not None for call in calls)

    async def _wait_for_room(self, quick: int) -> int:
        """Each fetch is a trip to a thread, so while calls are quick ever more come at once."""
        while True:
            width = self._throttle.width
            room = WINDOW * width - (self._started - self._committed)
            if room > 0 and self._queue.qsize() < width:
                return min(room, max(width, min(2 * quick, _COMMIT)))
            self._room.clear()
            await self._room.wait()

    async def _work(self) -> None:
        while (entry := await self._queue.get()) is not None and not self._caller.stopping:
            number, call = entry
            self._room.set()
            began = time.perf_counter()
            result = await self._caller.call(call)
            if self._queue.qsize() and not self._throttle.paced:
                share = (time.perf_counter() - began) / self._throttle.width
                self._caller.policy.tally.crowded += share
            self._done[number if self._in_order else next(self._finished)] = call, result
            if self._committed in self._done:
                self._changed.set()
            if self._has_enough():
                self._enough.set()
            self._tell_of_failures()

    def _has_enough(self) -> bool:
        left = self._started - self._committed if self._all_queued else _COMMIT
        return len(self._done) >= min(self._throttle.width, left)

    def _tell_of_failures(self) -> None:
        """They are reported as they happen, and not behind a slow call."""
        if self._caller.policy.tally.failures.count:
            self._changed.set()
            self._enough.set()

    async def _commit(self, commit: Callable[[list[tuple[C, Any]]], Awaitable[None]]) -> None:
        while not (self._all_queued and self._committed == self._started):
            ready: list[tuple[C, Any]] = []
            while len(ready) < _COMMIT and self._committed + len(ready) in self._done:
                ready.append(self._done.pop(self._committed + len(ready)))
            if not ready and not self._caller.policy.tally.failures.count:
                self._changed.clear()
                await self._changed.wait()
                continue
            await commit(ready)
            self._committed += len(ready)
            self._room.set()
            if not (self._eager or self._has_enough() or self._caller.policy.tally.failures.count):
                self._enough.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_GATHER):
                        await self._enough.wait()
