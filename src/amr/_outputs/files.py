"""Results in files, which the workers write."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from amr._base.errors import Error
from amr._base.urls import decoded
from amr._base.waits import in_thread
from amr._engine.driver import drive
from amr._engine.output import Output
from amr._engine.partitions import Partitions
from amr._engine.scheduler import Stretch
from amr._formats.writing import RowWriter
from amr._model.job import Job
from amr._operators.order import RowOrder
from amr._operators.program import Program
from amr._operators.task import Operator, Outcome, Task
from amr._operators.writing import Layout, run_sort, run_survey, run_write
from amr._plan import Wanted, compile_plan, default_partitions
from amr._rows.shape import PAIRS, Shape
from amr._rows.survey import Survey
from amr._runs.runs import Run, total_size
from amr._stats.stats import Stats
from amr._storage.opening import StorageOptions
from amr._storage.publishing import Destination, is_pattern

_LEAST_SURVEYED = 256 * 1024  # bytes that are worth a task


class Files(Output):
    def __init__(
        self,
        to: str,
        writer: RowWriter,
        shape: Shape,
        overwrite: bool,
        options: StorageOptions,
        order: RowOrder | None = None,
    ) -> None:
        if writer.line is not None and shape.key_columns is not None:
            raise ValueError("a format function is given pairs, not rows; leave out key_columns")
        if writer.line is not None or not (writer.typed or shape.is_table):
            writer, shape = replace(writer, of_pairs=True), PAIRS
        if order and shape.columns and (problem := order.unknown(shape.header)):
            raise ValueError(problem)
        self._order = order
        self._to, self._writer, self._shape = to, writer, shape
        self._is_sharded = is_pattern(decoded(to))
        self._overwrite, self._options = overwrite, options
        self._written: dict[int, str] = {}

    def equip(self, program: Program) -> Program:
        return program._replace(writer=self._writer, storage_options=self._options)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        settings, step = self.stage.settings, self.stage.step
        count = step.partitions if step.keyed else settings.partitions
        count = count or default_partitions(settings, self.scheduler.size)
        self._destination = Destination(self._to, count, self._overwrite, self._options)
        try:
            await in_thread(self._destination.prepare)
            yield
            written = [name for _, name in sorted(self._written.items())]
            await in_thread(self._destination.commit, written)
        finally:
            await in_thread(self._destination.clean)

    async def deliver(self, results: Partitions) -> None:
        destination, shape, order = self._destination, self._shape, self._order
        runs, survey = results.all_runs(), Survey(shape.header)
        if self.scheduler.tally.yielded and not shape.whole:
            shape = shape._replace(several=True)
        needs_columns = self._writer.needs_columns or order is not None
        surveyed = (needs_columns and not shape.whole) or shape.repeats is None

        async def accept(number: int, outcome: Outcome) -> None:
            self._written[number] = outcome.value
            self.delivered += outcome.tally.keys

        size = total_size(runs) * (1 + surveyed + 3 * (order is not None))
        async with self.scheduler.phase("write", size=size):
            if surveyed:
                shape, survey = await self._survey(shape, runs)
            if order is None:
                files = self._files(results)
            else:
                files = await self._sorted(shape, order, runs)
                shape = Shape(key_columns=())
            layout = Layout(destination.staging, shape, survey, order)
            tasks = [
                self.scheduler.task(partial(run_write, layout, name), *stretch)
                for name, stretch in zip(destination.names, files, strict=True)
            ]
            await self.scheduler.run(tasks, accept)

    def _files(self, results: Partitions) -> list[Stretch]:
        if not self._is_sharded:
            files = [results.all_runs()]
        elif self.stage.step.keyed:
            files = results.by_partition()
        else:
            files = _shares(results.all_runs(), len(self._destination.names))
        return [(self.stage.as_inputs(runs), b"", None) for runs in files]

    async def _survey(self, shape: Shape, runs: list[Run]) -> tuple[Shape, Survey]:
        """The columns of all files, and whether the values repeat the key."""
        typed = self._writer.typed
        tasks = await in_thread(self._tasks, runs, lambda _: partial(run_survey, shape, typed))
        if None in (surveys := await self.scheduler.gather(tasks)):
            again = partial(run_survey, shape := shape._replace(repeats=False), typed)
            tasks = [task._replace(action=again, size=0) for task in tasks]
            surveys = await self.scheduler.gather(tasks)
        survey = await in_thread(reduce, Survey.absorb, surveys, Survey(shape.header))
        has_rows = any(each.fields for each in surveys)
        if self._order and has_rows and (problem := self._order.unknown(survey.fields)):
            raise Error(problem)
        return shape, survey if survey.fields else Survey(["value"])  # other tools need a column

    async def _sorted(self, shape: Shape, order: RowOrder, runs: list[Run]) -> list[Stretch]:
        """Each task sorts a stretch of the rows, and each file merges a range of what they make."""
        made, count = self.store.partitions(self.stage), len(self._destination.names)

        async def accept(number: int, outcome: Outcome) -> None:
            self.delivered += outcome.value  # the files will count the rows
            await made.accept(number, outcome.runs)

        tasks = await in_thread(self._tasks, runs, lambda n: partial(run_sort, shape, order, n))
        await self.scheduler.run(tasks, accept)
        runs = made.all_runs()
        files = await in_thread(self.scheduler.stretches, runs, total_size(runs) // count + 1)
        return files + [([], b"", None)] * (count - len(files))

    def _tasks(self, runs: list[Run], action: Callable[[int], Operator]) -> list[Task]:
        """One for each stretch of the rows, in order. `action` gets its number."""
        total = total_size(runs)
        size = max(total // (2 * self.scheduler.size), _LEAST_SURVEYED)
        if self.stage.step.keyed:
            stretches = self.scheduler.stretches(runs, size)
        else:
            shares = filter(None, _shares(runs, total // size + 1))
            stretches = [(self.stage.as_inputs(share), b"", None) for share in shares]
        tasks = [self.scheduler.task(action(n), *stretch) for n, stretch in enumerate(stretches)]
        # Neighbours share pages, which progress must count once.
        return [task._replace(size=total // len(tasks)) for task in tasks]

    async def write(self, job: Job[Any, Any]) -> Stats:
        return await drive(compile_plan(job, Wanted.AT_THE_END), self)


def _shares(runs: list[Run], count: int) -> list[list[Run]]:
    """The runs in order, in lists of about equal size."""
    shares: list[list[Run]] = [[] for _ in range(count)]
    total, before = total_size(runs), 0
    for run in runs:
        shares[before * count // total].append(run)
        before += run.size
    return shares
