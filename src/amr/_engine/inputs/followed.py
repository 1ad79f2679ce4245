"""Map tasks over files that are followed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amr._base.waits import in_thread
from amr._engine.inputs.builder import MOST_FED, TaskBuilder
from amr._engine.inputs.feeds import TailFeed
from amr._engine.scheduler import Tasks
from amr._formats.follow.tail import Tail
from amr._model.sources import FileSource
from amr._operators.tally import Tally


class FollowedTasks(TaskBuilder):
    @asynccontextmanager
    async def tasks(self) -> AsyncIterator[Tasks]:
        def count(size: int) -> None:
            self.scheduler.count(Tally(bytes=size))

        source = self.stage.job.source
        assert isinstance(source, FileSource)
        tail = Tail(source)
        self.tail = None if self.stage.has_head else tail  # with a head, the input has an end
        try:
            async with self.from_feed(TailFeed(tail, MOST_FED, count)) as tasks:
                yield tasks
        finally:
            await in_thread(tail.close)
