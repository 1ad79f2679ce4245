"""The map phase: from a source to runs, by the executor or, for an async mapper, on the loop."""

from collections.abc import Sized
from contextlib import AbstractAsyncContextManager

from amr._engine.async_mapper import map_on_loop
from amr._engine.context import Context
from amr._engine.feeds import LINGER, Feed, Pace, chunk_feed, item_feed
from amr._engine.partitions import Receiver, fetched
from amr._engine.planner import plan_files, plan_results
from amr._engine.scheduler import Scheduler
from amr._model.functions import is_async
from amr._model.gauge import BYTES
from amr._model.sources import FileSource, ItemSource
from amr._model.stats import absorb
from amr._observers.progress import Phase
from amr._operators.mapping import read_chunks
from amr._operators.task import MapChunks, MapFiles, MapResults, Outcome, Task
from amr._plan.plan import Stage
from amr._readers.listing import list_files
from amr._readers.splits import whole
from amr._runs.runs import Run, total_size
from amr._waiting import in_thread

_MAX_ITEMS = 10_000  # in one task; of their size nothing is known
_MAX_LINES = 200_000


async def run_map_phase(
    context: Context, stage: Stage, upstream: list[Run], receive: Receiver, prompt: bool
) -> None:
    """`prompt` means that someone waits for the pairs: they go in input order, and soon."""
    async with context.reporter.phase(stage, "map") as phase:
        work = await _plan(context, stage, upstream, phase, prompt)
        most = _MAX_ITEMS if isinstance(stage.job.source, ItemSource) else _MAX_LINES
        pace = Pace(0.025 if prompt else 0.2, most, stage.job.source.batch)

        async def accept(number: int, task: Task, outcome: Outcome) -> None:
            absorb(stage.stats, outcome.stats, stage.settings.max_errors)
            phase.advance(outcome.stats.records, outcome.stats.bytes)
            pace.note(task.size, outcome.seconds)
            await receive(number, outcome.runs)

        scheduler = Scheduler(context, stage, accept, in_order=prompt)
        if isinstance(work, list):
            await scheduler.run(work)
            return
        async with work as feed:
            if is_async(stage.job.mapper):
                await map_on_loop(context, stage, feed, phase, receive, prompt)
            else:
                await _map_from_feed(stage, feed, scheduler, pace)
        stage.stats.bytes = phase.done[BYTES]


async def _plan(
    context: Context, stage: Stage, upstream: list[Run], phase: Phase, prompt: bool
) -> list[Task] | AbstractAsyncContextManager[Feed]:
    """Tasks that read their own input where that can be, or else a feed that is read here."""
    source, on_loop = stage.job.source, is_async(stage.job.mapper)
    if isinstance(source, ItemSource):
        phase.total_records = len(source.iterable) if isinstance(source.iterable, Sized) else None
        if source.batch and not prompt:
            return item_feed(source.iterable, None)
        return item_feed(source.iterable, 0 if on_loop and not source.batch else LINGER)
    if isinstance(source, FileSource):
        files = await in_thread(list_files, source.inputs, source.reading.storage_options)
        once_only = any(file.size is None for file in files)
        phase.total_bytes = None if once_only else sum(file.size or 0 for file in files)
        # A task gives its pairs only when it ends, so a prompt job sizes its tasks by time.
        if not (on_loop or once_only or (prompt and not context.checkpoints)):
            return await plan_files(context, stage, files)
        reading = Task(stage.number, MapFiles([whole(file) for file in files]))
    else:
        phase.total_bytes = total_size(upstream)
        if not on_loop:
            return await in_thread(plan_results, context, stage, upstream, prompt)
        runs = await fetched(context, stage, upstream)
        reading = Task(stage.number, MapResults(), stage.parents[0].as_inputs(runs))
    step = context.runtime.program.steps[stage.number]
    chunks = read_chunks(reading, step, context.codec, phase.done)
    return chunk_feed(chunks, phase.done, prompt=(prompt or on_loop) and not source.batch)


async def _map_from_feed(stage: Stage, feed: Feed, scheduler: Scheduler, pace: Pace) -> None:
    async def next_task() -> Task | None:
        chunks = await feed.take(pace.records)
        size = sum(len(chunk) for chunk in chunks)
        return Task(stage.number, MapChunks(chunks), size=size) if chunks else None

    await scheduler.run_as_they_come(next_task)
