"""A job, with the jobs it reads from, as a list of stages."""

from dataclasses import dataclass, field
from typing import Any

from amr._folds.basic import Collect
from amr._model.fold import Fold
from amr._model.functions import is_async, name_of
from amr._model.job import Job, JobSource, JoinSource
from amr._model.options import Settings
from amr._model.sources import ItemSource
from amr._model.stats import Stats
from amr._operators.program import Step
from amr._runs.runs import Run


@dataclass(eq=False)
class Stage:
    job: Job[Any, Any]
    settings: Settings
    parents: list["Stage"]  # the job that it reads, or the sides that it joins
    keyed: bool  # whether its pairs are grouped by key
    live: bool = False
    number: int = 0
    partitions: int = 0
    stats: Stats = field(default_factory=Stats)

    @property
    def sides(self) -> list["Stage"]:
        """The stages whose pairs its reducer reads."""
        return self.parents if isinstance(self.job.source, JoinSource) else [self]

    def as_inputs(self, results: list[Run]) -> list[list[Run]]:
        """Its results as merges to read in turn: one of all, or one of each if unsorted."""
        return [results] if self.keyed else [[run] for run in results]

    def step(self) -> Step:
        job, settings = self.job, self.settings
        # Collecting is what the kernel does without a combiner, and sorted values cannot be
        # combined before all are there. A live view has states for both all the same.
        combines = isinstance(job.reducer, Fold) and (
            self.live or (type(job.reducer) is not Collect and settings.sort_key is None)
        )
        return Step(
            mapper=None if is_async(job.mapper) else job.mapper,
            reducer=None if is_async(job.reducer) else job.reducer,
            combiner=job.reducer if combines and isinstance(job.reducer, Fold) else None,
            reading=job.source.reading,
            batch=job.source.batch,
            keyed=self.keyed,
            partitions=self.partitions,
            partitioner=settings.partitioner,
            sort_key=settings.sort_key,
            retry=settings.retry,
            timeout=settings.timeout,
            max_errors=settings.max_errors,
        )


def list_stages(job: Job[Any, Any]) -> list[Stage]:
    """In the order in which they start. The last is the job itself."""
    stages: list[Stage] = []

    def add(job: Job[Any, Any], join: Settings | None = None) -> Stage:
        settings, parents = Settings(job.options), []
        if join is not None:  # equal keys must meet in one partition
            settings.partitions, settings.partitioner = join.partitions, join.partitioner
            if "sort_values" not in job.options:
                settings.sort_key = join.sort_key
        if isinstance(job.source, JobSource):
            parents = [add(job.source.job)]
        elif isinstance(job.source, JoinSource):
            parents = [add(side, settings) for side in job.source.sides]
        keyed = join is not None or job.reducer is not None
        stages.append(Stage(job, settings, parents, keyed, number=len(stages)))
        return stages[-1]

    add(job)
    return stages


def check_stages(stages: list[Stage], can_kill: bool) -> None:
    """Refuse options that could only be ignored."""
    for stage in stages:
        job, settings = stage.job, stage.settings
        if not stage.keyed and (settings.sort_key or settings.partitioner):
            raise ValueError("sort_values and partitioner need a reducer, or a join")
        if stage.live and settings.sort_key:
            raise ValueError("amr.live folds values as they come, so it cannot sort them")
        for role, function in ("mapper", job.mapper), ("reducer", job.reducer):
            plain = function is not None and not is_async(function)
            if settings.timeout and plain and not can_kill and not isinstance(function, Fold):
                raise ValueError(
                    f"timeout cannot stop the {role} {name_of(function)} on a thread or on Dask; "
                    'use executor="processes", or make it an `async def` function'
                )


def claim_iterators(stages: list[Stage]) -> None:
    for stage in stages:
        if isinstance(stage.job.source, ItemSource):
            stage.job.source.claim()
