"""The steps that run in the caller, as a chain of feeds.

They are those up to the last `head`, which must see the records in order, or the last async
function. For a batched source they are all of them, since only then can batches be counted out.
"""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread, load
from amr._engine.scheduler import Scheduler
from amr._formats.records import Block, Chunk
from amr._model.steps import RowStep, async_steps, leading_count, through_last_head
from amr._operators.guard import Guard
from amr._operators.steps import RowSteps
from amr._operators.task import Feed
from amr._plan import may_not_end

_MOST_AHEAD = 4096  # records


@asynccontextmanager
async def leading_steps(
    feed: Feed, scheduler: Scheduler, whole_batches: bool
) -> AsyncIterator[Feed]:
    stage, loop = scheduler.stage, scheduler.loop
    step, steps = stage.step, stage.step.reading.steps
    last_head, done = through_last_head(steps), 0

    def plain(stop: int, unit: int | None = None) -> Feed:
        return PlainSteps(feed, steps[done:stop], scheduler, unit, done > 0, stop < last_head)

    async with AsyncExitStack() as stack:
        for at, called in async_steps(steps).items():
            await load("amr._engine.inputs.async_step")
            from amr._engine.inputs.async_step import AsyncStepFeed

            caller = loop.caller(stage.number, step, f"step {at}", called.function)
            calls = AsyncStepFeed(
                *(plain(at), called, caller, loop.program.space, scheduler.count),
                before_head=at < last_head,
                finite=not may_not_end(stage.job.source),
            )
            feed, done = await stack.enter_async_context(calls.running()), at + 1
        if step.batch:
            feed = plain(len(steps), step.batch if whole_batches else 1)
        elif done < leading_count(steps):
            feed = plain(leading_count(steps))
        yield feed


class Backlog:
    """Records that have been read, and not yet taken."""

    def __init__(self) -> None:
        self._chunks: deque[Chunk | Block] = deque()
        self.length = 0

    def add(self, chunks: Sequence[Chunk | Block]) -> None:
        self._chunks += chunks
        self.length += sum(map(len, chunks))

    def take(self, count: int, unit: int) -> list[Chunk | Block]:
        """Up to `count` records: whole units, unless there is less than one."""
        left, taken = min(count, self.length // unit * unit or self.length), []
        self.length -= left
        while left:
            if len(chunk := self._chunks.popleft()) > left:
                self._chunks.appendleft(chunk.part(left, None))
                chunk = chunk.part(0, left)
            taken.append(chunk)
            left -= len(chunk)
        return taken


class PlainSteps:
    """Parses, and evaluates steps, on a thread. Given a `unit`, it has the last steps of a
    batched source, and a take is whole units until the end.

    Under a `head` it reads only as many records as could be wanted, unless a `where` is dropping
    them and they cost nothing. If they are `paid` for, it asks for all that are wanted at once.
    """

    def __init__(
        self,
        feed: Feed,
        steps: Sequence[RowStep],
        scheduler: Scheduler,
        unit: int | None,
        paid: bool,
        before_head: bool,
    ) -> None:
        self._guard = guard = Guard(scheduler.stage.step, scheduler.loop.codec, new_gauge(), {})
        self._feed, self._scheduler = feed, scheduler
        self._steps, self._unit, self._last = RowSteps(steps, guard), unit or 1, unit is not None
        self._paid, self._before_head, self._ahead = paid, before_head, 1
        self._held, self._ended = Backlog(), False

    async def take(self, count: int) -> list[Chunk | Block]:
        while self._held.length < self._unit and not self._ended:
            await self._read(max(count - self._held.length, 1))
        taken = self._held.take(count, self._unit)
        self._ended = self._ended and bool(taken)  # a log may go on
        return taken

    async def _read(self, wanted: int) -> None:
        if (room := self._steps.room) is not None:
            wanted = room if self._paid and not self._before_head else min(wanted, room)
        if self._before_head and not self._paid:
            wanted = min(wanted, _MOST_AHEAD)
        if not (wanted and (blocks := await self._feed.take(max(wanted, self._ahead)))):
            self._ended = True
            return
        kept = await in_thread(self._evaluate, blocks, gauge=self._guard.gauge)
        self._steps.report(tally := self._guard.take_tally())
        self._scheduler.count(tally)
        self._held.add(kept)
        if sum(map(len, kept)) < min(wanted, sum(map(len, blocks))) and not self._paid:
            self._ahead = min(2 * self._ahead, _MOST_AHEAD)

    def _evaluate(self, blocks: list[Chunk | Block]) -> list[Chunk]:
        with self._guard.counting(), self._scheduler.noting_steps():
            chunks = [chunk for chunk in self._steps.over(blocks, self._guard.tolerate) if chunk]
        for chunk in chunks:
            chunk.finished = self._last
        return chunks
