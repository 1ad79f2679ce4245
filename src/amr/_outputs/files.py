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
from amr._engine.scheduler import task_over
from amr._formats.writing import RowWriter
from amr._model.job import Job
from amr._operators.order import RowOrder
from amr._operators.program import Program
from amr._operators.task import Action, Outcome, SortRows, SurveyRows, Task, Write
from amr._plan import Wanted, compile_plan, default_partitions
from amr._rows.shape import PAIRS, Shape
from amr._rows.survey import Survey
from amr._runs.runs import Run, key_ranges, total_size
from amr._stats.stats import Stats
from amr._storage.opening import StorageOptions
from amr._storage.publishing import Destination
from amr._storage.shards import is_pattern

_Stretch = tuple[list[list[Run]], bytes, bytes | None]  # merges to read in turn, from key to key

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
        stage, destination, shape, order = self.stage, self._destination, self._shape, self._order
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
            tasks = [
                task_over(
                    stage, Write(destination.staging, name, shape, survey, order, low, high), inputs
                )
                for name, (inputs, low, high) in zip(destination.names, files, strict=True)
            ]
            await self.scheduler.run(tasks, accept)

    def _files(self, results: Partitions) -> list[_Stretch]:
        if not self._is_sharded:
            files = [results.all_runs()]
        elif self.stage.step.keyed:
            files = results.by_partition()
        else:
            files = _shares(results.all_runs(), len(self._destination.names))
        return [(self.stage.as_inputs(runs), b"", None) for runs in files]

    async def _survey(self, shape: Shape, runs: list[Run]) -> tuple[Shape, Survey]:
        """The columns of all files, and whether the values repeat the key."""

        def action(_: int, low: bytes, high: bytes | None) -> Action:
            return SurveyRows(shape, self._writer.typed, low, high)

        surveys = await self.scheduler.gather(await in_thread(self._tasks, runs, action))
        if None in surveys:
            shape = shape._replace(repeats=False)
            tasks = await in_thread(self._tasks, runs, action)
            surveys = await self.scheduler.gather([task._replace(size=0) for task in tasks])
        survey = await in_thread(reduce, Survey.absorb, surveys, Survey(shape.header))
        has_rows = any(each.fields for each in surveys)
        if self._order and has_rows and (problem := self._order.unknown(survey.fields)):
            raise Error(problem)
        return shape, survey if survey.fields else Survey(["value"])  # other tools need a column

    async def _sorted(self, shape: Shape, order: RowOrder, runs: list[Run]) -> list[_Stretch]:
        """Each task sorts a stretch of the rows, and each file merges a range of what they make."""
        made, count = self.store.partitions(self.stage), len(self._destination.names)

        async def accept(number: int, outcome: Outcome) -> None:
            self.delivered += outcome.tally.keys - outcome.value  # the files will count the rows
            await made.accept(number, outcome.runs)

        tasks = await in_thread(self._tasks, runs, partial(SortRows, shape, order))
        await self.scheduler.run(tasks, accept)
        runs = self.scheduler.executor.as_one(made.all_runs())
        ranges = await in_thread(lambda: [*key_ranges(runs, total_size(runs) // count + 1)])
        files: list[_Stretch] = [([within], low, high) for within, low, high in ranges]
        return files + [([], b"", None)] * (count - len(files))

    def _tasks(
        self, runs: list[Run], action: Callable[[int, bytes, bytes | None], Action]
    ) -> list[Task]:
        """One for each stretch of the rows, in order. `action` gets its number and its keys."""
        stage = self.stage
        size = max(total_size(runs) // (2 * self.scheduler.size), _LEAST_SURVEYED)
        stretches: list[_Stretch]
        if stage.step.keyed:
            ranges = key_ranges(self.scheduler.executor.as_one(runs), size)
            stretches = [([within], low, high) for within, low, high in ranges]
        else:
            shares = filter(None, _shares(runs, total_size(runs) // size + 1))
            stretches = [(stage.as_inputs(share), b"", None) for share in shares]
        tasks = [
            task_over(stage, action(number, low, high), inputs)
            for number, (inputs, low, high) in enumerate(stretches)
        ]
        # Neighbours share pages, which progress must count once.
        return [task._replace(size=total_size(runs) // len(tasks)) for task in tasks]


async def write_to(files: Files, job: Job[Any, Any]) -> Stats:
    return await drive(compile_plan(job, Wanted.AT_THE_END), files)


def _shares(runs: list[Run], count: int) -> list[list[Run]]:
    """The runs in order, in lists of about equal size."""
    shares: list[list[Run]] = [[] for _ in range(count)]
    total, before = total_size(runs), 0
    for run in runs:
        shares[before * count // total].append(run)
        before += run.size
    return shares
