"""Making a partition's results into objects while other partitions are still being reduced.

Making objects is most of the cost of delivery, and only the caller can do it. So each run is
decoded as it comes, on one thread, and its encoded keys are kept. At the end the kernel merges
those keys alone, and puts the objects in their order without looking at them.
"""

import asyncio
from array import array
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeVar

from amr._base.gauge import Gauge, new_gauge
from amr._base.waits import in_thread
from amr._engine.partitions import Store
from amr._kernel import compiled_kernel
from amr._kernel.codec import Codec
from amr._model.result import ResultBatch
from amr._runs.merging import BATCH_SIZE, merge_of
from amr._runs.runs import Run

T = TypeVar("T")

_BATCH = 8 * 1024  # results that are interleaved without letting go of the GIL


class _DecodedRun:
    def __init__(self, run: Run, codec: Codec, gauge: Gauge) -> None:
        self.partition = run.partition
        self.keys: deque[tuple[Any, ...]] = deque()
        self.values: deque[tuple[Any, ...]] = deque()
        self.pages: deque[bytes] = deque()
        merge: Any = merge_of([run], codec, gauge)
        while merge.peek() is not None:
            keys, values, page = merge.take_noting(BATCH_SIZE)
            self.keys.append(tuple(keys))
            self.values.append(tuple(values))
            self.pages.append(page)


class DecodedAhead:
    """Runs of keyed results that this process can read, in any order."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._turn = asyncio.Lock()  # two threads would only take the GIL from the loop
        self._runs: list[_DecodedRun] = []

    async def add(self, runs: list[Run]) -> None:
        def decode() -> None:
            self._runs += [_DecodedRun(run, self._store.codec, gauge) for run in runs]

        async with self._turn:
            gauge = new_gauge()
            await in_thread(decode, gauge=gauge)
        await self._store.release(runs)

    async def in_order(self) -> list[ResultBatch]:
        merge = compiled_kernel.Merge(
            [_emptying(run.pages) for run in self._runs], self._store.codec
        )
        sources = (
            [chain.from_iterable(_emptying(run.keys)) for run in self._runs],
            [chain.from_iterable(_emptying(run.values)) for run in self._runs],
            [run.partition for run in self._runs],
        )

        def next_batch() -> ResultBatch:
            keys, values, partitions = merge.interleave(_BATCH, *sources)
            return ResultBatch(tuple(keys), tuple(values), array("H", partitions))

        batches = []
        while (batch := await in_thread(next_batch)).keys:
            batches.append(batch)
        return batches


def _emptying(parts: deque[T]) -> Iterator[T]:
    """So that they are freed one by one, and off the loop."""
    while parts:
        yield parts.popleft()
