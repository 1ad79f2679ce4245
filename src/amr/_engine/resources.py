"""What a job holds while it runs, and how the memory budget is shared."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from amr._base.machine import DEFAULT_MEMORY
from amr._base.waits import in_thread, load, task_group
from amr._engine.executors import executors_for
from amr._engine.inputs.files import input_files
from amr._engine.inputs.piped import check_one_clock
from amr._engine.partitions import Store
from amr._engine.scheduler import Scheduler
from amr._executors.executor import Executor
from amr._executors.loop.executor import LoopExecutor
from amr._formats.registry import module_of
from amr._model.checkpoint import Checkpoint
from amr._model.sources import FileSource, ItemSource
from amr._observers.events import Events
from amr._observers.ledger import Ledger
from amr._observers.recorder import Recorder
from amr._operators.program import Program, Step
from amr._plan import Plan, Stage
from amr._runs.runs import Space
from amr._runs.scratch import Scratch
from amr._storage.opening import InputFile, open_tars
from amr._storage.temporary import temp_folder

if TYPE_CHECKING:
    from amr._checkpoint.checkpoints import Checkpoints


@dataclass
class Resources:
    plan: Plan  # with its partitions settled
    schedulers: list[Scheduler]  # one for each stage
    store: Store
    _scratch: Scratch
    _share: int  # of the memory budget, for each task that may be running

    @asynccontextmanager
    async def running(self, equip: Callable[[Program], Program]) -> AsyncIterator[None]:
        """Give each executor the code of its own stages. The last stage's is equipped too."""
        loop = self.schedulers[-1].loop
        steps: dict[Executor, dict[int, Step]] = {it.executor: {} for it in self.schedulers}
        steps[loop] = {stage.number: stage.step for stage in self.plan.stages}
        for it in self.schedulers:
            steps[it.executor][it.stage.number] = it.stage.step.without_async()
        async with AsyncExitStack() as stack:
            for executor, its in steps.items():
                saves = any(self.schedulers[number].checkpoints for number in its)
                program = Program(its, self._space(executor), notes_reads=saves)
                if executor is self.schedulers[-1].executor:
                    program = equip(program)
                await stack.enter_async_context(executor.running(program))
            yield

    def _space(self, executor: Executor) -> Space:
        share = (None if self.plan.settings.memory else executor.task_memory()) or self._share
        return Space(self._scratch, table=share // 2, keep=int(min(share // 8, executor.hand_over)))


@asynccontextmanager
async def resources(plan: Plan, ledger: Ledger) -> AsyncIterator[Resources]:
    """Half the budget is for the workers' tables, an eighth for the runs they have finished,
    and a quarter for the runs that the store holds."""
    await _claim_sources(plan)
    await load(*{module_of(stage.step.reading.format) for stage in plan.stages})
    settings, events = plan.settings, Events(ledger)
    executors = await executors_for(plan.stages, ledger.codec)
    limits = await _limits(plan, executors)
    sizes = [size for size, _ in limits]
    listed = [await _listed_ahead(stage, executors[stage.number]) for stage in plan.stages]
    plan = plan.for_workers(max(sizes), sum(it.size or 0 for its in listed for it in its or ()))
    scratch, memory = Scratch(settings.temp_dir), settings.memory or DEFAULT_MEMORY

    temp_folder.set(scratch)

    async def remove_scratch() -> None:
        if scratch.exists:
            await in_thread(scratch.remove)

    async with AsyncExitStack() as stack:
        stack.callback(lambda: ledger.stats)  # which brings those already given out up to date
        stack.push_async_callback(remove_scratch)
        stack.push_async_callback(_close_tars)
        if settings.temp_dir or plan.checkpoints:  # a bad one is refused before any work
            await in_thread(os.fspath, scratch)
        saved: dict[int, Checkpoints] = {}
        for checkpoint, stages in plan.checkpoints.items():
            opened = await stack.enter_async_context(_opened(checkpoint, stages, plan, ledger))
            saved |= {stage.number: opened for stage in stages}
        store = Store(scratch, memory // 4, executors, events)
        stack.push_async_callback(store.close)
        loop = LoopExecutor(ledger.codec, saved, ledger.spending)
        tallies = ledger.tallies
        schedulers = [
            Scheduler(it, *limits[n], executors[n], loop, saved.get(n), events, tallies, listed[n])
            for n, it in enumerate(plan.stages)
        ]
        events.observers.append(Recorder(plan, sizes, ledger.stats))
        if settings.progress:
            await load("amr._observers.progress")
            from amr._observers.progress import Reporter

            group = await stack.enter_async_context(task_group())
            events.observers.append(Reporter(plan, executors, loop, tallies, group))
        at_once = sum(size for size, _ in set(limits))
        yield Resources(plan, schedulers, store, scratch, memory // at_once)


async def _listed_ahead(stage: Stage, executor: Executor) -> list[InputFile] | None:
    """On a cluster, the number of partitions depends on the size of the input."""
    has_files = isinstance(stage.job.source, FileSource) and not stage.step.reading.follow
    return await input_files(stage) if has_files and not executor.local else None


async def _claim_sources(plan: Plan) -> None:
    readers: dict[int, Stage] = {}  # of open files
    for stage in plan.stages:
        if isinstance(source := stage.job.source, ItemSource):
            source.claim()
        for given in source.inputs if isinstance(source, FileSource) else ():
            if not isinstance(given, str) and readers.setdefault(id(given), stage) is not stage:
                raise ValueError("two stages cannot read one open file; give them its path")
        await check_one_clock(stage)


async def _limits(plan: Plan, executors: list[Executor]) -> list[tuple[int, asyncio.Semaphore]]:
    """How many tasks each stage may run at once, and the slots for them."""
    available = {executor: await executor.default_workers() for executor in set(executors)}
    slots: dict[object, asyncio.Semaphore] = {}
    limits = []
    for stage, executor in zip(plan.stages, executors, strict=True):
        size = stage.settings.workers or available[executor]
        is_own = stage is not plan.stages[-1] and "workers" in stage.job.options
        owner = stage if is_own else (executor, size)
        limits.append((size, slots.setdefault(owner, asyncio.Semaphore(size))))
    return limits


@asynccontextmanager
async def _opened(
    checkpoint: Checkpoint, stages: list[Stage], plan: Plan, ledger: Ledger
) -> AsyncIterator["Checkpoints"]:
    await load("amr._checkpoint.checkpoints")
    from amr._checkpoint.checkpoints import Checkpoints

    checkpoints = Checkpoints(checkpoint, ledger.codec)
    try:
        await in_thread(checkpoints.open, plan.stages, stages)
        yield checkpoints
        await in_thread(checkpoints.finish)
    finally:
        await in_thread(checkpoints.close)


async def _close_tars() -> None:
    if open_tars:
        await in_thread(open_tars.clear)
