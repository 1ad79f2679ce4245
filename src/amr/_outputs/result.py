"""Results in memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from amr._base.machine import cores
from amr._base.waits import has_gil, load, task_group
from amr._engine.driver import drive
from amr._engine.output import Output
from amr._engine.partitions import Partitions, Receiver
from amr._kernel import compiled_kernel, kernel
from amr._model.job import shape_of
from amr._model.result import Result, ResultBatch
from amr._outputs.decoding import decoded
from amr._plan import Plan
from amr._runs.runs import Run, key_ranges, total_size

if TYPE_CHECKING:
    from amr._outputs.ahead import DecodedAhead

_WORTH_A_THREAD = 2**20


async def in_memory(plan: Plan) -> Result[Any, Any]:
    output = _InMemory()
    result: Result[Any, Any] = Result(kernel.encode_key, await drive(plan, output))
    for batch in output.batches:
        result._extend(batch)
    result._partition_count = output.stage.step.partitions
    result._shape = shape_of(output.stage.job, output.scheduler.tally.yielded)
    return result


class _InMemory(Output):
    def __init__(self) -> None:
        self.batches: list[ResultBatch] = []
        self._ahead: DecodedAhead | None = None
        self._decoding: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        async with task_group() as self._group:
            yield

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
            batches = await self._decoded(runs)
        else:
            await self._ahead.add(runs)
            await asyncio.gather(*self._decoding)
            batches = await self._ahead.in_order()
        self.batches += batches
        self.delivered += sum(len(batch.keys) for batch in batches)

    async def _decoded(self, runs: list[Run]) -> list[ResultBatch]:
        """All the results are kept anyway, so with no GIL several threads take a range each."""
        runs = await self.store.fetched(self.stage, runs)
        codec, size = self.store.codec, total_size(runs)
        threads = 1 if has_gil() else min(self.scheduler.size, cores(), size // _WORTH_A_THREAD)
        if threads <= 1:
            batches = await decoded(codec, runs)
        else:
            ranges = key_ranges(runs, size // threads)
            async with task_group() as group:
                tasks = [group.create_task(decoded(codec, *each)) for each in ranges]
            batches = [batch for task in tasks for batch in task.result()]
        await self.store.release(runs)
        return batches
