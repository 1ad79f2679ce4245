"""Partitions: the runs that wait between one phase and the next."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from amr._base.waits import in_thread, to_the_end
from amr._executors.executor import Executor
from amr._kernel.codec import Codec
from amr._observers.events import Events, Spilled
from amr._plan import Stage
from amr._runs.runs import OnDisk, Remote, Run, cannot_spill, checked, delete, files_of, new_file
from amr._runs.scratch import Scratch

# Takes the runs of one task, and that task's place in input order.
Receiver = Callable[[int, list[Run]], Awaitable[None]]


class Store:
    """Where the caller keeps runs: in `memory` bytes, and beyond that in the scratch folder."""

    def __init__(
        self, scratch: Scratch, memory: int, executors: list[Executor], events: Events
    ) -> None:
        self.codec: Codec = executors[0].codec
        self.memory, self._scratch = memory, scratch
        self._executors, self._events = executors, events  # an executor for each stage
        self._threads: ThreadPoolExecutor | None = None

    def partitions(self, stage: Stage) -> "Partitions":
        count = stage.step.partitions  # a stage holds two sets of them at most
        limit = self.memory // 2 // len(self._executors) // count
        partitions = [Partition(self, stage, limit) for _ in range(count)]
        return Partitions(self, self._executors[stage.number], partitions)

    async def fetched(self, stage: Stage, runs: list[Run]) -> list[Run]:
        """The runs, readable here. What comes from a cluster counts toward the budget."""
        if (executor := self._executors[stage.number]).local:
            return runs
        local = Partition(self, stage, self.memory // 2)
        for number, run in enumerate(runs):
            for part in await executor.fetch(run):
                await local.accept(number, part)
        return local.runs()

    def passing_to(self, reader: int | None, stage: Stage, receive: Receiver) -> Receiver:
        """Runs stay on the stage's cluster, unless the stage that reads them runs elsewhere."""
        if reader is None or self._executors[reader] is self._executors[stage.number]:
            return receive

        async def fetch(number: int, runs: list[Run]) -> None:
            await receive(number, await self.fetched(stage, runs))

        return fetch

    async def spill(self, stage: Stage, pages: list[bytes]) -> OnDisk:
        import aiofiles  # on demand: most jobs never spill

        # aiofiles would otherwise use the host's default pool, as `async with` does to close.
        self._threads = self._threads or ThreadPoolExecutor(2, "amr-spill")
        path = await in_thread(new_file, self._scratch)
        checksums: list[int] = []
        try:
            file: Any = await aiofiles.open(path, "wb", executor=self._threads)
            try:
                await file.writelines(checked(pages, checksums))
            finally:
                await file.close()
        except OSError as error:
            raise cannot_spill(self._scratch, error).error from error
        self._events.emit(Spilled(stage.number, sum(map(len, pages)), time.perf_counter()))
        return OnDisk(path, 0, checksums)

    async def release(self, runs: list[Run]) -> None:
        """Delete the files of runs that are no longer needed, nor any run beside them."""
        if paths := files_of(runs, self._scratch):
            await in_thread(delete, paths)

    async def close(self) -> None:
        if self._threads is not None:
            await in_thread(self._threads.shutdown)


class Partition:
    """Holds references to runs, and moves those in memory to disk when they outgrow `limit`."""

    def __init__(self, store: Store, stage: Stage, limit: int) -> None:
        self._store, self._stage, self._limit = store, stage, limit
        self._lock = asyncio.Lock()
        self.numbered: list[tuple[int, Run]] = []
        self._in_memory: list[tuple[int, list[bytes]]] = []  # by their index in `numbered`
        self._held = 0

    async def accept(self, number: int, run: Run) -> None:
        async with self._lock:
            self.numbered.append((number, run))
            if isinstance(run.pages, list):
                self._in_memory.append((len(self.numbered) - 1, run.pages))
                self._held += run.size
                if self._held > self._limit:
                    await to_the_end(self._spill())

    async def _spill(self) -> None:
        everything = [page for _, pages in self._in_memory for page in pages]
        path, offset, checksums = await self._store.spill(self._stage, everything)
        first = 0
        for index, pages in self._in_memory:
            number, run = self.numbered[index]
            place = OnDisk(path, offset, checksums[first : first + len(pages)])
            self.numbered[index] = number, run._replace(pages=place)
            offset, first = offset + run.size, first + len(pages)
        self._in_memory, self._held = [], 0

    def runs(self) -> list[Run]:
        return _in_input_order(self.numbered)


class Partitions:
    def __init__(self, store: Store, executor: Executor, partitions: list[Partition]) -> None:
        self._store, self._executor, self._partitions = store, executor, partitions
        self.readable = asyncio.Event()  # by the next stage

    async def accept(self, number: int, runs: list[Run]) -> None:
        for run in runs:
            await self._partitions[run.partition].accept(number, run)

    def close(self) -> None:
        self.readable.set()

    async def shuffle(self) -> None:
        """A cluster's tasks gave one run each for all partitions. Have one for each partition."""
        if self._executor.local:
            return
        runs = _in_input_order([entry for one in self._partitions for entry in one.numbered])
        if runs and isinstance(runs[0].pages, Remote):
            for partition in self._partitions:
                partition.numbered.clear()
            await self.accept(0, await self._executor.by_partition(runs, len(self._partitions)))

    def by_partition(self) -> list[list[Run]]:
        return [partition.runs() for partition in self._partitions]

    def all_runs(self) -> list[Run]:
        return [run for runs in self.by_partition() for run in runs]

    async def release(self) -> None:
        runs, self._partitions = self.all_runs(), []
        await self._store.release(runs)


def _in_input_order(numbered: list[tuple[int, Run]]) -> list[Run]:
    """Which is how a merge breaks ties."""
    return [run for _, run in sorted(numbered, key=lambda entry: entry[0])]
