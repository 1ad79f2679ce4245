"""A live view: reducers that fold map output while the mappers still run."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any, Generic, Self, TypeVar

from sortedcontainers import SortedDict

from amr._engine.driver import Driver
from amr._engine.job import run_job
from amr._engine.output import Output
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._model.errors import Error, Halt, Place, TaskError
from amr._model.fold import Fold
from amr._model.gauge import STOP, Gauge, new_gauge
from amr._model.job import shape_of
from amr._model.result import Batch, Result
from amr._model.stats import Stats
from amr._observers.ledger import Ledger
from amr._operators.blame import blame
from amr._operators.folding import FailedState, merge_states
from amr._operators.tally import Tally
from amr._plan.plan import Plan
from amr._runs.merging import merge_of
from amr._runs.runs import Run, read_pages
from amr._waiting import in_thread, task_group

K = TypeVar("K")
R = TypeVar("R")

_Entry = tuple[bytes, Any, Any, int]  # the encoded key, the key, its result, its partition


class _Reducer:
    """One partition's states, in key order, and the buffer in front of them."""

    def __init__(self, partition: int, fold: Fold[Any], codec: Codec, buffer: int) -> None:
        self.buffer: asyncio.Queue[list[Run] | None] = asyncio.Queue(buffer)
        self.lock = asyncio.Lock()  # held while a thread works on the states
        self.states: SortedDict[bytes, tuple[Any, Any]] = SortedDict()
        self._partition, self._fold, self._codec = partition, fold, codec

    def fold_in(self, runs: list[Run], gauge: Gauge) -> tuple[list[bytes], list[TaskError]]:
        """Returns the keys that changed, and the errors of those that have just failed."""
        merge, changed, errors = merge_of(runs, self._codec, gauge), [], []
        while (encoded := merge.peek()) is not None:
            if gauge[STOP]:
                raise Halt
            key, states = next(merge)
            key, state = self.states.get(encoded) or (key, next(states))
            if encoded in self.states and isinstance(state, FailedState):
                continue
            try:
                for later in states:
                    state = merge_states(self._fold, state, later)
            except Halt:
                raise
            except BaseException as error:
                state = FailedState(blame("reducer", self._fold, error, Place(key=key)))
            if isinstance(state, FailedState):
                errors.append(state.error)
            self.states[encoded] = key, state
            changed.append(encoded)
        return changed, errors

    def results(self, keys: Iterable[bytes], gauge: Gauge) -> list[_Entry]:
        entries = []
        for encoded in keys:
            if gauge[STOP]:
                raise Halt
            key, state = self.states[encoded]
            try:
                if not isinstance(state, FailedState):  # a copy: the state will go on changing
                    result = self._fold.finish(kernel.copy_value(state, self._codec))
                    entries.append((encoded, key, result, self._partition))
            except BaseException as error:
                raise blame("reducer", self._fold, error, Place(key=key)) from error
        return entries


class _Follower:
    """One `async for` over a view: the keys of each partition that it has yet to hear of."""

    def __init__(self, partitions: int) -> None:
        self.changed: list[dict[bytes, None] | None] = [None] * partitions  # None: all of them
        self.wake = asyncio.Event()


