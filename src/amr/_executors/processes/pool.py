"""A pool of worker processes that jobs share."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Self

from amr._base.checks import check_count
from amr._base.errors import Error
from amr._base.machine import cores
from amr._base.waits import in_thread, task_group, to_the_end
from amr._executors.executor import WorkerLost
from amr._executors.processes.child import Child
from amr._executors.processes.messages import Request
from amr._executors.processes.slots import Slots, Turn
from amr._model.options import Cluster

_STARTING = 0.25  # seconds that a new worker's task takes longer, without being a long one


class ProcessPool(Cluster):
    """Worker processes kept warm between jobs: one for each core, unless `workers` says otherwise.

    `async with` starts them all and ends them. Without it they start when first needed, and end
    with `aclose()` or with this process. Jobs running at once take turns, whichever threads and
    loops they run on. A long task pauses between records for another job, which then runs in one
    of up to four spare processes.
    """

    def __init__(self, workers: int | None = None) -> None:
        self.workers = cores() if workers is None else check_count("workers", workers)
        self._slots = Slots(self.workers)  # which need not have a process yet
        self._lock = threading.Lock()  # for what follows; never held across a wait
        self._children: list[Child] = []
        self._idle: list[Child] = []
        self._closed = False
        self._emptied: Future[None] = Future()
        self._hash_seed = str(int.from_bytes(os.urandom(3)) + 1)  # so that workers agree on hash()

    async def __aenter__(self) -> Self:
        async def warm() -> None:
            async with self._lease(-1) as child:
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
        await to_the_end(self._close())

    async def _close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
            if not self._children:
                return
            for child in self._children:
                child.kill()
        for child in idle:
            await self._discard(child)
        await asyncio.wrap_future(self._emptied)  # whoever holds a worker discards it

    def __repr__(self) -> str:
        return f"amr.ProcessPool({self.workers})"

    @asynccontextmanager
    async def _lease(self, job: int) -> AsyncIterator[Child]:
        """A live worker to oneself: if possible one that has the job's code, and the last used."""
        while True:
            await self._slots.take(turn := Turn(job))
            with self._lock:
                if self._closed:
                    self._slots.give_back(turn)
                    raise Error("the ProcessPool is closed")
                is_new = not self._idle
                self._idle.sort(key=lambda child: job in child.jobs)
                child = Child(self._slots.share) if is_new else self._idle.pop()
                if is_new:
                    self._children.append(child)
            async with self._holding(child, turn):
                if is_new:
                    try:
                        await in_thread(child.start, self._hash_seed)
                    except OSError as error:
                        raise Error(f"cannot start a worker process: {error}") from error
                if not self._closed and (is_new or child.alive):
                    self._slots.allow_pause(turn, child.gauge, _STARTING if is_new else 0)
                    yield child
                    return

    def _reserve(self, child: Child, turn: Turn) -> bool:
        """Take this very worker, for `_holding`, if that needs no wait."""
        with self._lock:
            if taken := child in self._idle and child.alive and self._slots.take_now(turn):
                self._idle.remove(child)
            return taken

    @asynccontextmanager
    async def _holding(self, child: Child, turn: Turn) -> AsyncIterator[None]:
        """Gives back a worker and its slot."""
        try:
            yield
        finally:
            self._slots.allow_pause(turn, None)
            try:
                with self._lock:
                    if kept := child.alive and not self._closed:
                        child.tell_of_ended_jobs()
                        self._idle.append(child)
                if not kept:
                    await self._discard(child)
            finally:
                self._slots.give_back(turn)

    async def _discard(self, child: Child) -> None:
        try:
            await in_thread(child.close)
        finally:
            with self._lock:
                self._children.remove(child)
                if self._closed and not self._children:
                    self._emptied.set_result(None)

    def _hosts_of(self, job: int) -> list[Child]:
        with self._lock:
            return [child for child in self._children if job in child.jobs]

    def _tell_of_end(self, child: Child, job: int) -> None:
        """Now if the worker is idle, or else when its task ends."""
        with self._lock:
            child.ended_jobs.append(job)
            if child in self._idle:
                child.tell_of_ended_jobs()
