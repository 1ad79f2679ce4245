"""A job from start to end: map, reduce, deliver."""

from amr._engine.context import Context
from amr._engine.map_phase import run_map_phase
from amr._engine.partitions import Partitions, Receiver, fetched
from amr._engine.reduce_phase import run_reduce_phase, task_over
from amr._engine.scheduler import Scheduler
from amr._model.functions import is_async
from amr._model.machine import cores
from amr._observers.progress import timed
from amr._operators.task import Outcome, Task, Write
from amr._outputs.decoding import Emit, decode
from amr._plan.plan import Stage
from amr._runs.runs import Run
from amr._waiting import has_gil, in_thread
from amr._writers.destination import PLACEHOLDER, Destination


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


async def deliver(context: Context, emit: Emit, ordered: bool, kept: bool = False) -> None:
    """Run the job and give its results to `emit`, which holds the job back while it waits.

    Results that are all `kept` anyway may be decoded ahead of `emit`.
    """
    stage = context.last

    async def receive(number: int, runs: list[Run], threads: int = 1) -> None:
        runs = await fetched(context, stage, runs)
        await decode(runs, context.codec, emit, threads)
        await context.release(runs)

    async with context.opened():
        # Any partition may hold the first key, so ordered results wait for every reduce task.
        if ordered and stage.keyed and not is_async(stage.job.reducer):
            results = await stored(context, stage)
            threads = min(context.workers, cores()) if kept and not has_gil() else 1
            with timed(stage, "deliver"):
                await receive(0, results.all_runs(), threads)
        else:
            await run_stage(context, stage, receive, prompt=True)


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