class Live(Generic[K, R]):
    """A job's state as it grows. `async with` starts the job, and stops it on exit."""

    def __init__(self, plan: Plan, buffer: int) -> None:
        self._plan, self._ledger = plan, Ledger(plan)
        self._reducers: list[_Reducer] = []
        self._followers: list[_Follower] = []
        self._output = _Folding(buffer, self._reducers, self._followers, self._wake)
        self._driver: Driver | None = None
        self._started = asyncio.Event()
        self._error_seen = False

    @property
    def stats(self) -> Stats:
        """The totals so far."""
        return self._ledger.stats

    async def __aenter__(self) -> Self:
        if self._driver is not None:
            raise RuntimeError("a live view runs once; call amr.live again")
        self._driver = Driver(run_job(self._plan, self._output, self._ledger))
        self._driver.task.add_done_callback(lambda _: self._wake())
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        """A failure that no call has raised is raised here."""
        assert self._driver is not None
        await self._driver.stop()
        if kind is None and not self._error_seen:
            self._raise_if_failed()

    async def snapshot(self) -> Result[K, R]:
        """The results so far, in key order. Each partition has folded some start of the input."""
        await self._ready()
        parts, gauge = [], new_gauge()
        for reducer in self._reducers:
            async with reducer.lock:
                parts.append(await in_thread(reducer.results, reducer.states, gauge, gauge=gauge))
        result: Result[K, R] = Result(kernel.encode_key, self.stats)
        result._partition_count, result._shape = len(parts), shape_of(self._plan.stages[-1].job)

        def fill() -> None:
            entries = heapq.merge(*parts)
            while not gauge[STOP] and (some := list(islice(entries, 4096))):
                _, keys, values, partitions = zip(*some, strict=True)
                result._extend(Batch(keys, values, partitions))

        await in_thread(fill, gauge=gauge)
        return result

    async def result(self) -> Result[K, R]:
        """Wait for the end. Cancelling this wait leaves the job running."""
        task = self._task()
        await asyncio.wait([task])
        if task.cancelled():
            raise Error("the job was stopped before its end; use snapshot() for what it had done")
        return await self.snapshot()

    async def __aiter__(self) -> AsyncIterator[tuple[K, R]]:
        """Every key's latest result, whenever it has changed since it was last given."""
        await self._ready()
        follower = _Follower(len(self._reducers))
        self._followers.append(follower)
        try:
            ended = False
            while not ended:
                ended = self._task().done()
                follower.wake.clear()
                for partition in range(len(self._reducers)):
                    for _, key, value, _ in await self._changes(follower, partition):
                        yield key, value
                self._raise_if_failed()
                if not self._task().done():
                    await follower.wake.wait()
        finally:
            self._followers.remove(follower)

    async def _changes(self, follower: _Follower, partition: int) -> list[_Entry]:
        reducer, gauge = self._reducers[partition], new_gauge()
        if follower.changed[partition] == {}:
            return []
        async with reducer.lock:
            changed, follower.changed[partition] = follower.changed[partition], {}
            keys = reducer.states if changed is None else changed
            return await in_thread(reducer.results, keys, gauge, gauge=gauge)

    def _task(self) -> asyncio.Task[None]:
        if self._driver is None:
            raise RuntimeError("write `async with amr.live(...) as view` to start the job")
        return self._driver.task

    async def _ready(self) -> None:
        self._task()
        await self._started.wait()
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        task = self._task()
        if task.done() and not task.cancelled() and (error := task.exception()):
            self._error_seen = True
            raise error

    def _wake(self) -> None:
        self._started.set()
        for follower in self._followers:
            follower.wake.set()


class _Folding(Output):
    def __init__(
        self,
        buffer: int,
        reducers: list[_Reducer],
        followers: list[_Follower],
        wake: Callable[[], None],
    ) -> None:
        self._buffer, self._reducers = buffer, reducers
        self._followers, self._wake = followers, wake

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        step = self.stage.step
        assert step.combiner is not None
        async with task_group() as group:
            for partition in range(step.partitions):
                reducer = _Reducer(partition, step.combiner, self.store.codec, self._buffer)
                self._reducers.append(reducer)
                group.create_task(self._reduce(partition, reducer))
            self._wake()
            yield
            for reducer in self._reducers:
                await reducer.buffer.put(None)
        self.delivered = sum(
            not isinstance(state, FailedState)
            for reducer in self._reducers
            for _, state in reducer.states.values()
        )

    async def take(self, number: int, runs: list[Run]) -> None:
        """A full buffer makes this wait, and with it the mappers."""
        runs = loaded = await self.store.fetched(self.stage, runs)
        if not all(isinstance(run.pages, list) for run in runs):  # their partitions share a file
            loaded = await in_thread(_in_memory, runs)
            await self.store.release(runs)
        for partition, reducer in enumerate(self._reducers):
            if batch := [run for run in loaded if run.partition == partition]:
                await reducer.buffer.put(batch)

    async def _reduce(self, partition: int, reducer: _Reducer) -> None:
        gauge = new_gauge()
        while (batch := await reducer.buffer.get()) is not None:
            async with reducer.lock:
                known = len(reducer.states)
                changed, errors = await in_thread(reducer.fold_in, batch, gauge, gauge=gauge)
                tally = Tally(keys=len(reducer.states) - known - len(errors))
                for follower in self._followers:
                    if (pending := follower.changed[partition]) is not None:
                        pending.update(dict.fromkeys(changed))
            for error in errors:
                tally.failures.add(error, self.store.codec)
            self.workers.count(self.stage, tally)
            self._wake()


def _in_memory(runs: list[Run]) -> list[Run]:
    return [run._replace(pages=list(read_pages(run, new_gauge()))) for run in runs]
