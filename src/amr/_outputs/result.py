"""Results in memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from amr._base.machine import cores
from amr._base.waits import has_gil, load, task_group
from amr._engine.driver import Driver
from amr._engine.job import run_job
from amr._engine.partitions import Partitions, Receiver
from amr._kernel import compiled_kernel, kernel
from amr._model.job import shape_of
from amr._model.result import Result, ResultBatch
from amr._observers.ledger import Ledger
from amr._outputs.decoding import Decoded
from amr._plan import Plan
from amr._runs.runs import Run, total_size
from amr._stats.stats import Stats

if TYPE_CHECKING:
    from amr._outputs.ahead import DecodedAhead


async def in_memory(plan: Plan) -> Result[Any, Any]:
    ledger = Ledger(plan)
    output = _InMemory(ledger.stats)
    await Driver(run_job(plan, output, ledger)).wait()
    return output.result


class _InMemory(Decoded):
    def __init__(self, stats: Stats) -> None:
        super().__init__(self._keep)
        self.result: Result[Any, Any] = Result(kernel.encode_key, stats)
        self._ahead: DecodedAhead | None = None
        self._decoding: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        async with task_group() as self._group:
            yield
        self.result._partition_count = self.stage.step.partitions
        yielded = self.scheduler.tally.yielded
        self.result._shape = shape_of(self.stage.job, yielded)

    def receiver(self, results: Partitions) -> Receiver:
        """The large results of worker processes are decoded as they come."""
        stage, executor = self.stage, self.scheduler.executor
        from_tasks = stage.reducing and stage.step.keyed and not stage.step.reduces_on_loop
        if stage.eager or not (from_tasks and executor.local and compiled_kernel and has_gil()):
            return super().receiver(results)

        async def receive(number: int, runs: list[Run]) -> None:
            if total_size(runs) <= executor.hand_over:
                await results.accept(number, runs)
                return
            await load("amr._outputs.ahead")
            from amr._outputs.ahead import DecodedAhead

            self._ahead = self._ahead or DecodedAhead(self.store)
            self._decoding.append(self._group.create_task(self._ahead.add(runs)))

        return receive

    async def take(self, number: int, runs: list[Run]) -> None:
        if self._ahead is None:
            await super().take(number, runs)
            return
        await self._ahead.add(runs)
        await asyncio.gather(*self._decoding)
        await self._ahead.emit_all(self._counted)

    async def _keep(self, batch: ResultBatch) -> None:
        self.result._extend(batch)

    def _threads(self) -> int:
        """All the results are kept anyway, so they may be decoded ahead of their turn."""
        return 1 if has_gil() else min(self.scheduler.size, cores())
