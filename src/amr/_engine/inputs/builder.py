"""What the task builders share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

from amr._base.errors import InputError
from amr._base.functions import is_async
from amr._base.gauge import BYTES, new_gauge
from amr._base.waits import in_thread
from amr._engine.inputs.feeds import BlockFeed, FromFeed
from amr._engine.inputs.leading import leading_steps
from amr._engine.scheduler import Scheduler, Tasks
from amr._formats.records import Block, Chunk
from amr._formats.splits import default_split_size
from amr._model.steps import leading_count
from amr._operators.records import read_chunks
from amr._operators.tally import Tally
from amr._operators.task import Feed, MapFeed, Task
from amr._plan import may_not_end, origin_of

if TYPE_CHECKING:
    from amr._formats.follow.tail import Tail

MOST_LINES = 200_000  # in a task that is made from a feed
MOST_FED = 16 * 2**20

_MOST_SPLITS = 10_000_000
_SPLITS_ON_A_CLUSTER = 40  # the most for each worker


class TaskBuilder(ABC):
    """A task gives its pairs only when it ends, so where they are awaited, tasks are short."""

    tail: "Tail | None" = None  # if files are followed

    def __init__(self, scheduler: Scheduler) -> None:
        stage, space = scheduler.stage, scheduler.loop.program.space
        flow = stage.folding or stage.mapping
        assert flow is not None
        self.stage, self.flow, self.scheduler = stage, flow, scheduler
        self.room = min(space.keep // 2, MOST_FED)  # bytes that the caller reads for one task
        self.through: Callable[[Feed], Feed] = lambda feed: feed
        self.on_loop, self.batched = is_async(stage.step.mapper), bool(stage.step.batch)
        self.needs_feed = self.on_loop or leading_count(stage.step.reading.steps) > 0
        # Whether a short batch goes when the input pauses. Saved calls need the same cuts.
        saved = stage.settings.checkpoint and not origin_of(stage.job.source).reading.follow
        self.lingers = stage.awaited and may_not_end(stage.job.source) and not saved
        # A task that groups ends by sorting its keys, which takes a longer one to pay for.
        self.seconds = 0.025 if flow.eager and not stage.step.keyed else 0.2

    async def measure(self) -> tuple[int | None, int | None]:
        """How many records and bytes there are, where that is known. It comes before `tasks`."""
        return None, None

    @abstractmethod
    def tasks(self) -> AbstractAsyncContextManager[Tasks]: ...

    @asynccontextmanager
    async def from_feed(self, feed: Feed, most: int = MOST_LINES) -> AsyncIterator[Tasks]:
        stage, whole = self.stage, not self.lingers
        async with leading_steps(self.through(feed), self.scheduler, whole) as feed:
            if self.on_loop:
                yield [Task(stage.number, MapFeed(feed, self.flow, self.scheduler.noting_steps))]
            else:
                yield FromFeed(stage, feed, self.seconds, most)

    @asynccontextmanager
    async def read_in_caller(
        self,
        reading: Task | Generator[Chunk | Block],
        may_wait: bool = False,
        most: int = MOST_LINES,
    ) -> AsyncIterator[Tasks]:
        """One reader passes on these blocks, or all that the task `reading` would read."""
        stage, gauge, loop = self.stage, new_gauge(), self.scheduler.loop
        blocks = (
            read_chunks(reading, stage.step, loop.codec, gauge)
            if isinstance(reading, Task)
            else reading
        )
        # Where records are awaited, one read is not followed by another, which might wait.
        awaited = self.flow.eager and (may_wait or not stage.step.keyed)
        eager = (awaited or self.needs_feed) and not self.batched
        with loop.watching(stage.number, gauge):
            try:
                feed = BlockFeed(blocks, gauge, 0 if eager else self.room)
                async with self.from_feed(feed, most) as tasks:
                    yield tasks
            finally:
                await in_thread(blocks.close)
        self.scheduler.count(Tally(bytes=gauge[BYTES]))

    def split_size(self, total: int) -> int:
        settings, workers = self.stage.settings, self.scheduler.size
        if settings.split_size and total // settings.split_size > _MOST_SPLITS:
            raise InputError(
                f"split_size={settings.split_size:,} would cut these {total:,} bytes into over "
                f'{_MOST_SPLITS:,} splits; it is in bytes, so write it like "32MB"'
            )
        default = default_split_size(total, workers, settings.speculate)
        if not self.scheduler.executor.local:  # one caller and one scheduler handle every task
            default = max(default, total // (workers * _SPLITS_ON_A_CLUSTER))
        return settings.split_size or default
