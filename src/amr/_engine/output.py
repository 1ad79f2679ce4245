"""What the engine asks of whatever takes a job's results."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from amr._engine.partitions import Partitions, Receiver, Store
from amr._engine.scheduler import Scheduler
from amr._operators.program import Program
from amr._runs.runs import Run

if TYPE_CHECKING:
    from amr._engine.live.reducers import Reducers
    from amr._formats.follow.tail import Tail


class Output:
    delivered = 0  # results handed on, which the job checks against those that it counted
    counts = True
    buffer = 10  # batches of map output that may wait for each partition's reducer

    def attach(self, scheduler: Scheduler, store: Store) -> None:
        self.stage, self.scheduler, self.store = scheduler.stage, scheduler, store

    def equip(self, program: Program) -> Program:
        """Add what the output's own tasks need."""
        return program

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Around all else: it commits once the user's functions have exited."""
        yield

    async def watch(self, reducers: "Reducers", tail: "Tail | None") -> None:
        """Before the first record, where reducers run beside the mappers."""

    async def resume(self, tail: "Tail") -> None:
        """Before the first record, where the pairs of followed files come with no reducer."""

    async def save(self) -> None:
        """The tail has paused, and all that it has read has been handed on."""

    def save_soon(self) -> None:
        """Windows have closed, though the tail has not moved."""

    def receiver(self, results: Partitions) -> Receiver:
        """For the last stage's runs. What goes into `results` comes to `deliver` at the end."""
        return self.take if self.stage.eager else results.accept

    async def take(self, number: int, runs: list[Run]) -> None:
        """The next of the results. While this waits, the job is held back."""
        raise NotImplementedError

    async def deliver(self, results: Partitions) -> None:
        """All the results, unless they were eager and have been taken."""
        async with self.scheduler.phase("deliver"):
            await self.take(0, results.all_runs())
