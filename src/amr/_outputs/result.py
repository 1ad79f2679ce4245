"""Results in memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from amr._base.machine import cores
from amr._base.waits import has_gil
from amr._engine.driver import Driver
from amr._engine.job import run_job
from amr._kernel import kernel
from amr._model.job import shape_of
from amr._model.result import Result, ResultBatch
from amr._observers.ledger import Ledger
from amr._outputs.decoding import Decoded
from amr._plan import Plan
from amr._stats.stats import Stats


async def in_memory(plan: Plan) -> Result[Any, Any]:
    ledger = Ledger(plan)
    output = _InMemory(ledger.stats)
    await Driver(run_job(plan, output, ledger)).wait()
    return output.result


class _InMemory(Decoded):
    def __init__(self, stats: Stats) -> None:
        super().__init__(self._keep)
        self.result: Result[Any, Any] = Result(kernel.encode_key, stats)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        yield
        self.result._partition_count = self.stage.step.partitions
        yielded = self.scheduler.tallies[self.stage.number].yielded
        self.result._shape = shape_of(self.stage.job, yielded)

    async def _keep(self, batch: ResultBatch) -> None:
        self.result._extend(batch)

    def _threads(self) -> int:
        """All the results are kept anyway, so they may be decoded ahead of their turn."""
        return 1 if has_gil() else min(self.scheduler.size, cores())
