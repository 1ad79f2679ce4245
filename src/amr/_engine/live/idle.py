"""A feed that seems to end when a log falls idle, so that all it gave is folded by then."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amr._base.waits import task_group
from amr._engine.inputs.followed import TailFeed
from amr._engine.live.clock import CaughtUp, Clock
from amr._formats.records import Block, Chunk
from amr._operators.task import Feed

_HANDING_OVER = 0.5  # seconds in which a block that has been read has surely been taken


class IdleWatch:
    def __init__(self, clock: Clock | None) -> None:
        self._clock = clock
        self.falling_idle: list[int | None] = []  # the logs for which the feed last seemed to end
        self._taking: asyncio.Task[list[Chunk | Block]] | None = None
        self._began = 0.0  # that take

    def over(self, feed: Feed) -> Feed:
        self._feed, clock = feed, self._clock
        return self if clock and (clock.closes_when_idle or isinstance(feed, TailFeed)) else feed

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with task_group() as self._group:
            yield

    def logs(self) -> CaughtUp:
        if isinstance(self._feed, TailFeed):
            return self._feed.logs()
        assert self._clock
        is_quiet = self._taking and time.monotonic() - self._began >= self._clock.patience
        return {None: self._began if is_quiet else None}

    async def take(self, count: int) -> list[Chunk | Block]:
        """A take that outlasts a seeming end goes on, to be the first after it."""
        clock, self.falling_idle = self._clock, []
        assert clock
        if self._taking is None:
            self._began = time.monotonic()
        while self._taking is None or not self._taking.done():
            taken_by = max(self._began, time.monotonic() - _HANDING_OVER)
            clock.expect(logs := self.logs())
            if falling_idle := clock.falling_idle(logs, taken_by):
                self.falling_idle = falling_idle
                return []
            self._taking = self._taking or self._group.create_task(self._feed.take(count))
            await asyncio.wait([self._taking], timeout=min(clock.patience / 4 + 0.01, 1))
        taken, self._taking = self._taking, None
        clock.expect(self.logs())
        return taken.result()
