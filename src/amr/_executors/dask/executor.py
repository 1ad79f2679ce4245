"""Tasks on a `dask.distributed` cluster. Dask runs them; their runs go from worker to worker."""

import asyncio
import os
import pickle
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from operator import add
from typing import Any

from amr._executors.ambient import Ambient
from amr._executors.dask.lineage import Claim, Lineage, Output, Recipe, Source
from amr._executors.dask.link import PATIENCE, Link
from amr._executors.dask.side import Code, Location, code_key
from amr._executors.dask.store import SMALL, Part, written
from amr._executors.dask.transfer import from_each, pull
from amr._executors.executor import Executor, Report, pack, ship
from amr._kernel.codec import Codec
from amr._model.errors import Error, brief
from amr._model.options import Cluster
from amr._operators.program import Program
from amr._operators.task import MapChunks, Outcome, Task
from amr._runs.runs import OnDisk, Remote, Run, total_size
from amr._waiting import in_thread, to_the_end

_LAST_WORD = 1.0  # seconds that a cancelled job waits for its workers to clean up
_ASKED_AT_ONCE = 16


class DaskExecutor(Cluster):
    """Runs jobs through a `distributed.Client`, sync or async, which stays yours to close.

    The scheduler and every worker need this version of amr. Inputs and outputs must be paths or
    URLs that the workers, and the caller, can reach.
    """

    def __init__(self, client: Any) -> None:
        if not hasattr(client, "scheduler_info"):
            raise TypeError(f"pass a distributed.Client(address), not {brief(client)}")
        self.client = client


class DaskJob(Executor):
    local = False
    can_back_up = True
    hand_over = SMALL

    def __init__(self, codec: Codec, client: Any) -> None:
        super().__init__(codec)
        self._link = Link(client)
        self._opened = False

    async def default_workers(self) -> int:
        if not (threads := await self._link.workers()):
            raise Error("the Dask cluster has no workers; await client.wait_for_workers(1) first")
        return sum(threads.values())

    def task_memory(self) -> int:
        return min(self._link.memory.values())

    async def open(self, program: Program) -> None:
        def code() -> bytes:
            first = next(iter(self._link.memory))
            return pickle.dumps(Code(ship(program, self.codec), Ambient.here(), first))

        data, self._opened = await in_thread(code), True
        self._folder = os.fspath(program.space.folder)
        published = await self._link.publish(data, code_key(self._link.job))
        self._lineage = Lineage(self._link, self.codec, published, self._folder)

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        inputs = [await self._sent(runs) for runs in task.inputs]
        sources: dict[Source, int] = {}

        def by_index(run: Run) -> Run:
            if not isinstance(run.pages, Remote):
                return run
            index = sources.setdefault(run.pages.holder.source, len(sources))
            return Run(run.partition, run.pages._replace(holder=index), [], [])

        plain = task._replace(inputs=[list(map(by_index, runs)) for runs in inputs])
        message = await in_thread(pack, plain, self.codec)
        priority = 0 if isinstance(task.action, MapChunks) else task.priority
        return await self._lineage.run(Recipe(message, list(sources), priority))

    async def _sent(self, runs: list[Run]) -> list[Run]:
        """Runs of an async function are here. All but a few must go ahead of their task."""
        result: list[Run] = []
        for is_remote, group in groupby(runs, lambda run: isinstance(run.pages, Remote)):
            same = list(group)
            on_disk = any(isinstance(run.pages, OnDisk) for run in same)
            if not is_remote and (on_disk or total_size(same) > SMALL):
                output = Output(await in_thread(written, same, self._folder, True))
                same = [Run(same[0].partition, Remote(self._lineage.claim(output), None), [], [])]
            result += same
        return result

    async def by_partition(self, runs: list[Run], partitions: int) -> list[Run]:
        claim, sizes = _together(runs), [0] * partitions

        async def measure() -> None:
            sizes[:] = [0] * partitions
            names: dict[str, list[str]] = defaultdict(list)
            for address, name in _locations(claim):
                names[address].append(name)

            async def visit(address: str) -> None:
                held = await self._link.ask(address, "sizes", names[address], partitions)
                sizes[:] = map(add, sizes, held)

            await from_each(names, visit, _ASKED_AT_ONCE)

        await self._lineage.reading([claim.source], measure)
        return [Run(at, Remote(claim, at), [size], []) for at, size in enumerate(sizes) if size]

    def as_one(self, runs: list[Run]) -> list[Run]:
        if len(runs) < 2 or not all(isinstance(run.pages, Remote) for run in runs):
            return runs
        pages = sorted(page for run in runs for page in zip(run.first_keys, run.sizes, strict=True))
        keys, sizes = zip(*pages, strict=True)
        return [Run(0, Remote(_together(runs), None), list(sizes), list(keys))]

    async def fetch(self, run: Run) -> list[Run]:
        if not isinstance(place := run.pages, Remote):
            return [run]

        async def read() -> list[Run]:
            wanted = [(at, Part(name, *place[1:])) for at, name in _locations(place.holder)]
            found = await pull(wanted, self._link.ask, self._folder)
            return [one for runs in found for one in runs]

        return await self._lineage.reading([place.holder.source], read)

    @asynccontextmanager
    async def running(self, program: Program) -> AsyncIterator[None]:
        """A frozen worker never finishes closing, so only a job that succeeds waits for it."""
        try:
            await self.open(program)
            yield
        except BaseException as error:
            await self._close_within(PATIENCE if isinstance(error, Exception) else _LAST_WORD)
            raise
        await self._close_within(None)

    async def _close_within(self, seconds: float | None) -> None:
        closing, loop = asyncio.create_task(self.close()), asyncio.get_running_loop()
        timers = [] if seconds is None else [loop.call_later(seconds, closing.cancel)]
        try:
            await to_the_end(
                asyncio.wait([closing]),
                lambda: timers.append(loop.call_later(_LAST_WORD, closing.cancel)),
            )
        finally:
            for timer in timers:
                timer.cancel()
        if not closing.cancelled():
            closing.result()

    async def close(self) -> None:
        reports: list[bytes | None] = []
        with suppress(Error):  # a cluster that is gone holds nothing
            reports = await self._link.end() if self._opened else []
        for report in filter(None, reports):
            if error := self.codec.unpack(report):
                raise error


def _together(runs: list[Run]) -> Claim:
    claims = [run.pages.holder for run in runs if isinstance(run.pages, Remote)]
    return Claim(Source([output for one in claims for output in one.source.outputs]), claims)


def _locations(claim: Claim) -> list[Location]:
    return [output.location for output in claim.source.outputs if output.location]
