"""Map tasks over the results of a reducer that has ended."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from amr._base.waits import in_thread, load
from amr._engine.inputs.builder import TaskBuilder
from amr._engine.partitions import Store
from amr._engine.scheduler import Scheduler, Tasks
from amr._operators.task import Action, MapResults, Operator, Task
from amr._plan import Stage
from amr._rows.shape import Shape
from amr._runs.runs import Run, total_size

_EAGER_SPLIT = 2**20


class ResultTasks(TaskBuilder):
    def __init__(self, scheduler: Scheduler, parent: Stage, runs: list[Run], store: Store) -> None:
        super().__init__(scheduler)
        self._parent, self._runs, self._store = parent, runs, store

    async def measure(self) -> tuple[None, int]:
        return None, total_size(self._runs)

    @asynccontextmanager
    async def tasks(self) -> AsyncIterator[Tasks]:
        shape = self.stage.rows and await self._settled(self.stage.rows)
        if not self.needs_feed:
            yield await in_thread(self._ranges, MapResults(shape))
            return
        inputs = [await self._store.fetched(self.stage, self._runs)]
        async with self.read_in_caller(self.scheduler.task(MapResults(shape), inputs)) as tasks:
            yield tasks

    async def _settled(self, shape: Shape) -> Shape:
        """With what only the results tell: whether they were yielded, and repeat their keys."""
        if self.scheduler.tallies[self._parent.number].yielded:
            shape = shape._replace(several=True)
        if shape.repeats is not None:
            return shape
        await load("amr._operators.writing")
        from amr._operators.writing import run_survey

        tasks = await in_thread(self._ranges, partial(run_survey, shape, False))
        return shape._replace(repeats=None not in await self.scheduler.gather(tasks))

    def _ranges(self, action: Action | Operator) -> list[Task]:
        """Input order is the parent's key order, so a split is a key range of all partitions."""
        size = self.split_size(total_size(self._runs))
        size = min(size, _EAGER_SPLIT) if self.flow.eager else size
        stretches = self.scheduler.stretches(self._runs, size)
        tasks = (self.scheduler.task(action, *stretch) for stretch in stretches)
        return [task for task in tasks if task.size]
