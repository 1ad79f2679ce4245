"""A live view: a fold's results while the mappers still run."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from amr._base.errors import Error
from amr._base.waits import load
from amr._kernel import kernel
from amr._model.job import shape_of
from amr._model.result import Result
from amr._observers.ledger import Ledger
from amr._plan import Plan
from amr._stats.stats import Stats

if TYPE_CHECKING:
    from amr._engine.driver import Driver
    from amr._outputs.watched import Follower

K = TypeVar("K")
R = TypeVar("R")

_TURN = 1024  # changes after which others get the loop, even if the consumer never waits


class Live(Generic[K, R]):
    """A job's state as it grows. `async with` starts the job, and stops it on exit."""

    def __init__(self, plan: Plan, buffer: int) -> None:
        self._plan, self._ledger, self._buffer = plan, Ledger(plan), buffer
        self._driver: Driver | None = None
        self._error_seen = False

    @property
    def stats(self) -> Stats:
        """The totals so far."""
        return self._ledger.stats

    async def __aenter__(self) -> Self:
        await load("amr._engine.driver", "amr._outputs.watched")
        from amr._engine.driver import Driver
        from amr._outputs.watched import Watched

        if self._driver is not None:
            raise RuntimeError("a live view runs once; call amr.live again")
        self._watched = Watched(self._buffer)
        self._driver = Driver(self._plan, self._watched, self._ledger)
        self._driver.task.add_done_callback(lambda _: self._watched.end())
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
        return await self._look()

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
        follower = self._watched.follow()
        try:
            ended = False
            while not ended:
                ended = self._task().done()
                follower.wake.clear()
                for number, pair in enumerate((await self._look(follower)).items(), 1):
                    yield pair
                    if number % _TURN == 0:
                        await asyncio.sleep(0)
                self._raise_if_failed()
                if not self._task().done():
                    await follower.wake.wait()
        finally:
            self._watched.followers.remove(follower)

    async def _look(self, follower: "Follower | None" = None) -> Result[K, R]:
        result: Result[K, R] = Result(kernel.encode_key, self.stats)
        if self._watched.has_started:
            for batch in await self._watched.look(follower):
                result._extend(batch)
            result._partition_count = self._watched.stage.step.partitions
        result._shape = shape_of(self._plan.stages[-1].job, self._ledger.tallies[-1].yielded)
        return result

    def _task(self) -> asyncio.Task[None]:
        if self._driver is None:
            raise RuntimeError("write `async with amr.live(...) as view` to start the job")
        return self._driver.task

    async def _ready(self) -> None:
        self._task()
        await self._watched.ready.wait()
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        task = self._task()
        if task.done() and not task.cancelled() and (error := task.exception()):
            self._error_seen = True
            raise error
