"""Map tasks over the user's iterable."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterable,
    Iterator,
    MappingView,
    Sized,
)
from contextlib import asynccontextmanager
from itertools import islice
from queue import SimpleQueue
from typing import Any

from amr._base.errors import InputError
from amr._base.waits import Changes, in_thread, task_group, to_the_end
from amr._engine.inputs.builder import TaskBuilder
from amr._engine.inputs.feeds import LINGER
from amr._engine.scheduler import Scheduler, Tasks
from amr._formats.records import Block, Chunk
from amr._model.sources import ItemSource

_IN_MEMORY = list, tuple, range, dict, set, frozenset, str, bytes, MappingView


class ItemTasks(TaskBuilder):
    def __init__(self, scheduler: Scheduler, source: ItemSource) -> None:
        super().__init__(scheduler)
        self._source = source

    async def measure(self) -> tuple[int | None, None]:
        items = self._source.iterable
        return len(items) if isinstance(items, Sized) else None, None

    @asynccontextmanager
    async def tasks(self) -> AsyncIterator[Tasks]:
        linger: float | None = LINGER
        if self.batched and not self.lingers:
            linger = None  # so that every batch is full
        elif self.on_loop and not self.batched:
            linger = 0
        feed = ItemFeed(self._source.iterable, linger)
        async with task_group() as group:
            pumping = group.create_task(feed.pump())
            async with self.from_feed(feed, self._source.most_in_task) as tasks:
                yield tasks
            pumping.cancel()  # a `head` leaves items unread


class ItemFeed:
    """From the user's iterable. `pump` pulls items only while a `take` wants more of them.

    With a `linger`, a take settles for what has come by that long after its first item.
    """

    def __init__(self, iterable: Iterable[Any] | AsyncIterable[Any], linger: float | None) -> None:
        self._iterable, self._linger = iterable, linger
        self._items: deque[Any] = deque()  # a thread may append while the loop takes
        self._wanted = self._taken = 0
        self._ended = False
        self._changes = Changes()  # told of a take, of the first item, and of the last one wanted
        self._demand: SimpleQueue[None] = SimpleQueue()  # tells a thread of a take

    async def take(self, count: int) -> list[Chunk | Block]:
        self._wanted = count
        self._changes.tell()
        if self._demand.empty():
            self._demand.put(None)
        await self._changes.until(lambda: self._items or self._ended)
        await self._changes.until(lambda: len(self._items) >= count or self._ended, self._linger)
        self._wanted = 0
        items = [self._items.popleft() for _ in range(min(count, len(self._items)))]
        first, self._taken = self._taken + 1, self._taken + len(items)
        return [Chunk(items, lines=range(first, self._taken + 1))] if items else []

    async def pump(self) -> None:
        try:
            if isinstance(self._iterable, AsyncIterable):
                await self._pump_async(aiter(self._iterable))
            elif isinstance(self._iterable, _IN_MEMORY):
                await self._pump_on_loop(iter(self._iterable))
            else:
                await self._pump_on_thread(self._iterable)
        except Exception as error:
            place = self._taken + len(self._items) + 1
            raise InputError(f"the iterable raised {error!r}", line=place) from error
        self._ended = True
        self._changes.tell()

    async def _wait_for_demand(self) -> None:
        self._changes.tell()
        await self._changes.until(lambda: len(self._items) < self._wanted)

    async def _pump_async(self, iterator: AsyncIterator[Any]) -> None:
        items = self._items
        try:
            await self._wait_for_demand()
            async for item in iterator:
                items.append(item)
                if len(items) == 1:
                    self._changes.tell()
                if len(items) >= self._wanted:
                    await self._wait_for_demand()
        finally:
            if isinstance(iterator, AsyncGenerator):
                await iterator.aclose()

    async def _pump_on_loop(self, iterator: Iterator[Any]) -> None:
        while True:
            await self._wait_for_demand()
            self._items.extend(islice(iterator, self._wanted - len(self._items)))
            if len(self._items) < self._wanted:
                return

    async def _pump_on_thread(self, iterable: Iterable[Any]) -> None:
        """It may block. One thread reads all of it, since it may be tied to one, as sqlite3 is."""
        loop, items, stopped = asyncio.get_running_loop(), self._items, False

        def wait_for_demand() -> bool:
            while len(items) >= self._wanted and not stopped:
                loop.call_soon_threadsafe(self._changes.tell)
                self._demand.get()
            return not stopped

        def pull() -> None:
            for item in iterable if wait_for_demand() else ():
                items.append(item)
                if len(items) == 1:
                    loop.call_soon_threadsafe(self._changes.tell)
                if (len(items) >= self._wanted or stopped) and not wait_for_demand():
                    return

        def stop() -> None:
            nonlocal stopped
            stopped = True
            self._demand.put(None)

        await to_the_end(in_thread(pull), stop)
