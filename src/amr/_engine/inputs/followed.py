"""Map tasks over files that are followed."""

from collections.abc import (
    AsyncIterator,
    Callable,
)
from contextlib import asynccontextmanager

from amr._base.gauge import BYTES
from amr._base.waits import in_thread
from amr._engine.inputs.builder import MOST_FED, TaskBuilder
from amr._engine.inputs.feeds import BlockFeed
from amr._engine.scheduler import Tasks
from amr._formats.follow.tail import Tail
from amr._formats.records import Block, Chunk
from amr._model.sources import FileSource
from amr._operators.records import log_of
from amr._operators.tally import Tally


class FollowedTasks(TaskBuilder):
    @asynccontextmanager
    async def tasks(self) -> AsyncIterator[Tasks]:
        source = self.stage.job.source
        assert isinstance(source, FileSource)
        tail = Tail(source)
        self.tail = None if self.stage.has_head else tail  # with a head, the input has an end
        try:
            async with self.from_feed(TailFeed(tail, self.scheduler.count)) as tasks:
                yield tasks
        finally:
            await in_thread(tail.close)


class TailFeed:
    """From followed files. They have no end, so a take gives nothing only when the tail pauses."""

    def __init__(self, tail: Tail, count: Callable[[Tally], None]) -> None:
        self._tail, self._count = tail, count
        self._blocks = BlockFeed(tail, tail.gauge, MOST_FED)
        self._unfinished: dict[int | None, None] = {}  # the log of a block that is partly taken

    def logs(self) -> dict[int | None, float | None]:
        """Since when each log has had nothing left to take; None if it has."""
        return dict[int | None, float | None](self._tail.logs().items()) | self._unfinished

    async def take(self, count: int) -> list[Chunk | Block]:
        gauge = self._tail.gauge
        while not (blocks := await self._blocks.take(count)) and not self._tail.is_paused():
            await in_thread(self._tail.wait, gauge=gauge)
        self._unfinished = {log_of(rest): None} if (rest := self._blocks.rest) else {}
        self._count(Tally(bytes=gauge[BYTES]))
        gauge[BYTES] = 0
        return blocks
