"""A map task with no Python for each record: `amr.by` and built-in folds, fed from columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from amr._base.errors import Halt, InputError
from amr._base.gauge import RECORDS, STOP
from amr._fields.columns import Column, Columns
from amr._fields.fields import By, Field, Probe
from amr._folds.basic import Count
from amr._folds.ranking import Max
from amr._formats.records import Block, Chunk
from amr._formats.registry import reader_for
from amr._kernel import compiled_kernel
from amr._kernel.accumulators import Accumulator, accumulators_of, layout_of
from amr._operators.column_steps import ColumnSteps, fields_to_read, past_transforms
from amr._operators.folding import accumulators_in
from amr._operators.guard import Guard
from amr._operators.records import log_of
from amr._operators.steps import RowSteps
from amr._operators.windowing import Windowing

_FEW = 8  # with more unusual rows than one in so many, parsing them all at once is quicker


class ColumnMapper:
    """Whatever the kernel does not take goes to `call`, in its turn, as any record would."""

    def __init__(
        self,
        table: Any,  # the compiled kernel's
        probe: Probe,
        windows: Windowing | None,
        guard: Guard,
        call: Callable[[Chunk], None],
        steps: RowSteps | None = None,
    ) -> None:
        step, steps = past_transforms(guard.step), steps if steps and steps.rest else None
        assert isinstance(step.mapper, By) and step.fields is not None
        self._table, self._probe, self._guard, self._call = table, probe, guard, call
        self._reader, self._fields = reader_for(step.reading), step.fields
        self._steps, self._read = steps, (fields_to_read(step) if steps else step.fields) or ()
        self._column_steps = steps and ColumnSteps(guard, steps.probe, step.fields)
        self._by, self._windows = step.mapper, windows
        accumulators = accumulators_in(step.combiner)
        self._ranked = [it for it in accumulators if it.is_ranked]
        self._values = [None if it.is_ranked else it.field for it in accumulators]
        self._values += [it.rank for it in accumulators if it.native == "corr"]

    def leftovers(self, blocks: Iterable[Chunk | Block]) -> Iterator[Chunk | Block]:
        """Map the blocks that can be had as columns, and yield the others."""
        for block in blocks:
            if self._guard.gauge[STOP]:
                raise Halt
            if problem := self._try(block):
                tally = self._guard.tally
                tally.off_columns, tally.why_off = tally.off_columns + len(block), problem
                yield block

    def _try(self, block: Chunk | Block) -> str | None:
        """Map a block, or say why not."""
        steps = self._column_steps
        if steps and steps.declined:
            return steps.declined
        if isinstance(block, Chunk) or (read := self._reader.columns(block, self._read)) is None:
            return "the source cannot give these fields as columns, as with a function in types="
        if (found := steps.apply(read, self._read) if steps else read) is None:
            return (steps and steps.declined) or "records lack a field"
        if found.count and not self._map(found, log_of(block)):
            return "too many rows need Python: odd cells, odd times, or contenders for a top place"
        self._guard.tally.records += read.count - found.count
        return None

    def _map(self, block: Columns, log: int | None) -> bool:
        """Or say that its rows are better mapped as records."""
        named = dict(zip(self._fields, block.columns, strict=True))
        keys = [self._by.as_keys(named[field]) for field in self._by.fields]
        values = [None if field is None else named[field] for field in self._values]
        windows, panes, unusual = self._windows, None, block.unusual
        if windows:
            if not keys or (panes := windows.pane_column(keys[0], block.count)) is None:
                return False
            keys[0], unusual = panes.numbers, sorted({*unusual, *panes.declined})
        if self._ranked:
            rows = _contenders(self._ranked, keys, named, block.count, unusual, self._guard)
            if rows is None:
                return False
            unusual = rows
        if len(unusual) > 1 + block.count // _FEW:
            return False
        self._probe.note(field for field in self._probe.missing if named[field] is not None)
        guard, row = self._guard, 0
        for stop in *unusual, block.count:
            while row <= stop:
                if row < stop and not self._probe.is_listing:
                    start, row = (
                        row,
                        self._table.feed_columns(keys, values, row, stop, bool(windows)),
                    )
                    if windows and panes:
                        windows.took(panes, start, row, log)
                    guard.gauge[RECORDS] = guard.tally.records = guard.tally.records + row - start
                if row < block.count:
                    self._map_record(block, row, log)
                row += 1
        return True

    def _map_record(self, block: Columns, row: int, log: int | None) -> None:
        try:
            record = block.record(row)
        except InputError as error:
            self._guard.tolerate(error.with_traceback(None))
        else:
            chunk = Chunk([record], lines=[row], place_of=block.place, log=log)
            for kept in self._steps(chunk, self._guard.tolerate) if self._steps else [chunk]:
                if kept:
                    self._call(kept)


def _contenders(
    ranked: Iterable[Accumulator],
    keys: Sequence[Column],
    named: Mapping[Field, Column],
    count: int,
    unusual: Sequence[int],
    guard: Guard,
) -> list[int] | None:
    """The rows to map as records, the `unusual` included; or None for all.

    `TopK`, and `Min` and `Max` with a `key` that is a field, keep a few records for each key. So
    the kernel finds the rows that are the best of their key in this block, and these folds pass
    over every other row.
    """
    if guard.step.max_errors != 0 or guard.step.endless:
        return None  # a contender could be skipped, or be late, after it had beaten other rows
    rows, codec = set(unusual), guard.codec
    for it in ranked:
        assert it.rank is not None
        (rank,), (present,) = (
            accumulators_of(layout_of(f)) for f in (Max(it.rank), Count(it.field))
        )
        readers = replace(rank, decimal=it.decimal), present
        values = named[it.rank], None if it.field is None else named[it.field]
        found = compiled_kernel.contenders(
            readers, codec, keys, values, count, unusual, it.size or 1, it.least
        )
        if found is None:
            return None
        rows.update(found)
    return sorted(rows)
