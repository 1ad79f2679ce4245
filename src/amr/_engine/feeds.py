"""Records that are read in the caller's process, only as fast as the job takes them."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Generator,
    Iterable,
    Iterator,
    MappingView,
)
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any, Protocol

from amr._model.errors import InputError
from amr._model.gauge import STOP, Gauge, new_gauge
from amr._readers.records import Chunk
from amr._waiting import in_thread, task_group

LINGER = 0.03  # how long a partial batch waits for more, where someone is waiting for it

_IN_MEMORY = list, tuple, range, dict, set, frozenset, str, bytes, MappingView


class Feed(Protocol):
    async def take(self, count: int) -> list[Chunk]:
        """Up to `count` records; none only at the end."""


class ChunkFeed:
    """From a blocking reader. A prompt one gives what one read gave, not waiting for another."""

    def __init__(self, chunks: Iterator[Chunk], gauge: Gauge, prompt: bool) -> None:
        self._chunks, self._gauge, self._prompt = chunks, gauge, prompt
        self._rest: Chunk | None = None

    async def take(self, count: int) -> list[Chunk]:
        return await in_thread(self._take, count, gauge=self._gauge)

    def _take(self, count: int) -> list[Chunk]:
        taken: list[Chunk] = []
        while count and not (taken and self._prompt) and len(taken) < 128:
            chunk, self._rest = self._rest or next(self._chunks, None), None
            if chunk is None:
                break
            if len(chunk) > count:
                chunk, self._rest = chunk.part(0, count), chunk.part(count, None)
            if len(chunk):
                taken.append(chunk)
                count -= len(chunk)
        return taken


@asynccontextmanager
async def chunk_feed(chunks: Generator[Chunk], gauge: Gauge, prompt: bool) -> AsyncIterator[Feed]:
    try:
        yield ChunkFeed(chunks, gauge, prompt)
    finally:
        await in_thread(chunks.close)


class ItemFeed:
    """From the user's iterable. `pump` pulls items only while a `take` wants more of them.

    With a `linger`, a take settles for what has come by that long after its first item.
    """

    def __init__(self, iterable: Iterable[Any] | AsyncIterable[Any], linger: float | None) -> None:
        self._iterable, self._linger = iterable, linger
        self._items: deque[Any] = deque()  # a thread may append while the loop takes
        self._wanted = self._taken = 0
        self._ended = False
        self._demand, self._some, self._enough = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def take(self, count: int) -> list[Chunk]:
        self._wanted = count
        while not self._items and not self._ended:
            await self._ask(self._some)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._linger):
                while len(self._items) < count and not self._ended:
                    await self._ask(self._enough)
        self._wanted = 0
        items = [self._items.popleft() for _ in range(min(count, len(self._items)))]
        first, self._taken = self._taken + 1, self._taken + len(items)
        return [Chunk(items, lines=range(first, self._taken + 1))] if items else []

    async def _ask(self, answer: asyncio.Event) -> None:
        answer.clear()
        self._demand.set()
        await answer.wait()

    async def pump(self) -> None:
        try:
            if isinstance(self._iterable, AsyncIterable):
                await self._pump_async(aiter(self._iterable))
            else:
                await self._pump_sync(self._iterable)
        except Exception as error:
            place = self._taken + len(self._items) + 1
            raise InputError(f"the iterable raised {error!r}", line=place) from error
        self._ended = True
        self._some.set()
        self._enough.set()

    async def _wait_for_demand(self) -> None:
        while len(self._items) >= self._wanted:
            self._some.set()
            self._enough.set()
            self._demand.clear()
            await self._demand.wait()

    async def _pump_async(self, iterator: AsyncIterator[Any]) -> None:
        items = self._items
        try:
            await self._wait_for_demand()
            async for item in iterator:
                items.append(item)
                if len(items) == 1:
                    self._some.set()
                if len(items) >= self._wanted:
                    await self._wait_for_demand()
        finally:
            if isinstance(iterator, AsyncGenerator):
                await iterator.aclose()

    async def _pump_sync(self, iterable: Iterable[Any]) -> None:
        """A container is read on the loop. Anything else may block, so it is read on a thread."""
        loop, gauge, items = asyncio.get_running_loop(), new_gauge(), self._items

        def pull() -> bool:
            for item in iterator:
                items.append(item)
                if len(items) == 1:
                    loop.call_soon_threadsafe(self._some.set)
                if len(items) >= self._wanted or gauge[STOP]:
                    return True
            return False

        def pull_here() -> bool:
            items.extend(islice(iterator, self._wanted - len(items)))
            return len(items) >= self._wanted

        in_memory = isinstance(iterable, _IN_MEMORY)
        iterator = iter(iterable) if in_memory else await in_thread(iter, iterable)
        more = True
        while more:
            await self._wait_for_demand()
            more = pull_here() if in_memory else await in_thread(pull, gauge=gauge)


@asynccontextmanager
async def item_feed(
    iterable: Iterable[Any] | AsyncIterable[Any], linger: float | None
) -> AsyncIterator[Feed]:
    feed = ItemFeed(iterable, linger)
    async with task_group() as group:
        group.create_task(feed.pump())
        yield feed


class Pace:
    """How many records to put in a task: one at first, then about `seconds` of work."""

    def __init__(self, seconds: float, most: int, batch: int | None) -> None:
        self._seconds, self._most, self._batch = seconds, most, batch or 1
        self._records = 1

    @property
    def records(self) -> int:
        return max(self._records // self._batch, 1) * self._batch

    def note(self, records: int, busy: float) -> None:
        fits = int(records * self._seconds / max(busy, 1e-6))
        self._records = max(1, min(fits, 4 * self.records, self._most))
