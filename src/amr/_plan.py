"""A job, with the jobs it reads from, as stages: defaults filled in, and arguments checked."""

import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count
from typing import IO, Any

from amr._base.counters import ONLY_ASYNC
from amr._base.functions import is_async, name_of
from amr._executors.loop.budget import Limit
from amr._fields.fields import By
from amr._fields.located import Located
from amr._folds.fold import Fold
from amr._formats.follow.checks import check_can_follow
from amr._model.checkpoint import Checkpoint
from amr._model.job import Job, JobSource, JoinSource
from amr._model.options import Settings
from amr._model.result import lacks_records
from amr._model.sources import FileSource, ItemSource, Source
from amr._model.steps import async_steps, is_derived, required_fields, through_last_head
from amr._model.tree import Tree
from amr._model.window import Window
from amr._operators.folding import gains_by_combining, wanted_fields, with_marks
from amr._operators.program import Step
from amr._operators.task import Flow
from amr._rows.shape import Shape
from amr._runs.runs import Run

BULK = Flow(eager=False, in_order=False)
EAGER = Flow(eager=True, in_order=True)
_INHERITED = "executor", "workers", "checkpoint"  # by a stage that does not name its own
_MOST_STAGES = 500
_PARTITION_SIZE = 10**9
_MOST_FOR_A_WORKER = 16  # partitions
_CHECKPOINT_PARTITIONS = 16  # the same on any machine, since saved runs are partitioned


class Wanted(Enum):
    """What the verb wants of the last stage, or a stage of the one that it reads."""

    AT_THE_END = auto()  # all its results
    AS_READY = auto()  # each result, as soon as its order allows
    STATES = auto()  # its fold's states, as the mappers make them
    # The pairs of a stage with no reducer, in input order:
    PIPED_IN_BULK = auto()  # from tasks of the usual length
    PIPED_SOON = auto()  # from short tasks
    PIPED_AS_READY = auto()  # and with no wait for a batch to fill


_PIPED = Wanted.PIPED_IN_BULK, Wanted.PIPED_SOON, Wanted.PIPED_AS_READY


@dataclass(frozen=True, eq=False)
class Stage:
    number: int
    job: Job[Any, Any]
    settings: Settings
    step: Step
    parents: tuple[int, ...]  # the stage that it reads, or the sides that it joins
    # The phases that it has. Output that is eager goes to the verb or the pipe as it comes.
    mapping: Flow | None
    folding: Flow | None  # mapping, with a reducer for each partition beside the mappers
    reducing: Flow | None
    piped: bool  # whether it feeds the next stage while it runs
    awaited: bool  # whether the verb, or a `head`, is waiting for what its mapper makes
    keeps_digests: bool = False  # whether its checkpoint has those of a sync's target

    @property
    def eager(self) -> bool:
        return any(flow and flow.eager for flow in (self.mapping, self.folding, self.reducing))

    @property
    def has_head(self) -> bool:
        return through_last_head(self.job.source.steps) > 0

    @property
    def rows(self) -> Shape | None:
        """If it reads another job's results as rows."""
        return self.job.source.shape if isinstance(self.job.source, JobSource) else None

    def as_inputs(self, results: list[Run]) -> list[list[Run]]:
        """Its results as merges to read in turn: one of all, or one of each if unsorted."""
        return [results] if self.step.keyed else [[run] for run in results]


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]  # each after those that it reads; the last is the job itself
    settings: Settings  # the verb's, of which some span all stages
    limits: tuple[Limit, ...]  # of budgets

    @property
    def has_head(self) -> bool:
        """Whether any stage reads only its first records."""
        return any(stage.has_head for stage in self.stages)

    @property
    def is_sample(self) -> bool:
        """Whether its input is known to lack records, so that `sync` must delete no row."""
        return self.has_head or any(lacks_records(stage.job.source) for stage in self.stages)

    @property
    def checkpoints(self) -> dict[Checkpoint, list[Stage]]:
        """Each with the stages whose work it keeps."""
        kept: dict[Checkpoint, list[Stage]] = {}
        for stage in self.stages:
            if stage.settings.checkpoint:
                kept.setdefault(stage.settings.checkpoint, []).append(stage)
        return kept

    def reader_of(self, stage: Stage) -> int | None:
        return next((it.number for it in self.stages if stage.number in it.parents), None)

    def for_workers(self, workers: int, size: int) -> "Plan":
        """With the partitions that were left open, until the executor had said how large it is."""
        saving = (stage.settings for stage in self.stages if stage.settings.checkpoint)
        default = default_partitions(next(saving, self.settings), workers, size)
        stages = (
            replace(stage, step=stage.step._replace(partitions=stage.step.partitions or default))
            for stage in self.stages
        )
        return replace(self, stages=tuple(stages))


