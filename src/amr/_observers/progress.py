"""Timing each phase, and telling a callback or a bar how far it has come."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from amr._executors.executor import Executor
from amr._model.errors import Place
from amr._model.gauge import BYTES, RECORDS, Gauge, new_gauge
from amr._model.stats import Progress
from amr._observers.bar import Bar
from amr._operators.failures import blame
from amr._plan.plan import Stage
from amr._waiting import in_thread, task_group

_INTERVAL = 0.1


@contextmanager
def timed(stage: Stage, name: str) -> Iterator[None]:
    began = time.perf_counter()
    try:
        yield
    finally:
        stage.stats.seconds[name] = time.perf_counter() - began


class Phase:
    """The work that is done and no longer on a running task's gauge."""

    def __init__(self) -> None:
        self.done: Gauge = new_gauge()
        self.total_records: int | None = None
        self.total_bytes: int | None = None

    def advance(self, records: int, size: int) -> None:
        self.done[RECORDS] += records
        self.done[BYTES] += size


class Reporter:
    def __init__(
        self, progress: bool | Callable[[Progress], object], stages: int, executor: Executor
    ) -> None:
        self._bar = Bar() if progress is True else None
        self._callback = progress if callable(progress) else None
        self._stages, self._executor = stages, executor

    @asynccontextmanager
    async def phase(self, stage: Stage, name: str) -> AsyncIterator[Phase]:
        phase = Phase()
        with timed(stage, name):
            if self._bar is None and self._callback is None:
                yield phase
                return
            ended = asyncio.Event()
            try:
                async with task_group() as group:
                    group.create_task(self._follow(stage, name, phase, ended))
                    yield phase
                    ended.set()
            finally:
                if self._bar is not None:
                    await in_thread(self._bar.close)

    async def _follow(self, stage: Stage, name: str, phase: Phase, ended: asyncio.Event) -> None:
        began, records, size = time.perf_counter(), 0, 0
        while True:
            last = ended.is_set()
            # A task that is run again, or twice at once, must not move the bar back or too far.
            gauges = [phase.done, *self._executor.gauges]
            records = max(0 if last else records, sum(gauge[RECORDS] for gauge in gauges))
            size = max(size, sum(gauge[BYTES] for gauge in gauges))
            if phase.total_bytes is not None:
                size = phase.total_bytes if last else min(size, phase.total_bytes)
            await self._tell(
                Progress(
                    phase=name,
                    stage=stage.number + 1,
                    stages=self._stages,
                    records=records,
                    bytes=size,
                    total_records=phase.total_records,
                    total_bytes=phase.total_bytes,
                    seconds=time.perf_counter() - began,
                )
            )
            if last:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL):
                    await ended.wait()

    async def _tell(self, progress: Progress) -> None:
        if self._bar is not None:
            await in_thread(self._bar.show, progress)
        elif self._callback is not None:
            try:
                if inspect.isawaitable(result := self._callback(progress)):
                    await result
            except Exception as error:
                raise blame("progress callback", self._callback, error, Place()) from error
