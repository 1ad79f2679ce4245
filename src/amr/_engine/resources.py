"""What a job holds while it runs, and how the memory budget is shared."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from amr._base.machine import DEFAULT_MEMORY
from amr._base.waits import in_thread, load, task_group
from amr._engine.executors import executor_for
from amr._engine.inputs.listings import Listings
from amr._engine.partitions import Store
from amr._engine.scheduler import Scheduler
from amr._model.sources import ItemSource
from amr._observers.events import Events
from amr._observers.ledger import Ledger
from amr._observers.progress import Reporter
from amr._observers.recorder import Recorder
from amr._operators.program import Program
from amr._plan import Plan
from amr._runs.runs import Space
from amr._runs.scratch import Scratch
from amr._storage.opening import open_tars


@asynccontextmanager
async def resources(
    plan: Plan, ledger: Ledger
) -> AsyncIterator[tuple[Plan, Program, Scheduler, Store]]:
    """Half the budget is for the workers' tables, an eighth for the runs they have finished,
    and a quarter for the runs that the store holds."""
    for stage in plan.stages:
        if isinstance(stage.job.source, ItemSource):
            stage.job.source.claim()
    settings, events = plan.settings, Events(ledger)
    executor = await executor_for(settings, ledger.codec)
    available = await executor.default_workers()
    count = settings.workers or available
    listings = Listings()
    size = 0 if executor.local else await listings.total_size(plan.stages)
    plan, scratch = plan.for_workers(count, size), Scratch(settings.temp_dir)
    checkpoints = None
    if settings.checkpoint:
        await load("amr._checkpoint.checkpoints")
        from amr._checkpoint.checkpoints import Checkpoints

        checkpoints = Checkpoints(settings.checkpoint, ledger.codec)
    memory = settings.memory or DEFAULT_MEMORY

    async def remove_scratch() -> None:
        if scratch.exists:
            await in_thread(scratch.remove)

    async with AsyncExitStack() as stack:
        stack.callback(lambda: ledger.stats)  # which brings those already given out up to date
        stack.push_async_callback(remove_scratch)
        stack.push_async_callback(_close_tars)
        if settings.temp_dir or settings.checkpoint:  # a bad one is refused before any work
            await in_thread(os.fspath, scratch)
        if checkpoints is not None:
            stack.push_async_callback(in_thread, checkpoints.close)
            await in_thread(checkpoints.open, plan.stages)
        store = Store(scratch, memory // 4, len(plan.stages), executor, events)
        stack.push_async_callback(store.close)
        scheduler = Scheduler(
            count, executor, checkpoints, events, ledger.tallies, listings, ledger.spending
        )
        events.observers.append(Recorder(plan, count, ledger.stats))
        if settings.progress:
            group = await stack.enter_async_context(task_group())
            reporter = Reporter(
                settings.progress, len(plan.stages), scheduler.gauges, scheduler.activity, group
            )
            events.observers.append(reporter)
        share = (None if settings.memory else executor.task_memory()) or memory // count
        space = Space(scratch, table=share // 2, keep=share // 8)
        steps = [stage.step for stage in plan.stages]
        yield plan, Program(steps, space, notes_reads=bool(checkpoints)), scheduler, store
        if checkpoints is not None:
            await in_thread(checkpoints.finish)


async def _close_tars() -> None:
    if open_tars:
        await in_thread(open_tars.clear)
