"""A job from start to end: map, reduce, deliver."""

from array import array
from collections.abc import Awaitable, Callable

from amr._engine.context import Context
from amr._engine.map_phase import run_map_phase
from amr._engine.partitions import Partitions, Receiver, fetched
from amr._engine.progress import timed
from amr._engine.reduce_phase import run_reduce_phase, task_over
from amr._engine.scheduler import Scheduler
from amr._engine.stages import Stage
from amr._executors.waiting import in_thread
from amr._io.destination import PLACEHOLDER, Destination
from amr._io.runs import Run
from amr._model.functions import is_async
from amr._model.gauge import new_gauge
from amr._model.result import Batch
from amr._tasks.merging import merge_of, take
from amr._tasks.task import Outcome, Task, Write

Emit = Callable[[Batch], Awaitable[None]]


async def run_stage(context: Context, stage: Stage, receive: Receiver, prompt: bool) -> None:
    """Compute a stage, and all that it reads from, and hand its results to `receive` as runs."""
    if stage.job.reducer is None:
        await run_mapper(context, stage, receive, prompt)
        return
    sides = []
    for side in stage.sides:
        sides.append(shuffled := Partitions(context, side))
        await run_mapper(context, side, shuffled.accept, prompt=False)
    await run_reduce_phase(context, stage, sides, receive, prompt)
    for shuffled in sides:
        await shuffled.release()


async def run_mapper(context: Context, stage: Stage, receive: Receiver, prompt: bool) -> None:
    if not stage.parents:
        await run_map_phase(context, stage, [], receive, prompt)
        return
    upstream = await stored(context, stage.parents[0])
    await run_map_phase(context, stage, upstream.all_runs(), receive, prompt)
    await upstream.release()


async def stored(context: Context, stage: Stage) -> Partitions:
    results = Partitions(context, stage)
    await run_stage(context, stage, results.accept, prompt=False)
    return results


async def deliver(context: Context, emit: Emit, ordered: bool) -> None:
    """Run the job and give its results to `emit`, which holds the job back while it waits."""
    stage = context.last

    async def decode(number: int, runs: list[Run]) -> None:
        runs = await fetched(context, stage, runs)
        homes, gauge = [run.partition for run in runs], new_gauge()
        merge = None

        def next_batch() -> tuple[Batch, bool]:
            nonlocal merge
            merge = merge or merge_of(runs, context.codec, gauge)
            keys, values, sources = take(merge)
            partitions = array("H", map(homes.__getitem__, sources))
            return Batch(tuple(keys), tuple(values), partitions), merge.peek() is None

        ended = not runs
        while not ended:
            batch, ended = await in_thread(next_batch, gauge=gauge)
            await emit(batch)
        await context.release(runs)

    async with context.opened():
        # Any partition may hold the first key, so ordered results wait for every reduce task.
        if ordered and stage.keyed and not is_async(stage.job.reducer):
            results = await stored(context, stage)
            with timed(stage, "deliver"):
                await decode(0, results.all_runs())
        else:
            await run_stage(context, stage, decode, prompt=True)


async def write_files(context: Context, to: str, overwrite: bool) -> None:
    stage = context.last
    written: dict[int, str] = {}
    async with context.opened():
        destination = Destination(to, stage.partitions, overwrite, context.storage_options)
        try:
            await in_thread(destination.prepare)
            results = await stored(context, stage)
            files = results.by_partition() if PLACEHOLDER in to else [results.all_runs()]
            tasks = [
                task_over(stage, Write(destination.staging, name), stage.as_inputs(runs))
                for name, runs in zip(destination.names, files, strict=True)
            ]
            async with context.reporter.phase(stage, "write") as phase:
                phase.total_bytes = sum(task.size for task in tasks)

                async def accept(number: int, task: Task, outcome: Outcome) -> None:
                    written[number] = outcome.value
                    phase.advance(outcome.stats.keys, task.size)

                await Scheduler(context, stage, accept).run(tasks)
                await in_thread(destination.commit, [written[i] for i in range(len(tasks))])
        finally:
            await in_thread(destination.clean)
