"""From runs of results to batches of Python objects, in order."""

import asyncio
from array import array
from collections.abc import Awaitable, Callable

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._engine.output import Output
from amr._kernel.codec import Codec
from amr._model.result import ResultBatch
from amr._runs.merging import merge_of, take
from amr._runs.runs import Run


class Queued(Output):
    """Puts results in a queue, and holds the job back until each batch has been taken."""

    def __init__(self) -> None:
        self.batches: asyncio.Queue[ResultBatch | None] = asyncio.Queue()

    async def take(self, number: int, runs: list[Run]) -> None:
        runs = await self.store.fetched(self.stage, runs)
        await _decode(self.store.codec, self._put, runs)
        await self.store.release(runs)

    async def _put(self, batch: ResultBatch) -> None:
        self.delivered += len(batch.keys)
        self.batches.put_nowait(batch)
        await self.batches.join()


async def decoded(
    codec: Codec, runs: list[Run], low: bytes = b"", high: bytes | None = None
) -> list[ResultBatch]:
    batches = []

    async def keep(batch: ResultBatch) -> None:
        batches.append(batch)

    await _decode(codec, keep, runs, low, high)
    return batches


async def _decode(
    codec: Codec,
    emit: Callable[[ResultBatch], Awaitable[None]],
    runs: list[Run],
    low: bytes = b"",
    high: bytes | None = None,
) -> None:
    homes, gauge = [run.partition for run in runs], new_gauge()
    merge, more = None, bool(runs)

    def next_batch() -> ResultBatch:
        nonlocal merge, more
        merge = merge or merge_of(runs, codec, gauge, low, high)
        keys, values, sources = take(merge)
        more = merge.peek() is not None
        partitions = array("H", map(homes.__getitem__, sources))
        return ResultBatch(tuple(keys), tuple(values), partitions)

    while more and (batch := await in_thread(next_batch, gauge=gauge)).keys:
        await emit(batch)
