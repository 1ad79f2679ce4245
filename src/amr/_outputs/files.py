"""Results in files, which the workers write."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amr._engine.output import Output
from amr._engine.partitions import Partitions
from amr._engine.planner import task_over
from amr._operators.program import Program
from amr._operators.task import Outcome, Write
from amr._storage import StorageOptions
from amr._waiting import in_thread
from amr._writers.destination import PLACEHOLDER, Destination
from amr._writers.formats import Format


class Files(Output):
    def __init__(self, to: str, format: Format, overwrite: bool, options: StorageOptions) -> None:
        self._to, self._format, self._overwrite, self._options = to, format, overwrite, options
        self._written: dict[int, str] = {}

    def equip(self, program: Program) -> Program:
        return program._replace(format=self._format, storage_options=self._options)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        partitions = self.stage.step.partitions
        self._destination = Destination(self._to, partitions, self._overwrite, self._options)
        try:
            await in_thread(self._destination.prepare)
            yield
            written = [name for _, name in sorted(self._written.items())]
            await in_thread(self._destination.commit, written)
        finally:
            await in_thread(self._destination.clean)

    async def deliver(self, results: Partitions) -> None:
        stage, destination = self.stage, self._destination
        files = results.by_partition() if PLACEHOLDER in self._to else [results.all_runs()]
        tasks = [
            task_over(stage, Write(destination.staging, name), stage.as_inputs(runs))
            for name, runs in zip(destination.names, files, strict=True)
        ]

        async def accept(number: int, outcome: Outcome) -> None:
            self._written[number] = outcome.value
            self.delivered += outcome.tally.keys

        size = sum(task.size for task in tasks)
        async with self.workers.events.phase(stage.number, "write", size=size):
            await self.workers.run(stage, tasks, accept)