def default_partitions(settings: Settings, workers: int, size: int = 0) -> int:
    """`size` is that of the input, which is measured ahead only for a cluster."""
    for_each = min(max(size // (workers * _PARTITION_SIZE), 2), _MOST_FOR_A_WORKER)
    return _CHECKPOINT_PARTITIONS if settings.checkpoint else max(for_each * workers, 4)


def compile_plan(job: Job[Any, Any], wanted: Wanted) -> Plan:
    stages: list[Stage] = []
    limits: list[Limit] = []
    begun = count(1)

    def add(job: Job[Any, Any], wanted: Wanted, join: Mapping[str, Any] | None = None) -> int:
        if next(begun) > _MOST_STAGES:
            raise ValueError(
                f"a chain may have at most {_MOST_STAGES} jobs, counting each use of one; "
                "run a part of it, and pass its Result as the source of the rest"
            )
        first = len(stages)  # of this job's, among which are those that it reads
        settings = Settings(options := _options_of(job, verbs, join))
        step = _step(job, settings, wanted, keyed=join is not None or job.reducer is not None)
        flows, parents = _flows(step, settings, wanted), []
        piped, eager = wanted in _PIPED, any(flow and flow.eager for flow in flows[:2])
        awaited = wanted is Wanted.PIPED_AS_READY if piped else eager
        if isinstance(source := job.source, JobSource):
            parents = [add(source.job, _wanted_by(step, eager, awaited, source.job))]
        elif isinstance(source, JoinSource):
            parents = [add(side, Wanted.AT_THE_END, options) for side in source.sides]
        stage = Stage(len(stages), job, settings, step, tuple(parents), *flows, piped, awaited)
        stages.append(stage)
        for counter, most in settings.budget.items():
            limits.append(Limit(counter, most, range(first, len(stages))))
            stages[first:] = _under_budget(stages[first:], counter)
        return stage.number

    verbs = job.options
    add(job, wanted)
    settings = stages[-1].settings
    for stage in stages:
        _check(stage)
    if wanted is Wanted.STATES and settings.sort_key:
        raise ValueError("amr.live folds values as they come, so it cannot sort them")
    plan = Plan(tuple(stages), settings, tuple(limits))
    if plan.has_head and any(getattr(it.settings.checkpoint, "prune", False) for it in stages):
        raise ValueError("prune=True would delete the work saved for the records after head()")
    return plan


def _under_budget(stages: list[Stage], counter: str) -> list[Stage]:
    if not any(
        is_async(step.mapper) or is_async(step.reducer) or async_steps(step.reading.steps)
        for step in (stage.step for stage in stages)
    ):
        raise ValueError(f"this job has only plain functions, but {ONLY_ASYNC}")
    return [
        replace(it, step=it.step._replace(budgeted=it.step.budgeted | {counter})) for it in stages
    ]


def _options_of(
    job: Job[Any, Any], verbs: Mapping[str, Any], join: Mapping[str, Any] | None
) -> Mapping[str, Any]:
    inherited = {name: (verbs if join is None else join).get(name) for name in _INHERITED}
    if join is None:
        return {**inherited, **job.options}
    # Equal keys must meet in one partition.
    shared = {name: join.get(name) for name in ("partitions", "partitioner")}
    return {"sort_values": join.get("sort_values"), **inherited, **job.options, **shared}


def _wanted_by(reader: Step, eager: bool, awaited: bool, job: Job[Any, Any]) -> Wanted:
    """What a stage wants of the job that it reads. Short tasks pay only if something would idle."""
    if job.reducer is not None:
        return Wanted.AT_THE_END
    if awaited or through_last_head(reader.reading.steps):
        return Wanted.PIPED_AS_READY
    steps = (*job.source.steps, *reader.reading.steps)
    functions = job.mapper, reader.mapper, *(getattr(it, "function", None) for it in steps)
    return Wanted.PIPED_SOON if eager or any(map(is_async, functions)) else Wanted.PIPED_IN_BULK


def _flows(
    step: Step, settings: Settings, wanted: Wanted
) -> tuple[Flow | None, Flow | None, Flow | None]:
    mapping = None if step.mapper is None else BULK
    if wanted is Wanted.STATES or step.endless:
        return None, EAGER, None
    if wanted in _PIPED:
        return Flow(eager=wanted is not Wanted.PIPED_IN_BULK, in_order=True), None, None
    if step.reducer is None:
        eager = Flow(eager=True, in_order=settings.ordered or not is_async(step.mapper))
        return eager if wanted is Wanted.AS_READY else mapping, None, None
    # Any partition may hold the first key, so ordered results wait for every reduce task.
    # The loop, though, takes the keys of all partitions in order.
    if wanted is Wanted.AS_READY and (step.reduces_on_loop or not settings.ordered):
        return mapping, None, Flow(eager=True, in_order=settings.ordered)
    return mapping, None, BULK


def _step(job: Job[Any, Any], settings: Settings, wanted: Wanted, keyed: bool) -> Step:
    tree = job.reducer if isinstance(job.reducer, Tree) else None
    marks = job.source.reading.decimal, job.source.reading.thousands
    reducer = tree.combine if tree else with_marks(job.reducer, *marks)
    # Sorted values cannot be combined before all are there.
    worth_combining = gains_by_combining(reducer) and settings.sort_key is None
    combines = wanted is Wanted.STATES or settings.window or worth_combining
    return Step(
        mapper=job.mapper,
        reducer=reducer,
        combiner=reducer if combines and isinstance(reducer, Fold) else None,
        tree=tree,
        reading=job.source.reading._replace(
            named=_named_fields(job, reducer), steps=job.source.steps
        ),
        batch=job.source.batch,
        keyed=keyed,
        partitions=(settings.partitions or 0) if keyed else 1,
        partitioner=settings.partitioner,
        sort_key=settings.sort_key,
        window=settings.window,
        retry=settings.retry,
        timeout=settings.timeout,
        max_errors=settings.max_errors,
        concurrency=settings.concurrency,
        endless=wanted is not Wanted.AT_THE_END and _closes_early(job.source, settings.window),
    )


def _closes_early(source: Source, window: Window | None) -> bool:
    """Whether its windows cannot wait for the end of the input, since there may be none."""
    if window is None or (window.lateness == math.inf and not window.idle):
        return False
    return may_not_end(source)


def origin_of(source: Source) -> Source:
    """The source that is read as this one is: its own, or that of the stages which pipe into it."""
    while isinstance(source, JobSource) and source.job.reducer is None:
        if through_last_head(source.steps):
            break
        source = source.job.source
    return source


def may_not_end(source: Source) -> bool:
    if through_last_head((source := origin_of(source)).steps):
        return False
    if isinstance(source, FileSource):
        pipes = (not isinstance(given, str) and _is_pipe(given) for given in source.inputs)
        return source.reading.follow or any(pipes)
    return isinstance(source, ItemSource) and not isinstance(source.iterable, Sized)


def _is_pipe(file: IO[bytes]) -> bool:
    return not (hasattr(file, "seekable") and file.seekable())


def _named_fields(job: Job[Any, Any], reducer: object) -> tuple[str, ...]:
    """The fields that records must have. Only `by` is known to pass its records on to a fold."""
    steps, located = job.source.steps, job.source.reading.located
    taken = [it for it in required_fields(steps) if isinstance(it, str)]
    taken = [it for it in taken if not (located and it.partition(".")[0] in Located._fields)]
    if not isinstance(job.mapper, By) or job.source.batch:
        return tuple(taken)
    prefix = "record." * located
    names = [field for field in wanted_fields(job.mapper, reducer) if isinstance(field, str)]
    names = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    return (*taken, *(name for name in names if not is_derived(name, steps)))


def _check(stage: Stage) -> None:
    """Refuse options that could only be ignored."""
    step, place = stage.step, stage.settings.place
    if stage.settings.checkpoint and place == "dask":
        raise ValueError("checkpoint cannot work on Dask, whose workers share no folder")
    if not step.keyed and (step.sort_key or step.partitioner):
        raise ValueError("sort_values and partitioner need a reducer, or a join")
    if step.window and step.combiner is None:
        raise TypeError("window= takes a fold as the reducer, such as amr.Count() or an amr.Agg")
    if step.window and (step.sort_key or step.partitioner):
        raise ValueError("window= cannot go with sort_values or partitioner")
    if isinstance(source := stage.job.source, FileSource) and step.reading.follow:
        check_can_follow(source)
        if not (stage.has_head or stage.awaited):
            raise ValueError(
                "with follow=True the input never ends, so this would never give a result; read it "
                "with amr.live, or with amr.stream and either window= or no reducer"
            )
    if stage.settings.speculate and place == "threads":
        raise ValueError('speculate=True needs executor="processes" or Dask')
    for role, function in ("mapper", step.mapper), ("reducer", step.reducer):
        plain = function is not None and not is_async(function)
        # Beside an async step, it is plain that the time limit is not meant for amr's own mapper.
        ours = async_steps(step.reading.steps) and getattr(function, "__module__", "")[:4] == "amr."
        if (
            step.timeout
            and plain
            and place != "processes"
            and not (ours or isinstance(function, Fold))
        ):
            raise ValueError(
                f"timeout cannot stop the {role} {name_of(function)} on a thread or on Dask; "
                'use executor="processes", or make it an `async def` function'
            )
