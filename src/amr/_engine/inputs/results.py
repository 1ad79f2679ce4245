"""Map tasks over the results of a stage that has ended."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import accumulate, groupby

from amr._base.waits import in_thread
from amr._engine.inputs.builder import TaskBuilder
from amr._engine.partitions import Store
from amr._engine.scheduler import Scheduler, Tasks, task_over
from amr._operators.task import Flow, MapResults, Task
from amr._plan import Stage
from amr._runs.runs import Run, key_ranges, total_size

_EAGER_SPLIT = 2**20


class ResultTasks(TaskBuilder):
    def __init__(
        self,
        stage: Stage,
        flow: Flow,
        scheduler: Scheduler,
        parent: Stage,
        runs: list[Run],
        store: Store,
    ) -> None:
        super().__init__(stage, flow, scheduler)
        self._parent, self._runs, self._store = parent, runs, store

    async def measure(self) -> tuple[None, int]:
        return None, total_size(self._runs)

    @asynccontextmanager
    async def tasks(self) -> AsyncIterator[Tasks]:
        if not self.needs_feed:
            yield await in_thread(self._ranges)
            return
        inputs = self._parent.as_inputs(await self._store.fetched(self.stage, self._runs))
        async with self.read_in_caller(Task(self.stage.number, MapResults(), inputs)) as tasks:
            yield tasks

    def _ranges(self) -> list[Task]:
        """Input order is the parent's key order, so a split is a key range of all partitions."""
        runs, size = self._runs, self.split_size(total_size(self._runs))
        size = min(size, _EAGER_SPLIT) if self.flow.eager else size
        parts: list[tuple[MapResults, list[list[Run]]]] = []
        if self._parent.step.keyed:
            runs = self.scheduler.executor.as_one(runs)
            parts = [(MapResults(low, high), [some]) for some, low, high in key_ranges(runs, size)]
        else:
            starts = accumulate((run.size for run in runs), initial=0)
            for _, group in groupby(runs, key=lambda _: next(starts) // size):
                parts.append((MapResults(), [[run] for run in group]))
        tasks = (task_over(self.stage, *part) for part in parts)
        return [task for task in tasks if task.size]
