"""Telling a callback or a bar how far each phase has come."""

import asyncio
import inspect
import time
from dataclasses import dataclass, field

from amr._base.counters import add_counts
from amr._base.errors import Place
from amr._base.gauge import BYTES, RECORDS
from amr._base.waits import in_thread
from amr._executors.executor import Executor
from amr._executors.loop.executor import LoopExecutor
from amr._observers.bar import Bar
from amr._observers.events import Began, Ended, Event, Observer, Worked
from amr._operators.errors import task_error
from amr._operators.tally import Tally
from amr._plan import Plan
from amr._stats.stats import Progress

_INTERVAL = 0.1


@dataclass
class _Phase:
    began: Began
    records: int = 0  # of the tasks that are done
    bytes: int = 0
    ended: asyncio.Future[bool] = field(default_factory=asyncio.Future)  # whether it finished


class Reporter(Observer):
    """Adds the work that is done to what is on the gauges of the running tasks, for each stage."""

    def __init__(
        self,
        plan: Plan,
        executors: list[Executor],
        loop: LoopExecutor,
        tallies: list[Tally],
        group: asyncio.TaskGroup,
    ) -> None:
        self._callback = plan.settings.progress if callable(plan.settings.progress) else None
        self._stages, self._executors, self._loop = plan.stages, executors, loop
        self._tallies, self._group, self._bar = tallies, group, Bar()
        self._phases: dict[int, _Phase] = {}  # those that are running, by stage
        self._following: dict[int, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()  # at the callback or the bar

    def notify(self, event: Event) -> None:
        if isinstance(event, Began) and event.phase != "deliver":
            self._phases[event.stage] = begun = _Phase(event)
            self._following[event.stage] = self._group.create_task(self._follow(begun))
        if (phase := self._phases.get(event.stage)) is None:
            return
        match event:
            case Worked(tally=tally) if phase.began.phase == "map":
                phase.records += tally.records
                phase.bytes += tally.bytes
            case Worked(tally=tally, task=task) if task is not None:
                phase.records += tally.keys
                on_loop = self._stages[event.stage].step.reduces_on_loop  # where a gauge counts
                phase.bytes += 0 if on_loop and phase.began.phase == "reduce" else task.size
            case Ended():
                self._phases.pop(event.stage).ended.set_result(event.finished)

    async def settle(self, stage: int) -> None:
        if stage in self._following:
            await asyncio.wait([self._following[stage]])

    async def _follow(self, phase: _Phase) -> None:
        number, shown = phase.began.stage, None
        try:
            while not phase.ended.done():
                await self._tell(shown := self._progress(phase, shown))
                await asyncio.wait([phase.ended], timeout=_INTERVAL)
            if phase.ended.result():
                await self._tell(self._progress(phase, shown))
        finally:
            if self._callback is None:
                async with self._turn:
                    await in_thread(self._bar.remove, number + 1)

    def _progress(self, phase: _Phase, before: Progress | None) -> Progress:
        """A task that is run again, or twice at once, must not move the bar back or too far."""
        number, name, began, total_records, total_bytes = phase.began
        records, size, step = phase.records, phase.bytes, self._stages[number].step
        if not phase.ended.done():
            gauges = self._executors[number].gauges[number] + self._loop.gauges[number]
            records = max(
                records + sum(it[RECORDS] for it in gauges), before.records if before else 0
            )
            size += sum(it[BYTES] for it in gauges)
        size = max(size, before.bytes if before else 0)
        if total_bytes is not None:
            size = total_bytes if phase.ended.done() else min(size, total_bytes)
        tallies = self._tallies + self._loop.unreported()
        counters: dict[str, float] = {}
        for tally in tallies:
            add_counts(counters, tally.counters)
        return Progress(
            phase=name,
            stage=number + 1,
            stages=len(self._stages),
            records=records,
            bytes=size,
            total_records=total_records,
            total_bytes=total_bytes,
            seconds=time.perf_counter() - began,
            in_flight=self._loop.in_flight(number),
            reused=sum(tally.reused for tally in tallies),
            retried=sum(tally.retried for tally in tallies),
            failed=sum(tally.failures.count for tally in tallies),
            counters=counters,
            function=step.names.get(name, ""),
        )

    async def _tell(self, progress: Progress) -> None:
        async with self._turn:
            if self._callback is None:
                await in_thread(self._bar.show, progress)
                return
            try:
                if inspect.isawaitable(result := self._callback(progress)):
                    await result
            except Exception as error:
                raise task_error("progress callback", self._callback, error, Place()) from error
