"""One job's dealings with a Dask client. No wait here outlasts a cancel, or the scheduler."""

import asyncio
import logging
import os
import pickle
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any, TypeVar

from amr._base.errors import Error, TaskError, caused_by
from amr._base.version import __version__
from amr._executors.dask import worker as on_worker
from amr._executors.dask.transfer import Unreachable, watched

T = TypeVar("T")

PATIENCE = 30  # seconds to wait for a scheduler that does not answer
_FRESH = 0.5  # seconds for which the list of workers is trusted


class Link:
    def __init__(self, client: Any) -> None:
        self.job = f"amr-{os.urandom(8).hex()}"
        self.memory: dict[str, int] = {}  # for one task, on each worker that has the right amr
        self.numbers = count()  # of attempts, and so of their outputs
        self._client = client
        self._code: Any = None  # a future
        self._busy: Counter[str] = Counter()  # our tasks on each worker
        self._threads: dict[str, int] = {}
        self._listed_at = -_FRESH
        self._listing = asyncio.Lock()
        self._has_waited = False

    async def _on_client(self, work: Callable[[], Awaitable[T]]) -> T:
        """A sync client has a loop of its own, on another thread, which stops when it closes."""

        async def connected() -> None:
            if self._client.status != "running":
                raise _no_scheduler(f"the client's status is {self._client.status!r}")

        async def attempt() -> T:
            try:
                return await work()
            except Exception as error:
                raise _no_scheduler(repr(error)) from error

        await connected()
        sent = asyncio.run_coroutine_threadsafe(attempt(), self._client.loop.asyncio_loop)
        try:
            result: T = await watched(asyncio.wrap_future(sent), connected)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and not task.cancelling():  # so Dask did it
                raise _no_scheduler("Dask cancelled the job's work") from None
            raise
        return result

    async def _members(self) -> dict[str, int]:
        """The threads of each worker. Asking is also how a silent scheduler is noticed."""
        async with self._listing:
            if time.monotonic() - self._listed_at >= _FRESH:
                try:
                    async with asyncio.timeout(PATIENCE):
                        self._threads = await self._on_client(
                            lambda: self._client.scheduler.ncores()
                        )
                except TimeoutError:
                    self._code = None  # so that `end` does not wait as long again
                    raise _no_scheduler(f"no answer in {PATIENCE} seconds") from None
                self._listed_at = time.monotonic()
        return self._threads

    async def _patiently(self, work: Callable[[], Awaitable[T]], worker: str | None = None) -> T:
        async def check() -> None:
            if worker not in await self._members() and worker is not None:
                raise Unreachable("has left the cluster")

        result: T = await watched(self._on_client(work), check)
        return result

    async def workers(self) -> dict[str, int]:
        """The threads of each worker, once it is known to have the right amr."""

        def inspect(dask_worker: Any = None) -> tuple[str, int]:  # nested, to be pickled by value
            try:
                from amr._base.version import __version__ as version
            except ImportError:
                return "no amr", 0
            if not hasattr(dask_worker, "memory_manager") or version != expected:
                return f"amr {version}", 0
            from amr._base.machine import default_memory

            memory = (dask_worker.memory_manager.memory_limit or 0) // 4 or default_memory()
            return f"amr {version}", memory // dask_worker.state.nthreads

        expected, threads = __version__, await self._members()
        if new := list(threads.keys() - self.memory.keys()):
            found = await self._patiently(
                lambda: self._client.run(inspect, workers=new, on_error="ignore")
            )
            if not self.memory:
                found[None] = await self._patiently(lambda: self._client.run_on_scheduler(inspect))
            for address, (has, _) in found.items():
                if has != f"amr {expected}":
                    where = f"the worker at {address}" if address else "the scheduler"
                    raise Error(f"{where} has {has}; install amr {expected} there")
            self.memory |= {address: memory for address, (_, memory) in found.items() if address}
        return {address: number for address, number in threads.items() if address in self.memory}

    async def some_workers(self) -> dict[str, int]:
        """Wait until there are any. An adaptive cluster starts them only for a waiting task."""

        async def idle_task() -> None:
            future = self._client.submit(int, pure=False)
            try:
                await future
            finally:
                future.release()

        while not (threads := await self.workers()):
            if not self._has_waited:
                self._has_waited = True
                logging.getLogger("amr").warning("the Dask cluster has no workers; waiting for one")
            await self._patiently(idle_task)
            self._listed_at = -_FRESH
        return threads

    @asynccontextmanager
    async def least_busy(self) -> AsyncIterator[str]:
        """Dask would put every task where the job's code is, and a backup beside its straggler."""
        threads = await self.some_workers()
        worker = min(threads, key=lambda address: self._busy[address] / threads[address])
        self._busy[worker] += 1
        try:
            yield worker
        finally:
            self._busy[worker] -= 1

    async def begin(self, code: bytes) -> None:
        """The code is a task's result, which Dask can remake; scattered data dies with a worker."""

        async def submit() -> None:
            self._code = self._client.submit(bytes, code, key=on_worker.code_key(self.job))

        await self._on_client(submit)

    async def run(self, order: on_worker.Order, worker: str) -> Any:
        async def submit() -> Any:
            future = self._client.submit(
                on_worker.run_task,
                pickle.dumps(order),
                self._code,
                key=on_worker.task_key(self.job, order.number),
                workers=[worker],
                allow_other_workers=True,
            )
            try:
                return await future
            except Exception as error:
                if future.status != "error":
                    raise
                killed = type(error).__name__ == "KilledWorker"
                what = "keeps killing" if killed else "failed on"
                return caused_by(TaskError(f"a task {what} its Dask worker: {error}"), error)
            finally:
                # Not `cancel`: it fails an assertion in the scheduler, which then drops the whole
                # client, when a future's dependent has already been released.
                future.release()

        return await self._patiently(submit)

    async def ask(self, address: str, *request: Any) -> Any:
        """Call a method of a worker's `Store`, by way of the scheduler."""
        if address not in await self._members():
            raise Unreachable("has left the cluster")
        message = pickle.dumps((self.job, *request))
        replies = await self._patiently(
            lambda: self._client.run(
                on_worker.serve, message, workers=[address], on_error="return"
            ),
            address,
        )
        if not isinstance(reply := replies[address], bytes):
            raise Unreachable(f"cannot be reached from the scheduler: {reply!r}")
        return on_worker.answer(reply)

    async def end(self) -> list[bytes]:
        """End the job on every worker, and give what they report."""

        code = self._code

        async def release() -> list[bytes]:
            try:
                ended = await self._client.run(on_worker.end_job, self.job, on_error="ignore")
            finally:
                code.release()
            return list(filter(None, ended.values()))

        with suppress(Error):  # a cluster that is gone holds nothing
            return [] if code is None else await self._patiently(release)
        return []


def _no_scheduler(detail: str) -> Error:
    return Error(f"the Dask scheduler was lost or cannot be reached ({detail}); check its address")
