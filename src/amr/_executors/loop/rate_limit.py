"""Pacing for async user code."""

import asyncio
import time
from collections import deque
from weakref import WeakKeyDictionary

from amr._base.checks import check_positive
from amr._executors.loop.deadline import current_deadline
from amr._executors.loop.throttle import Throttle, current_throttle


class RateLimit:
    """Lets through a cost of at most `n` in any `per` seconds.

    Jobs that share one are paced together, and take turns. Within a job, first come, first served.
    """

    def __init__(self, n: float, per: float = 1.0) -> None:
        self._n, self._per = check_positive("n", n), check_positive("per", per)
        self._recent: deque[tuple[float, float]] = deque()  # when each cost stops counting
        self._spent = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None

    async def acquire(self, cost: float = 1) -> None:
        """Wait until `cost` fits. The wait is not part of `timeout`; cancelled, it is free."""
        if cost != 0 and check_positive("cost", cost) > self._n:
            raise ValueError(f"a cost of {cost} can never fit a limit of {self._n}")
        if self._loop is not asyncio.get_running_loop():  # a lock is tied to its first loop
            self._loop, self._line = asyncio.get_running_loop(), asyncio.Lock()
            self._turns: WeakKeyDictionary[Throttle, asyncio.Lock] = WeakKeyDictionary()
        if deadline := current_deadline.get():
            deadline.pause()
        try:
            await self._take(cost)
        finally:
            if deadline:
                deadline.resume()

    async def _take(self, cost: float) -> None:
        """A call that waits here is yet to be sent, so its stage's `Retry-After` binds it too."""
        throttle = current_throttle.get()
        # Only one call of each stage stands in the line, so the stages take turns.
        turn = self._turns.setdefault(throttle, asyncio.Lock()) if throttle else asyncio.Lock()
        while True:
            async with turn, self._line:
                while (wait := self._wait_for(cost)) > 0:
                    if throttle:
                        throttle.paced = True
                    await asyncio.sleep(wait)
                if throttle is None or not throttle.held:
                    self._recent.append((time.monotonic() + self._per, cost))
                    self._spent += cost
                    return
            await throttle.wait_out_hold()

    def _wait_for(self, cost: float) -> float:
        now = time.monotonic()
        while self._recent and self._recent[0][0] <= now:
            self._spent -= self._recent.popleft()[1]
        return self._recent[0][0] - now if self._recent and self._spent + cost > self._n else 0

    def __repr__(self) -> str:
        return f"amr.RateLimit({self._n}, per={self._per})"
