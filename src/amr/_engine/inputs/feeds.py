"""Records that are read in the caller's process, only as fast as the job takes them.

Tasks are made of them as the job goes, each sized by how long the last ones took.
"""

from collections.abc import (
    Iterator,
)

from amr._base.gauge import Gauge
from amr._base.waits import in_thread
from amr._formats.records import Block, Chunk
from amr._operators.task import Feed, MapChunks, Task
from amr._plan import Stage

LINGER = 0.03  # how long a partial batch waits for more, where someone is waiting for it

_CHUNK_SIZE = 512 * 1024  # of parsed records, about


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


class Paced:
    """A task has a size of one at first, and then about `seconds` of work."""

    def __init__(self, stage: Stage, seconds: float, most: int) -> None:
        self._stage, self._seconds, self._most = stage, seconds, most
        self._size = 1

    def note(self, task: Task, seconds: float) -> None:
        fits = int(task.size * self._seconds / max(seconds, 1e-6))
        self._size = max(1, min(fits, 4 * max(self._size, task.size), self._most))


class FromFeed(Paced):
    """The size is in records."""

    def __init__(self, stage: Stage, feed: Feed, seconds: float, most: int) -> None:
        super().__init__(stage, seconds, most)
        self._feed = feed

    async def next_task(self) -> Task | None:
        batch = self._stage.step.batch or 1
        chunks = await self._feed.take(max(self._size // batch, 1) * batch)
        size = sum(map(len, chunks))
        return Task(self._stage.number, MapChunks(chunks), size=size) if chunks else None
