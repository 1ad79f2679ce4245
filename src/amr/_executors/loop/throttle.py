"""When an async call may start: within `concurrency`, and not while the server wants none."""

import asyncio
from collections import deque
from contextvars import ContextVar
from typing import Literal

from amr._executors.loop.auto import Auto
from amr._operators.policy import Verdict


class Throttle:
    """First come, first served, so that a call that was refused goes to the back of the line.

    Calls are cancelled only all together, so a place that is lost to cancelling does not matter.
    """

    def __init__(self, concurrency: int | Literal["auto"]) -> None:
        self.flying = 0
        self.paced = concurrency == "auto"  # by anything but a fixed `concurrency`
        self._auto = Auto() if concurrency == "auto" else None
        self._limit = Auto().limit if concurrency == "auto" else concurrency
        self._loop = asyncio.get_running_loop()
        self._line: deque[asyncio.Future[None]] = deque()
        self._held_until = 0.0

    @property
    def width(self) -> int:
        """How many calls to have in hand. A limit that can grow needs some to be waiting."""
        return 2 * self._limit if self._auto else self._limit

    @property
    def held(self) -> bool:
        return self._held_until > self._loop.time()

    async def wait_out_hold(self) -> None:
        while self.held:
            await asyncio.sleep(self._held_until - self._loop.time())

    async def enter(self) -> None:
        while True:
            if self.flying < self._limit:  # so nobody is in line
                self.flying += 1
            else:
                self._line.append(turn := self._loop.create_future())
                await turn
            if not self.held:
                return
            self._make_way()
            await self.wait_out_hold()

    def succeeded(self) -> None:
        if self._auto:
            self._auto.succeeded(self.flying, self._loop.time())
        self._make_way()

    def failed(self, verdict: Verdict) -> None:
        now = self._loop.time()
        if verdict.hold:
            self._held_until = max(self._held_until, now + verdict.hold)
            self.paced = True
        if self._auto:
            self._auto.failed(self.flying, now, verdict.strain, verdict.hold)
        self._make_way()

    def _make_way(self) -> None:
        self.flying -= 1
        if self._auto:
            self._limit = self._auto.limit
        while self._line and self.flying < self._limit:
            if not (turn := self._line.popleft()).cancelled():
                turn.set_result(None)
                self.flying += 1


current_throttle: ContextVar[Throttle | None] = ContextVar("amr.throttle", default=None)
