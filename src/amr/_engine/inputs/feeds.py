"""Records that are read in the caller's process, only as fast as the job takes them."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    MappingView,
)
from itertools import islice
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from amr._base.errors import InputError
from amr._base.gauge import BYTES, Gauge
from amr._base.waits import Changes, in_thread, to_the_end
from amr._formats.records import Block, Chunk
from amr._operators.records import log_of

if TYPE_CHECKING:
    from amr._formats.follow.tail import Tail

LINGER = 0.03  # how long a partial batch waits for more, where someone is waiting for it

_CHUNK_SIZE = 512 * 1024  # of parsed records, about
_IN_MEMORY = list, tuple, range, dict, set, frozenset, str, bytes, MappingView


class BlockFeed:
    """From a blocking reader. A take ends with the read that fills `room` bytes."""

    def __init__(self, blocks: Iterator[Chunk | Block], gauge: Gauge, room: int) -> None:
        self._blocks, self._gauge, self._room = blocks, gauge, room
        self.rest: Chunk | Block | None = None

    async def take(self, count: int) -> list[Chunk | Block]:
        return await in_thread(self._take, count, gauge=self._gauge)

    def _take(self, count: int) -> list[Chunk | Block]:
        taken: list[Chunk | Block] = []
        room = self._room
        while count > 0 and (room > 0 or not taken):
            block, self.rest = self.rest or next(self._blocks, None), None
            if block is None:
                break
            if len(block) > count:
                block, self.rest = block.part(0, count), block.part(count, None)
            if len(block):
                taken.append(block)
                count -= len(block)
                room -= getattr(block, "size", _CHUNK_SIZE)
        return taken


class TailFeed:
    """From followed files. They have no end, so a take gives nothing only when the tail pauses."""

    def __init__(self, tail: "Tail", room: int, count_bytes: Callable[[int], None]) -> None:
        self._tail, self._count_bytes = tail, count_bytes
        self._blocks = BlockFeed(tail, tail.gauge, room)
        self._unfinished: dict[int | None, None] = {}  # the log of a block that is partly taken

    def logs(self) -> dict[int | None, float | None]:
        """Since when each log has had nothing left to take; None if it has."""
        return dict[int | None, float | None](self._tail.logs().items()) | self._unfinished

    async def take(self, count: int) -> list[Chunk | Block]:
        gauge = self._tail.gauge
        while not (blocks := await self._blocks.take(count)) and not self._tail.is_paused():
            await in_thread(self._tail.wait, gauge=gauge)
        self._unfinished = {log_of(rest): None} if (rest := self._blocks.rest) else {}
        self._count_bytes(gauge[BYTES])
        gauge[BYTES] = 0
        return blocks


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
