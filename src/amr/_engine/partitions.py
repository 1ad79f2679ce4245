"""Partitions: the runs that wait between one phase and the next."""

import asyncio
from collections.abc import Awaitable, Callable

import aiofiles

from amr._engine.context import Context
from amr._plan.plan import Stage
from amr._runs.runs import OnDisk, Run, cannot_spill, new_file
from amr._waiting import to_the_end

# Takes the runs of one task, and that task's place in input order.
Receiver = Callable[[int, list[Run]], Awaitable[None]]


class Partition:
    """Holds references to runs, and moves those in memory to disk when they outgrow `limit`."""

    def __init__(self, context: Context, stage: Stage, limit: int) -> None:
        self._context, self._stats, self._limit = context, stage.stats, limit
        self._lock = asyncio.Lock()
        self._runs: list[tuple[int, Run]] = []
        self._in_memory: list[int] = []  # indexes into `_runs`
        self._held = 0

    async def accept(self, number: int, run: Run) -> None:
        async with self._lock:
            self._runs.append((number, run))
            if isinstance(run.pages, list):
                self._in_memory.append(len(self._runs) - 1)
                self._held += run.size
                if self._held > self._limit:
                    await to_the_end(self._spill())

    async def _spill(self) -> None:
        folder = self._context.runtime.program.space.folder
        assert folder is not None
        path, offset = new_file(folder), 0
        pages: list[bytes] = []
        for index in self._in_memory:
            number, run = self._runs[index]
            assert isinstance(run.pages, list)
            pages += run.pages
            self._runs[index] = number, run._replace(pages=OnDisk(path, offset))
            offset += run.size
        try:
            # Not `async with`, which would close the file on the host's default pool.
            file = await aiofiles.open(path, "wb", executor=self._context.spill_threads)
            try:
                await file.writelines(pages)
            finally:
                await file.close()
        except OSError as error:
            raise cannot_spill(folder, error).error from error
        self._stats.spilled += offset
        self._in_memory, self._held = [], 0

    def runs(self) -> list[Run]:
        """In input order, which is how a merge breaks ties."""
        return [run for _, run in sorted(self._runs, key=lambda entry: entry[0])]


class Partitions:
    def __init__(self, context: Context, stage: Stage) -> None:
        # Partitions have a quarter of the budget. A stage holds two sets of them at most.
        limit = context.memory // 8 // len(context.stages) // stage.partitions
        self._context = context
        self._partitions = [Partition(context, stage, limit) for _ in range(stage.partitions)]

    async def accept(self, number: int, runs: list[Run]) -> None:
        for run in runs:
            await self._partitions[run.partition].accept(number, run)

    def by_partition(self) -> list[list[Run]]:
        return [partition.runs() for partition in self._partitions]

    def all_runs(self) -> list[Run]:
        return [run for runs in self.by_partition() for run in runs]

    async def release(self) -> None:
        runs, self._partitions = self.all_runs(), []
        await self._context.release(runs)


async def fetched(context: Context, stage: Stage, runs: list[Run]) -> list[Run]:
    """The runs, readable in this process. What comes from a cluster counts toward the budget."""
    if context.executor.local:
        return runs
    here = Partition(context, stage, context.memory // 8)
    for number, run in enumerate(runs):
        for part in await context.executor.fetch(run):
            await here.accept(number, part)
    return here.runs()
