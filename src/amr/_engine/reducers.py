"""Reducers that run beside the mappers: one for each partition, behind a bounded buffer."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

from amr._engine.clock import END, Clock
from amr._engine.partitions import Receiver, Store
from amr._engine.workers import Workers
from amr._model.gauge import new_gauge
from amr._operators.states import Folded, Folder, States
from amr._operators.tally import Tally
from amr._operators.task import Outcome
from amr._plan.plan import Stage
from amr._runs.runs import Run, read_pages
from amr._waiting import in_thread, task_group

_LEISURE = 10  # merging all there is takes at most one part in this many of a core
_MOST_RUNS = 24


class Reducer:
    """A partition's states are a few runs, so that a batch need not cost a pass over every key."""

    def __init__(self, buffer: int) -> None:
        self.buffer: asyncio.Queue[list[Run]] = asyncio.Queue(buffer)
        self.runs: list[Run] = []  # it is replaced, and never changed
        self.failed: set[bytes] = set()  # the keys whose errors have been counted
        self.wary = False
        self.keys = 0  # that have been counted before their end


class Reducers:
    """A window's keys are neighbours, so to close windows is to raise the lowest key."""

    def __init__(
        self, stage: Stage, workers: Workers, store: Store, receive: Receiver, buffer: int
    ) -> None:
        self._stage, self._workers, self._store, self._receive = stage, workers, store, receive
        self.all = [Reducer(buffer) for _ in range(stage.step.partitions)]
        self.clock = Clock(stage.step) if stage.step.window else None
        self.low = self.clock.bound if self.clock else b""
        rename = self.clock.grid.result_key if self.clock else None
        self.folder = Folder(stage.step, store.codec, rename)
        self.on_batch: Callable[[list[Run]], Awaitable[None]] | None = None
        self._closings = count()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with task_group() as group:
            tasks = [group.create_task(self._reduce(reducer)) for reducer in self.all]
            yield
            await self.drain()
            for task in tasks:
                task.cancel()

    def states(self, reducer: Reducer, high: bytes | None = None) -> States:
        return States(reducer.runs, self.low, high, reducer.wary or bool(reducer.failed))

    async def accept(self, number: int, outcome: Outcome) -> None:
        """In input order. A full buffer makes this wait, and with it the mappers."""
        clock, times = self.clock, outcome.tally.times
        if clock and times:
            self._workers.count(self._stage, Tally(late=clock.admit(times)))
        await self.put(await self._in_memory(outcome.runs), outcome.tally.fold_failed)
        if clock and times:
            if clock.close_before(clock.grid.first_open(times.latest)):
                await self._close(clock.bound)
            self.low = clock.bound

    async def put(self, runs: list[Run], wary: bool) -> None:
        batches: dict[int, list[Run]] = {}
        for run in runs:
            batches.setdefault(run.partition, []).append(run)
        for partition, batch in batches.items():
            self.all[partition].wary |= wary
            await self.all[partition].buffer.put(batch)

    async def drain(self) -> None:
        for reducer in self.all:
            await reducer.buffer.join()

    async def close_open_windows(self) -> None:
        if self.clock and self.clock.close_open():
            await self._close(self.clock.bound)

    async def close_all(self) -> None:
        if self.clock:
            self.clock.close_open()
        await self._close(END)

    async def _close(self, high: bytes) -> None:
        await self.drain()
        results, gauge = [], new_gauge()
        for reducer in self.all:  # in turn, since they would take the GIL from the loop in turn
            if reducer.runs:
                states = self.states(reducer, high)
                folded = await in_thread(self.folder.finished, states, gauge, gauge=gauge)
                self._count(reducer, folded, folded.tally.keys - reducer.keys)
                results += folded.runs
        if results:
            await self._receive(next(self._closings), results)
        self.low = high
        for reducer in self.all:
            reducer.failed = {key for key in reducer.failed if key >= high}
            reducer.runs = reducer.runs if high < END else []

    async def _in_memory(self, runs: list[Run]) -> list[Run]:
        runs = loaded = await self._store.fetched(self._stage, runs)
        if not all(isinstance(run.pages, list) for run in runs):
            loaded = await in_thread(
                lambda: [run._replace(pages=list(read_pages(run, new_gauge()))) for run in runs]
            )
            await self._store.release(runs)
        return loaded

    async def _reduce(self, reducer: Reducer) -> None:
        clock, due, tidy = asyncio.get_running_loop().time, 0.0, True
        while True:
            batch = None
            with suppress(TimeoutError):
                async with asyncio.timeout_at(None if tidy else due):
                    batch = await reducer.buffer.get()
            if batch:
                reducer.runs = reducer.runs + batch
                if self.on_batch:
                    await self.on_batch(batch)
            if tidy := not batch or clock() >= due:
                seconds = await self._merge(reducer, 0)
                due = clock() + seconds * _LEISURE * len(self.all)
            elif len(reducer.runs) > _MOST_RUNS:
                await self._merge(reducer, 1)
            if batch:
                reducer.buffer.task_done()

    async def _merge(self, reducer: Reducer, start: int) -> float:
        if not reducer.runs:
            return 0
        states, gauge = self.states(reducer)._replace(runs=reducer.runs[start:]), new_gauge()
        folded = await in_thread(self.folder.merged, states, gauge, gauge=gauge)
        reducer.runs = reducer.runs[:start] + folded.runs
        keys = 0 if start or self.clock else folded.tally.keys - reducer.keys
        reducer.keys += keys
        self._count(reducer, folded, keys)
        return folded.seconds

    def _count(self, reducer: Reducer, folded: Folded, keys: int) -> None:
        folded.tally.keys = keys
        for key, error in folded.failed.items():
            if key >= self.low and key not in reducer.failed:
                reducer.failed.add(key)
                folded.tally.failures.add(error, self._store.codec)
        self._workers.count(self._stage, folded.tally)
