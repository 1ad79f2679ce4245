"""The reduce phase: from each side's partitions to runs of results."""

from amr._engine.async_reducer import reduce_on_loop
from amr._engine.context import Context
from amr._engine.partitions import Partitions, Receiver, fetched
from amr._engine.scheduler import Scheduler
from amr._model.functions import is_async
from amr._model.stats import absorb
from amr._operators.task import Action, MergeRuns, Outcome, Reduce, Task
from amr._plan.plan import Stage
from amr._runs.runs import Run, total_size


async def run_reduce_phase(
    context: Context, stage: Stage, sides: list[Partitions], receive: Receiver, prompt: bool
) -> None:
    async with context.reporter.phase(stage, "reduce") as phase:
        if is_async(stage.job.reducer):
            merged = [await _merged(context, stage, side) for side in sides]
            phase.total_bytes = sum(map(total_size, merged))
            await reduce_on_loop(context, stage, merged, phase, receive, prompt)
            await context.release([run for runs in merged for run in runs])
            return

        async def accept(number: int, task: Task, outcome: Outcome) -> None:
            absorb(stage.stats, outcome.stats, stage.settings.max_errors)
            phase.advance(outcome.stats.keys, task.size)
            await receive(number, outcome.runs)

        inputs = zip(*(side.by_partition() for side in sides), strict=True)
        tasks = [task_over(stage, Reduce(i), list(runs)) for i, runs in enumerate(inputs)]
        phase.total_bytes = sum(task.size for task in tasks)
        await Scheduler(context, stage, accept).run([task for task in tasks if task.size])


async def _merged(context: Context, stage: Stage, side: Partitions) -> list[Run]:
    """One run for each partition, made by the executor, so that the caller merges only those."""
    merged = Partitions(context, stage)

    async def accept(number: int, task: Task, outcome: Outcome) -> None:
        absorb(stage.stats, outcome.stats)
        await merged.accept(number, outcome.runs)

    tasks = [task_over(stage, MergeRuns(), [runs]) for runs in side.by_partition() if runs]
    await Scheduler(context, stage, accept).run(tasks)
    await side.release()
    return await fetched(context, stage, merged.all_runs())


def task_over(stage: Stage, action: Action, inputs: list[list[Run]]) -> Task:
    size = sum(map(total_size, inputs))
    return Task(stage.number, action, inputs, size, priority=size)
