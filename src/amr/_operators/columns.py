"""A map task with no Python for each record: `amr.by` and built-in folds, fed from columns."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from amr._kernel import kernel
from amr._model.columns import Columns
from amr._model.errors import Halt, InputError, Place
from amr._model.fields import By, Probe
from amr._model.gauge import RECORDS, STOP
from amr._operators.folding import cells_in
from amr._operators.guard import Guard
from amr._operators.records import Calls
from amr._readers.reader import reader_for
from amr._readers.records import Block, Chunk

_FEW = 8  # with more unusual rows than one in so many, parsing them all at once is quicker


class ColumnMapper:
    """Whatever the kernel does not take goes to `call`, in its turn, as any record would."""

    def __init__(
        self, table: kernel.Table, probe: Probe, guard: Guard, call: Callable[[Calls], None]
    ) -> None:
        step = guard.step
        assert isinstance(step.mapper, By) and step.fields is not None
        self._table, self._probe, self._guard, self._call = table, probe, guard, call
        self._reader, self._fields = reader_for(step.reading), step.fields
        self._by = step.mapper
        self._values = [cell.field for cell in cells_in(step.combiner)]

    def leftovers(self, blocks: Iterable[Chunk | Block]) -> Iterator[Chunk | Block]:
        """Map the blocks that can be had as columns, and yield the others."""
        for block in blocks:
            if self._guard.gauge[STOP]:
                raise Halt
            found = None if isinstance(block, Chunk) else self._reader.columns(block, self._fields)
            if found is not None and self._suits(found):
                self._map(found)
            else:
                yield block

    def _suits(self, block: Columns) -> bool:
        is_usual = len(block.unusual) <= 1 + block.count // _FEW
        return is_usual and all(map(self._by.takes, block.columns))

    def _map(self, block: Columns) -> None:
        named = dict(zip(self._fields, block.columns, strict=True))
        keys = [self._by.as_keys(named[field]) for field in self._by.fields]
        values = [None if field is None else named[field] for field in self._values]
        self._probe.note(field for field in self._probe.missing if named[field] is not None)
        guard, row = self._guard, 0
        for stop in *block.unusual, block.count:
            while row <= stop:
                if row < stop and not self._probe.is_listing:
                    start, row = row, self._table.feed_columns(keys, values, row, stop)
                    guard.gauge[RECORDS] = guard.tally.records = guard.tally.records + row - start
                if row < block.count:
                    self._map_record(block, row)
                row += 1

    def _map_record(self, block: Columns, row: int) -> None:
        try:
            record = block.record(row)
        except InputError as error:
            self._guard.tolerate(error.with_traceback(None))
        else:
            self._call(Calls([record], partial(_place, block, row), 1))


def _place(block: Columns, row: int, index: int) -> Place:
    return block.place(row + index)
