"""Map tasks over what a stage that is still running puts in its pipe.

Between plain functions, a task is given references to the runs, which the caller never opens. They
are decoded in the caller only if one of the functions is there anyway, or to count out a batch.
"""

import asyncio
import glob
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from itertools import islice

from amr._base.errors import InputError
from amr._base.functions import is_async
from amr._base.gauge import BYTES, new_gauge
from amr._base.waits import in_thread
from amr._engine.inputs.builder import TaskBuilder
from amr._engine.inputs.feeds import LINGER, Paced
from amr._engine.inputs.leading import Backlog
from amr._engine.partitions import Store
from amr._engine.pipe import Pipe
from amr._engine.scheduler import Scheduler, Tasks
from amr._formats.records import Block, Chunk
from amr._model.sources import FileSource
from amr._operators.records import read_chunks
from amr._operators.tally import Tally
from amr._operators.task import MapResults, Task
from amr._plan import Stage, origin_of
from amr._runs.runs import Run, total_size


class PipedTasks(TaskBuilder):
    def __init__(self, scheduler: Scheduler, parent: Stage, pipe: Pipe, store: Store) -> None:
        super().__init__(scheduler)
        self._parent, self.pipe, self.store = parent, pipe, store

    def task(self, runs: list[Run]) -> Task:
        return self.scheduler.task(MapResults(self.stage.rows), self._parent.as_inputs(runs))

    def deadline(self) -> float:
        """Until when a task that has some records waits for more."""
        linger = 0 if self.needs_feed else LINGER if self.flow.eager else self.seconds
        return asyncio.get_running_loop().time() + linger

    @asynccontextmanager
    async def tasks(self) -> AsyncIterator[Tasks]:
        in_caller = self.needs_feed or is_async(self._parent.step.mapper)
        counts_batches = self.batched and self.scheduler.executor.local
        if in_caller or counts_batches or self.stage.step.endless:  # whose feed is watched
            async with self.from_feed(_PipeFeed(self)) as tasks:
                yield tasks
        else:
            yield (stream := _FromPipe(self))
            await stream.release()


class _FromPipe(Paced):
    """The size is in bytes. A task has whole outcomes, so no other task needs their files."""

    def __init__(self, builder: PipedTasks) -> None:
        super().__init__(builder.stage, builder.seconds, 1 if builder.batched else builder.room)
        self._builder = builder
        self._read: list[Run] = []

    async def next_task(self) -> Task | None:
        await self.release()
        pipe = self._builder.pipe
        runs, deadline = await pipe.take(), self._builder.deadline()
        while total_size(runs) < self._size and (more := await pipe.take(deadline)):
            runs = runs + more
        return self._builder.task(runs) if runs else None

    def note(self, task: Task, seconds: float) -> None:
        super().note(task, seconds)
        self._read += (run for runs in task.inputs for run in runs)

    async def release(self) -> None:
        read, self._read = self._read, []
        await self._builder.store.release(read)


class _PipeFeed:
    """A take has whole batches. Only the last is short, unless the builder `lingers`."""

    def __init__(self, builder: PipedTasks) -> None:
        self._builder, self._stage, self._store = builder, builder.stage, builder.store
        self._gauge = new_gauge()
        self._runs: list[Run] = []  # that are being decoded
        self._rest: Iterator[Chunk | Block] = iter(())  # of them
        self._held = Backlog()

    async def take(self, count: int) -> list[Chunk | Block]:
        builder, gauge, batch = self._builder, self._gauge, self._stage.step.batch or 1
        await self._decode(lambda: self._held.length == 0, None)
        soon = asyncio.get_running_loop().time() + LINGER
        await self._decode(lambda: self._held.length < batch, soon if builder.lingers else None)
        await self._decode(
            lambda: self._held.length < count and gauge[BYTES] < builder.room, builder.deadline()
        )
        builder.scheduler.count(Tally(bytes=gauge[BYTES]))
        gauge[BYTES] = 0
        return self._held.take(count, batch)

    async def _decode(self, wants_more: Callable[[], bool], deadline: float | None) -> None:
        while wants_more() and (self._runs or await self._open_next(deadline)):
            # A second chunk is asked for, so that the end of a small outcome takes no more trips.
            chunks = await in_thread(lambda: list(islice(self._rest, 2)), gauge=self._gauge)
            self._held.add(chunks)
            if len(chunks) < 2:
                await self._store.release(self._runs)
                self._runs = []

    async def _open_next(self, deadline: float | None) -> bool:
        self._runs = await self._store.fetched(self._stage, await self._builder.pipe.take(deadline))
        task = self._builder.task(self._runs)
        self._rest = read_chunks(task, self._stage.step, self._store.codec, self._gauge)
        return bool(self._runs)


async def check_one_clock(stage: Stage) -> None:
    """A pipe does not say which log a record is from, so a log that lags would lose its records."""
    origin = origin_of(stage.job.source)
    if not (stage.parents and stage.step.endless and origin.reading.follow):
        return
    assert isinstance(origin, FileSource)
    for path in map(str, origin.inputs):
        if origin.inputs[1:] or glob.has_magic(path) or await in_thread(os.path.isdir, path):
            raise InputError(
                "windows over several followed logs need a clock for each, which a chain does not "
                "keep; give window= to the job that reads the logs, and use where() and derive() "
                "for the steps before it",
                path,
            )
