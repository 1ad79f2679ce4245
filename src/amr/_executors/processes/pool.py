"""A pool of worker processes that jobs share."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from amr._executors.executor import WorkerLost
from amr._executors.processes.child import Child
from amr._executors.processes.worker import Request
from amr._model.checks import check_count
from amr._model.errors import Error
from amr._model.machine import cores
from amr._model.options import Cluster
from amr._waiting import in_thread, task_group, to_the_end


class ProcessPool(Cluster):
    """Worker processes kept warm between jobs: one for each core, unless `workers` says otherwise.

    `async with` starts them all and ends them. Without it they start when first needed, and end
    with `aclose()` or with this process. Jobs running at once take turns, a task at a time.
    """

    def __init__(self, workers: int | None = None) -> None:
        self.workers = cores() if workers is None else check_count("workers", workers)
        self._children: list[Child] = []
        self._idle: list[Child] = []
        self._free = self.workers  # slots, which need not have a process yet
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._closed = False
        self._hash_seed = str(int.from_bytes(os.urandom(3)) + 1)  # so that workers agree on hash()

    async def __aenter__(self) -> Self:
        async def warm() -> None:
            async with self._lease() as child:
                await child.ask(Request(-1, None))

        try:
            async with task_group() as group:
                for _ in range(self.workers):
                    group.create_task(warm())
        except BaseException as error:
            await self.aclose()
            if isinstance(error, WorkerLost):
                raise Error(f"a worker process {error} as it started") from None
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End the workers, even if cancelled. A job that is still using them fails."""
        self._closed = True
        await to_the_end(self._close())

    async def _close(self) -> None:
        for child in self._children:
            child.kill()
        while self._idle:
            await self._discard(self._idle.pop())
        for _ in range(self.workers):  # whoever holds a lease discards its own worker
            await self._take_slot()
        for _ in range(self.workers):
            self._free_slot()

    def __repr__(self) -> str:
        return f"amr.ProcessPool({self.workers})"

    @asynccontextmanager
    async def _lease(self, wanted: Child | None = None) -> AsyncIterator[Child]:
        """A worker to oneself. One that is `wanted` must be idle."""
        await self._take_slot()
        if wanted in self._idle:
            self._idle.remove(wanted)
            self._idle.append(wanted)
        child = None
        try:
            while self._idle and not self._idle[-1].alive:
                await self._discard(self._idle.pop())
            if self._closed:
                raise Error("the ProcessPool is closed")
            child = self._idle.pop() if self._idle else Child()
            if child not in self._children:
                self._children.append(child)
                try:
                    await in_thread(child.start, self._hash_seed)
                except OSError as error:
                    raise Error(f"cannot start a worker process: {error}") from error
            yield child
        finally:
            try:
                if child is not None and child.alive and not self._closed:
                    child.tell_of_ended_jobs()
                    self._idle.append(child)
                elif child is not None:
                    await self._discard(child)
            finally:
                self._free_slot()

    async def _discard(self, child: Child) -> None:
        self._children.remove(child)
        await in_thread(child.close)

    # A first-come, first-served semaphore that, unlike asyncio's, is not tied to one loop.

    async def _take_slot(self) -> None:
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiters.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._free_slot()
            raise

    def _free_slot(self) -> None:
        while self._waiters:
            if not (turn := self._waiters.popleft()).done():
                turn.set_result(None)
                return
        self._free += 1
