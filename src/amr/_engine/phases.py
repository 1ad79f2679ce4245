"""The phases of a stage, each from its inputs to runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from amr._base.errors import InputError, visible
from amr._base.waits import load, task_group
from amr._engine.combiners import combiners
from amr._engine.inputs.builder import TaskBuilder
from amr._engine.inputs.files import FileTasks
from amr._engine.inputs.items import ItemTasks
from amr._engine.inputs.piped import PipedTasks
from amr._engine.inputs.results import ResultTasks
from amr._engine.output import Output
from amr._engine.partitions import Partitions, Receiver, Store
from amr._engine.pipe import Pipe
from amr._engine.scheduler import Accept, Scheduler, Tasks
from amr._fields.fields import check_found
from amr._model.sources import FileSource, ItemSource, TableSource
from amr._model.steps import after_transforms, hint_for, required_fields
from amr._operators.folding import wanted_fields
from amr._operators.reducing import run_merge
from amr._operators.task import Flow, Outcome, Reduce, ReduceAll, Task
from amr._plan import Stage
from amr._rows.pairing import Pairing
from amr._runs.runs import Run, total_size

Inputs = list[tuple[Stage, Partitions | Pipe]]  # each with the stage that made it


async def map_phase(
    scheduler: Scheduler, inputs: Inputs, store: Store, output: Output, receive: Receiver
) -> None:
    builder = await _builder(scheduler, inputs, store)
    async with _map_tasks(builder) as tasks:
        if tail := builder.tail if scheduler is output.scheduler else None:
            await output.resume(tail)
        await scheduler.run(tasks, _runs_to(receive), builder.flow.in_order)
        while tail:  # which has only paused
            await output.save()
            await scheduler.run(tasks, _runs_to(receive), builder.flow.in_order)


async def fold_phase(
    scheduler: Scheduler, inputs: Inputs, store: Store, output: Output, receive: Receiver
) -> None:
    """Map, and merge states meanwhile. Results come as windows close, or else at the end."""
    await load("amr._engine.live.idle", "amr._engine.live.reducers")
    from amr._engine.live.idle import IdleWatch
    from amr._engine.live.reducers import Reducers

    reducers = Reducers(scheduler, store, receive, output.buffer)
    watch = IdleWatch(reducers.clock)
    builder = await _builder(scheduler, inputs, store)
    builder.through = watch.over
    async with _map_tasks(builder) as tasks:
        async with reducers.running(), watch.running():
            await output.watch(reducers, builder.tail)
            while True:
                await scheduler.run(tasks, reducers.accept, in_order=True)
                if reducers.clock and watch.falling_idle:
                    reducers.clock.set_idle(watch.falling_idle, watch.logs())
                    if await reducers.close_passed():
                        output.save_soon()
                elif builder.tail:  # which has only paused
                    await output.save()
                else:
                    break
        await reducers.close_all()


async def _builder(scheduler: Scheduler, inputs: Inputs, store: Store) -> TaskBuilder:
    match source := scheduler.stage.job.source:
        case TableSource():
            await load("amr._engine.inputs.tables")
            from amr._engine.inputs.tables import TableTasks

            return TableTasks(scheduler)
        case ItemSource():
            return ItemTasks(scheduler, source)
        case FileSource() if source.reading.follow:
            await load("amr._engine.inputs.followed")
            from amr._engine.inputs.followed import FollowedTasks

            return FollowedTasks(scheduler)
        case FileSource():
            return FileTasks(scheduler)
    ((parent, results),) = inputs
    if isinstance(results, Pipe):
        return PipedTasks(scheduler, parent, results, store)
    return ResultTasks(scheduler, parent, results.all_runs(), store)


@asynccontextmanager
async def _map_tasks(builder: TaskBuilder) -> AsyncIterator[Tasks]:
    scheduler, totals = builder.scheduler, await builder.measure()
    async with scheduler.phase("map", *totals), builder.tasks() as tasks:
        if builder.tail:  # which never ends
            async with task_group() as group:
                group.create_task(_warn_of_missing_field(scheduler))
                yield tasks
        else:
            yield tasks
    _check_fields(scheduler)


def _check_fields(scheduler: Scheduler) -> None:
    step, tally = scheduler.stage.step, scheduler.tally
    steps = step.reading.steps
    wanted = [it for at in (0, *after_transforms(steps)) for it in required_fields(steps[at:])]
    if tally.pairs or not steps:  # or else they may have dropped every record
        wanted += wanted_fields(step.mapper, step.reducer)
    check_found(wanted, tally.fields_found, tally.fields_seen, partial(hint_for, steps=steps))


async def _warn_of_missing_field(scheduler: Scheduler) -> None:
    """It is no error while a later record may have it."""
    while not (scheduler.tally.fields_found or scheduler.tally.fields_seen):
        await asyncio.sleep(0.5)
    try:
        _check_fields(scheduler)
    except InputError as error:
        logging.getLogger("amr").warning("follow=True: so far, %s", visible(str(error)))


async def reduce_phase(
    scheduler: Scheduler, flow: Flow, inputs: Inputs, store: Store, receive: Receiver
) -> None:
    stage = scheduler.stage
    sides = [side for _, side in inputs if isinstance(side, Partitions)]  # as all are
    pairing = stage.step.reducer if isinstance(stage.step.reducer, Pairing) else None
    size = sum(total_size(side.all_runs()) for side in sides) * (2 if pairing else 1)
    async with scheduler.phase("reduce", size=size):
        for side in sides:
            await side.shuffle()
        if stage.step.reduces_on_loop:
            merged = [await _merged(stage, side, scheduler, store) for side in sides]
            async with combiners(scheduler) as plain:
                task = Task(stage.number, ReduceAll(flow, plain), merged)
                await scheduler.run([task], _runs_to(receive))
            await store.release([run for runs in merged for run in runs])
            return
        by_partition = zip(*(side.by_partition() for side in sides), strict=True)
        filled = {i: list(runs) for i, runs in enumerate(by_partition) if any(runs)}
        form = scheduler.tally.time_form
        tasks = [scheduler.task(Reduce(i, form), runs) for i, runs in filled.items()]
        if pairing and tasks:
            await load("amr._operators.joining")
            from amr._operators.joining import columns_of, run_pair, run_survey_sides

            # A partition that lacks a side must still know that side's columns.
            surveys = await scheduler.gather([it._replace(action=run_survey_sides) for it in tasks])
            pair = partial(run_pair, columns_of(pairing, surveys))
            tasks = [it._replace(action=pair) for it in tasks]
        await scheduler.run(tasks, _runs_to(receive))


async def _merged(stage: Stage, side: Partitions, scheduler: Scheduler, store: Store) -> list[Run]:
    """One run for each partition, made by the executor, so that the loop merges only those."""
    merged = store.partitions(stage)
    tasks = [scheduler.task(run_merge, [runs]) for runs in side.by_partition() if runs]
    await scheduler.run(tasks, _runs_to(merged.accept))
    await side.release()
    return await store.fetched(stage, merged.all_runs())


def _runs_to(receive: Receiver) -> Accept:
    async def accept(number: int, outcome: Outcome) -> None:
        if outcome.runs:
            await receive(number, outcome.runs)

    return accept
