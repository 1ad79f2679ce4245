"""Rows straight from stored results, with no Python object, where the kernel is compiled.

The kernel's `Cells` is told the columns, and takes results from a merge for as long as each is a
row of just those, with plain cells: `None`, bools, ints of 64 bits, floats and text. What it
declines goes through `Shape.rows`, which is its reference. Its methods say how many they took:

- `skip_alike` passes over rows that would tell a survey nothing new.
- `buffers` gives Arrow's buffers for each column.
- `lines` gives text, in a `Spelling`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from amr._base.gauge import BYTES, RECORDS, Gauge
from amr._kernel import compiled_kernel, kernel
from amr._kernel.codec import Codec
from amr._operators.guard import Guard
from amr._operators.task import Task
from amr._rows.shape import Shape, value_name
from amr._runs.merging import BATCH_SIZE, merge_of

Batch = tuple[Sequence[Any], Sequence[Any]]  # keys and their values

_PARTS_SIZE = 256 * 1024
_STREAK = 1000  # rows in the kernel, after which the one that it declines is taken to be rare


class Shortcut:
    """The kernel's way to rows. `make(cells, merge)` gives how many it took, and what it made."""

    def __init__(self, shape: Shape, guard: Guard, make: Any = None) -> None:
        self._shape, self._guard, self._make = shape, guard, make
        self._cells: Any = None
        self.columns: list[str] = []

    def expect(self, columns: Iterable[str]) -> None:
        if (columns := list(columns)) != self.columns:
            self.columns = columns
            self._cells = cells_for(self._shape, columns, self._guard.codec)

    def batches(self, task: Task) -> Iterator[Any]:
        """What the kernel makes, and a `Batch` where it declines. It counts keys on the gauge."""
        guard, gauge, size = self._guard, self._guard.gauge, 1
        for runs in task.inputs:
            merge = merge_of(runs, guard.codec, gauge, task.low, task.high)
            if self._shape.paired and guard.step.keyed:
                yield from _parts(merge, gauge)
            while merge.peek() is not None:
                start = gauge[RECORDS]
                while self._cells and (made := self._make(self._cells, merge))[0]:
                    yield made[1]
                    gauge[RECORDS] += made[0]
                size = 1 if gauge[RECORDS] - start >= _STREAK else min(2 * size, BATCH_SIZE)
                keys, values, _ = merge.take(size)
                yield keys, values
                gauge[RECORDS] += len(keys)

    def rows(self, task: Task) -> Iterator[Any]:
        """The same, with `Rows` for each `Batch`."""
        for batch in self.batches(task):
            if not isinstance(batch, tuple):
                yield batch
            elif (spread := self._shape.spread(*batch))[0]:
                yield spread[0], self._shape.rows(*spread)


def cells_for(shape: Shape, columns: Sequence[str], codec: Codec) -> Any:
    """None if no result is sure to be a row of these columns, as it stands."""
    parts = len(shape.key_names)
    names = list(columns[parts:])
    if (
        compiled_kernel is None
        or shape.several
        or not names
        or tuple(columns[:parts]) != shape.key_names
    ):
        return None
    if shape.repeats is not False and not set(names).isdisjoint(shape.by or ()):
        return None
    return compiled_kernel.Cells(
        parts, names, not shape.whole, names == [value_name(shape.by)], codec
    )


def _parts(merge: kernel.Merge, gauge: Gauge) -> Iterator[Batch]:
    """A join's rows as they were stored, so that one key's need not all be in memory."""
    keys, values, start = [], [], gauge[BYTES]
    for key, parts in merge:
        for part in parts:
            keys.append(key)
            values.append(part)
            if gauge[BYTES] - start >= _PARTS_SIZE:
                yield keys, values
                keys, values, start = [], [], gauge[BYTES]
        gauge[RECORDS] += 1
    yield keys, values
