"""A feed that seems to end when it falls idle, so that all it gave is folded by then."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amr._operators.task import Feed
from amr._readers.records import Block, Chunk
from amr._waiting import task_group


class Rounds:
    def __init__(self, idle: float | None) -> None:
        self._idle, self.fell_idle = idle, False
        self._taking: asyncio.Task[list[Chunk | Block]] | None = None

    def over(self, feed: Feed) -> Feed:
        self._feed = feed
        return feed if self._idle is None else self

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with task_group() as self._group:
            yield

    async def take(self, count: int) -> list[Chunk | Block]:
        """A take that outlasts its round goes on, to be the first of the next."""
        self._taking = self._taking or self._group.create_task(self._feed.take(count))
        done, _ = await asyncio.wait([self._taking], timeout=None if self.fell_idle else self._idle)
        self.fell_idle = not done
        if self.fell_idle:
            return []
        self._taking = None
        return done.pop().result()
