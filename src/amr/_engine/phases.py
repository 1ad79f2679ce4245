"""The phases of a stage, each from its inputs to runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sized
from contextlib import asynccontextmanager
from functools import partial

from amr._base.errors import InputError
from amr._base.waits import task_group
from amr._engine.combiners import combiners
from amr._engine.inputs.planner import Planner, Tasks, task_over
from amr._engine.live.idle import IdleWatch
from amr._engine.live.reducers import Reducers
from amr._engine.output import Output
from amr._engine.partitions import Partitions, Receiver, Store
from amr._engine.scheduler import Accept, Scheduler
from amr._fields.fields import check_found
from amr._model.sources import FileSource, ItemSource
from amr._operators.folding import wanted_fields
from amr._operators.joining import columns_of
from amr._operators.task import (
    Action,
    Flow,
    MergeRuns,
    Outcome,
    Pair,
    Reduce,
    ReduceAll,
    SurveySides,
    Task,
)
from amr._plan import Stage
from amr._rows.pairing import Pairing
from amr._runs.runs import Run, total_size
from amr._stats.words import visible

Inputs = list[tuple[Stage, Partitions]]  # each with the stage that made it


async def map_phase(
    stage: Stage, flow: Flow, inputs: Inputs, workers: Scheduler, store: Store, receive: Receiver
) -> None:
    async with _map_tasks(Planner(stage, flow, workers), stage, inputs, workers, store) as tasks:
        await workers.run(stage, tasks, _runs_to(receive), flow.in_order)


async def fold_phase(
    output: Output,
    stage: Stage,
    flow: Flow,
    inputs: Inputs,
    workers: Scheduler,
    store: Store,
    receive: Receiver,
) -> None:
    """Map, and merge states meanwhile. Results come as windows close, or else at the end."""
    reducers = Reducers(stage, workers, store, receive, output.buffer)
    watch = IdleWatch(reducers.clock)
    planner = Planner(stage, flow, workers, watch.over)
    async with _map_tasks(planner, stage, inputs, workers, store) as tasks:
        async with reducers.running(), watch.running():
            await output.watch(reducers, planner.tail)
            while True:
                await workers.run(stage, tasks, reducers.accept, in_order=True)
                if reducers.clock and watch.falling_idle:
                    reducers.clock.set_idle(watch.falling_idle, watch.logs())
                    if await reducers.close_passed():
                        output.save_soon()
                elif planner.tail:  # which has only paused
                    await output.save()
                else:
                    break
        await reducers.close_all()


@asynccontextmanager
async def _map_tasks(
    planner: Planner, stage: Stage, inputs: Inputs, workers: Scheduler, store: Store
) -> AsyncIterator[Tasks]:
    source = stage.job.source
    records = size = None
    if isinstance(source, ItemSource):
        records = len(source.iterable) if isinstance(source.iterable, Sized) else None
        planned = planner.items(source)
    elif isinstance(source, FileSource) and source.reading.follow:
        planned = planner.followed(source)
    elif isinstance(source, FileSource):
        files = await workers.listings.take(stage)
        if all(file.size is not None for file in files):
            size = sum(file.size or 0 for file in files)
        planned = planner.files(files)
    else:
        ((parent, results),) = inputs
        size = total_size(results.all_runs())
        planned = planner.results(parent, results.all_runs(), store)
    async with workers.events.phase(stage.number, "map", records, size), planned as tasks:
        if planner.tail:  # which never ends
            async with task_group() as group:
                group.create_task(_warn_of_missing_field(stage, workers))
                yield tasks
        else:
            yield tasks
    _check_fields(stage, workers)


def _check_fields(stage: Stage, workers: Scheduler) -> None:
    tally = workers.tallies[stage.number]
    wanted = wanted_fields(stage.step.mapper, stage.step.reducer)
    check_found(wanted, tally.fields_found, tally.fields_seen)


async def _warn_of_missing_field(stage: Stage, workers: Scheduler) -> None:
    """It is no error while a later record may have it."""
    while not ((tally := workers.tallies[stage.number]).fields_found or tally.fields_seen):
        await asyncio.sleep(0.5)
    try:
        _check_fields(stage, workers)
    except InputError as error:
        logging.getLogger("amr").warning("follow=True: so far, %s", visible(str(error)))


async def reduce_phase(
    stage: Stage, flow: Flow, inputs: Inputs, workers: Scheduler, store: Store, receive: Receiver
) -> None:
    sides = [side for _, side in inputs]
    pairing = stage.step.reducer if isinstance(stage.step.reducer, Pairing) else None
    size = sum(total_size(side.all_runs()) for side in sides) * (2 if pairing else 1)
    async with workers.events.phase(stage.number, "reduce", size=size):
        for side in sides:
            await side.shuffle()
        if stage.step.reduces_on_loop:
            merged = [await _merged(stage, side, workers, store) for side in sides]
            async with combiners(stage, workers) as plain:
                task = Task(stage.number, ReduceAll(flow, plain), merged)
                await workers.run(stage, [task], _runs_to(receive))
            await store.release([run for runs in merged for run in runs])
            return
        by_partition = zip(*(side.by_partition() for side in sides), strict=True)
        filled = {i: list(runs) for i, runs in enumerate(by_partition) if any(runs)}
        form = workers.tallies[stage.number].time_form
        action: Callable[[int], Action] = partial(Reduce, time_form=form)
        if pairing and filled:
            # A partition that lacks a side must still know that side's columns.
            tasks = [task_over(stage, SurveySides(), runs) for runs in filled.values()]
            action = partial(Pair, columns=columns_of(pairing, await workers.gather(stage, tasks)))
        tasks = [task_over(stage, action(i), runs) for i, runs in filled.items()]
        await workers.run(stage, tasks, _runs_to(receive))


async def _merged(stage: Stage, side: Partitions, workers: Scheduler, store: Store) -> list[Run]:
    """One run for each partition, made by the executor, so that the loop merges only those."""
    merged = store.partitions(stage)
    tasks = [task_over(stage, MergeRuns(), [runs]) for runs in side.by_partition() if runs]
    await workers.run(stage, tasks, _runs_to(merged.accept))
    await side.release()
    return await store.fetched(stage, merged.all_runs())


def _runs_to(receive: Receiver) -> Accept:
    async def accept(number: int, outcome: Outcome) -> None:
        if outcome.runs:
            await receive(number, outcome.runs)

    return accept
