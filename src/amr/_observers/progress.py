"""Telling a callback or a bar how far each phase has come."""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextlib import suppress

from amr._base.counters import add_counts
from amr._base.errors import Place
from amr._base.gauge import BYTES, RECORDS, Gauge
from amr._base.waits import in_thread
from amr._observers.bar import Bar
from amr._observers.events import Began, Ended, Event, Observer, Worked
from amr._operators.errors import task_error
from amr._operators.tally import Tally
from amr._operators.task import Reduce, ReduceAll, Write
from amr._stats.stats import Progress

_INTERVAL = 0.1


class Reporter(Observer):
    """Adds the work that is done to what is on the `gauges` of the running tasks."""

    def __init__(
        self,
        progress: bool | Callable[[Progress], object],
        stages: int,
        gauges: Callable[[], list[Gauge]],
        activity: Callable[[], tuple[int, list[Tally]]],
        group: asyncio.TaskGroup,
    ) -> None:
        self._callback = progress if callable(progress) else None
        self._stages, self._gauges, self._group = stages, gauges, group
        self._activity, self._bar = activity, Bar()
        self._following: asyncio.Task[None] | None = None
        self._records = self._bytes = 0
        self._phase, self._ended = "", asyncio.Event()

    def notify(self, event: Event) -> None:
        match event:
            case Began() if event.phase != "deliver":
                self._phase, self._ended = event.phase, asyncio.Event()
                self._records = self._bytes = 0
                self._following = self._group.create_task(self._follow(event))
            case Worked(tally=tally) if self._phase == "map":
                self._records += tally.records
                self._bytes += tally.bytes
            case Worked(tally=tally, task=task) if task is not None:
                if isinstance(task.action, Reduce | ReduceAll | Write):
                    self._records += tally.keys
                    self._bytes += 0 if isinstance(task.action, ReduceAll) else task.size
            case Ended(finished=True):
                self._ended.set()

    async def settle(self) -> None:
        if self._following is not None:
            await asyncio.wait([self._following])

    async def _follow(self, phase: Began) -> None:
        records = size = 0
        try:
            while True:
                last = self._ended.is_set()
                # A task that is run again, or twice at once, must not move the bar back or too far.
                gauges = [] if last else self._gauges()
                now = self._records + sum(gauge[RECORDS] for gauge in gauges)
                records = now if last else max(records, now)
                size = max(size, self._bytes + sum(gauge[BYTES] for gauge in gauges))
                if phase.total_bytes is not None:
                    size = phase.total_bytes if last else min(size, phase.total_bytes)
                in_flight, tallies = self._activity()
                counters: dict[str, float] = {}
                for tally in tallies:
                    add_counts(counters, tally.counters)
                await self._tell(
                    Progress(
                        phase=phase.phase,
                        stage=phase.stage + 1,
                        stages=self._stages,
                        records=records,
                        bytes=size,
                        total_records=phase.total_records,
                        total_bytes=phase.total_bytes,
                        seconds=time.perf_counter() - phase.at,
                        in_flight=in_flight,
                        reused=sum(tally.reused for tally in tallies),
                        retried=sum(tally.retried for tally in tallies),
                        failed=sum(tally.failures.count for tally in tallies),
                        counters=counters,
                    )
                )
                if last:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(_INTERVAL):
                        await self._ended.wait()
        finally:
            if self._callback is None:
                await in_thread(self._bar.close)

    async def _tell(self, progress: Progress) -> None:
        if self._callback is None:
            await in_thread(self._bar.show, progress)
            return
        try:
            if inspect.isawaitable(result := self._callback(progress)):
                await result
        except Exception as error:
            raise task_error("progress callback", self._callback, error, Place()) from error
