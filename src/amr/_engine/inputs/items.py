"""Map tasks over the user's iterable."""

from collections.abc import AsyncIterator, Sized
from contextlib import asynccontextmanager

from amr._base.waits import task_group
from amr._engine.inputs.builder import TaskBuilder
from amr._engine.inputs.feeds import LINGER, ItemFeed
from amr._engine.scheduler import Scheduler, Tasks
from amr._model.sources import ItemSource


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
