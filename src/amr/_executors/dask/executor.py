"""Tasks on a `dask.distributed` cluster. Dask runs them; their runs go from worker to worker."""

import asyncio
import os
import pickle
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from operator import add
from typing import Any

from amr._base.errors import Error
from amr._base.waits import in_thread
from amr._executors.dask.lineage import Claim, Held, Lineage, Recipe, locations
from amr._executors.dask.link import PATIENCE, Link
from amr._executors.dask.store import SMALL, written
from amr._executors.dask.transfer import from_each, pull
from amr._executors.dask.worker import Shipment
from amr._executors.executor import Executor, Report, pack, ship
from amr._executors.interpreter import Interpreter
from amr._kernel.codec import Codec
from amr._operators.program import Program
from amr._operators.task import Outcome, Task
from amr._runs.runs import OnDisk, Remote, Run, total_size

_LAST_WORD = 1.0  # seconds that a cancelled job waits for its workers to clean up
_ASKED_AT_ONCE = 16  # workers


class DaskJob(Executor):
    local = False
    can_back_up = True
    hand_over = SMALL

    def __init__(self, codec: Codec, client: Any) -> None:
        super().__init__(codec)
        self._link = Link(client)

    async def default_workers(self) -> int:
        return sum((await self._link.some_workers()).values())

    def task_memory(self) -> int:
        return min(self._link.memory.values())

    async def open(self, program: Program) -> None:
        def code() -> bytes:
            first = next(iter(self._link.memory))
            return pickle.dumps(Shipment(ship(program, self.codec), Interpreter.current(), first))

        self._folder, self._steps = await in_thread(os.fspath, program.space.folder), program.steps
        self._lineage = Lineage(self._link, self.codec, self._folder)
        await self._link.begin(await in_thread(code))

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        inputs = [await self._sent(runs) for runs in task.inputs]
        sources: list[list[Held]] = []

        def by_index(run: Run) -> Run:
            if not isinstance(run.pages, Remote):
                return run
            sources.append(run.pages.holder.outputs)
            return Run(run.partition, run.pages._replace(holder=len(sources) - 1), [], [])

        plain = task._replace(inputs=[list(map(by_index, runs)) for runs in inputs])
        message = await in_thread(pack, plain, self.codec)
        return await self._lineage.run(Recipe(message, sources, self._steps[task.step].keyed))

    async def _sent(self, runs: list[Run]) -> list[Run]:
        """Runs of an async function are here. All but a few must go ahead of their task."""
        result: list[Run] = []
        for is_remote, group in groupby(runs, lambda run: isinstance(run.pages, Remote)):
            same = list(group)
            on_disk = any(isinstance(run.pages, OnDisk) for run in same)
            if not is_remote and (on_disk or total_size(same) > SMALL):
                output = Held(await in_thread(written, same, self._folder, True))
                same = [Run(same[0].partition, Remote(self._lineage.claim(output), None), [], [])]
            result += same
        return result

    async def by_partition(self, runs: list[Run], partitions: int) -> list[Run]:
        claim = _together(runs)

        async def measure() -> list[int]:
            sizes = [0] * partitions

            async def visit(address: str, numbers: list[int]) -> None:
                held = await self._link.ask(address, "sizes", numbers, partitions)
                sizes[:] = map(add, sizes, held)

            await from_each(locations(claim.outputs), visit, _ASKED_AT_ONCE)
            return sizes

        sizes = await self._lineage.reading(claim.outputs, measure)
        return [Run(at, Remote(claim, at), [size], []) for at, size in enumerate(sizes) if size]

    def as_one(self, runs: list[Run]) -> list[Run]:
        if len(runs) < 2 or not all(isinstance(run.pages, Remote) for run in runs):
            return runs
        pages = sorted(page for run in runs for page in zip(run.first_keys, run.sizes, strict=True))
        keys, sizes = zip(*pages, strict=True)
        return [Run(0, Remote(_together(runs), None), list(sizes), list(keys))]

    async def fetch(self, run: Run) -> list[Run]:
        if not isinstance(remote := run.pages, Remote):
            return [run]

        async def read() -> list[Run]:
            wanted = remote._replace(holder=locations(remote.holder.outputs))
            return (await pull([wanted], self._link.ask, self._folder))[0]

        return await self._lineage.reading(remote.holder.outputs, read)

    @asynccontextmanager
    async def running(self, program: Program) -> AsyncIterator[None]:
        """A frozen worker never finishes closing, so only a job that succeeds waits for it.

        A worker that has missed the end of a job finds out from the scheduler.
        """
        try:
            await self.open(program)
            yield
        except BaseException as error:
            seconds = PATIENCE if isinstance(error, Exception) else _LAST_WORD
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.close()
            raise
        await self.close()

    async def close(self) -> None:
        for report in await self._link.end():
            if error := self.codec.unpack(report):
                raise error


def _together(runs: list[Run]) -> Claim:
    claims = [run.pages.holder for run in runs if isinstance(run.pages, Remote)]
    return Claim([output for one in claims for output in one.outputs], claims)
