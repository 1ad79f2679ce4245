"""From runs of results to batches of Python objects, in order."""

from array import array
from collections.abc import Awaitable, Callable

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread, task_group
from amr._engine.output import Output
from amr._kernel.codec import Codec
from amr._model.result import ResultBatch
from amr._runs.merging import merge_of, take
from amr._runs.runs import Run, key_ranges, total_size

Emit = Callable[[ResultBatch], Awaitable[None]]

_WORTH_A_THREAD = 2**20


class Decoded(Output):
    """Gives results to `emit`, which holds the job back while it waits."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    async def take(self, number: int, runs: list[Run]) -> None:
        runs = await self.store.fetched(self.stage, runs)
        await decode(runs, self.store.codec, self._counted, self._threads())
        await self.store.release(runs)

    def _threads(self) -> int:
        return 1

    async def _counted(self, batch: ResultBatch) -> None:
        self.delivered += len(batch.keys)
        await self._emit(batch)


async def decode(runs: list[Run], codec: Codec, emit: Emit, threads: int) -> None:
    """Several threads take a range of keys each, and emit nothing until all are done."""
    threads = min(threads, total_size(runs) // _WORTH_A_THREAD)
    if threads <= 1:
        await _decode_range(codec, emit, runs)
        return

    async def gather(within: list[Run], low: bytes, high: bytes | None) -> list[ResultBatch]:
        batches: list[ResultBatch] = []

        async def keep(batch: ResultBatch) -> None:
            batches.append(batch)

        await _decode_range(codec, keep, within, low, high)
        return batches

    ranges = key_ranges(runs, total_size(runs) // threads)
    async with task_group() as group:
        tasks = [group.create_task(gather(*each)) for each in ranges]
    for task in tasks:
        for batch in task.result():
            await emit(batch)


async def _decode_range(
    codec: Codec, emit: Emit, runs: list[Run], low: bytes = b"", high: bytes | None = None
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
