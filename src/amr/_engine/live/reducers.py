"""Reducers that run beside the mappers: one for each partition, behind a bounded buffer."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from itertools import count

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread, task_group
from amr._engine.live.clock import Clock
from amr._engine.live.open_windows import OpenWindows
from amr._engine.live.states import Folded, Folder, States
from amr._engine.partitions import Receiver, Store
from amr._engine.scheduler import Scheduler
from amr._operators.panes import Panes
from amr._operators.tally import Tally, Times
from amr._operators.task import Outcome
from amr._operators.windowing import key_range
from amr._runs.runs import Run, read_pages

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
    """A pane's keys are neighbours, so those that no open window needs are below some key."""

    def __init__(self, scheduler: Scheduler, store: Store, receive: Receiver, buffer: int) -> None:
        self._scheduler, self._store, self._receive = scheduler, store, receive
        self._stage = stage = scheduler.stage
        self.all = [Reducer(buffer) for _ in range(stage.step.partitions)]
        self.folder, self.low = Folder(stage.step, store.codec), b""
        window = stage.step.window if stage.step.endless else None
        self.clock = Clock(window) if window else None
        self.open = OpenWindows(Panes(window)) if window else None
        self.just_closed: list[int] = []  # the windows of the results that were last handed on
        self._has_warned = False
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

    def states(self, reducer: Reducer, windows: Collection[int] | None = None) -> States:
        return States(reducer.runs, self.low, reducer.wary, windows)

    async def accept(self, number: int, outcome: Outcome) -> None:
        """In input order. A full buffer makes this wait, and with it the mappers."""
        tally = outcome.tally
        self.folder.time_form = self.folder.time_form or tally.time_form
        if tally.times:
            self._admit(tally.times)
        await self.put(await self._in_memory(outcome.runs), tally.fold_failed)
        if tally.times:
            await self.close_passed()

    def _admit(self, times: Times) -> None:
        assert self.clock and self.open
        for log, recent in times.recent.items():
            self.clock.hear(log, recent)
        late = self.open.admit(times.pairs)
        self.low = key_range(self.open.panes, self.open.numbers)[0]
        if late:
            self._scheduler.count(Tally(late=sum(late.values())))
        if late and not self._has_warned:
            self._has_warned = True
            logging.getLogger("amr").warning(
                "a late record is left out of the window that starts at %s, which had closed; "
                "stats.late counts such records, and a larger lateness waits for them",
                self.open.panes.start(min(late), self.folder.time_form or "seconds"),
            )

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

    async def close_passed(self) -> bool:
        """Close the windows that the clock has passed, and say whether there were any."""
        clock, windows = self.clock, self.open
        assert clock and windows
        if clock.closes_when_idle and clock.is_idle:
            passed = windows.begun_by(clock.latest)
        else:
            passed = windows.ended_by(clock.watermark)
        if passed:
            await self._close(passed)
        return bool(passed)

    async def close_all(self) -> None:
        await self._close(list(self.open.numbers) if self.open else None)

    async def _close(self, windows: list[int] | None) -> None:
        await self.drain()
        results, made, gauge = [], set[int](), new_gauge()
        for reducer in self.all:  # in turn, since they would take the GIL from the loop in turn
            if reducer.runs:
                states = self.states(reducer, None if windows is None else set(windows))
                folded = await in_thread(self.folder.finished, states, gauge, gauge=gauge)
                self._count(reducer, folded, folded.tally.keys - reducer.keys)
                results += folded.runs
                made.update(folded.windows)
        if self.open:
            self.open.close(windows or [])
            self.low = key_range(self.open.panes, self.open.numbers)[0]
        else:
            for reducer in self.all:
                reducer.runs = []
        if results:
            self.just_closed = sorted(made)
            await self._receive(next(self._closings), results)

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
        reducer.wary |= bool(folded.failed)
        if window := self._stage.step.window:  # whose keys count, or fail, when it closes
            folded = folded._replace(failed={})
        keys = 0 if start or window else folded.tally.keys - reducer.keys
        reducer.keys += keys
        self._count(reducer, folded, keys)
        return folded.seconds

    def _count(self, reducer: Reducer, folded: Folded, keys: int) -> None:
        folded.tally.keys = keys
        for key, error in folded.failed.items():
            if key not in reducer.failed:
                folded.tally.failures.add(error, self._store.codec)
        if not self.open:
            reducer.failed.update(folded.failed)
        self._scheduler.count(folded.tally)
