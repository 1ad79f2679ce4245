"""The tasks of a join with no reducer: find each side's columns, and then pair up its rows."""

from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from amr._kernel import kernel
from amr._model.errors import Halt
from amr._model.gauge import RECORDS, STOP, new_gauge
from amr._model.pairing import Pairing
from amr._model.rows import Row, cells_of, key_cells, value_name
from amr._operators.guard import Guard
from amr._operators.task import Outcome, Pair, Task
from amr._runs.merging import groups, merge_of, narrowed
from amr._runs.runs import Space, Spool, delete, files_of

# Where each name first comes: under which encoded key, and after how many other names.
Firsts = dict[Any, tuple[bytes, int]]

_ROWS_AT_ONCE = 32
_HELD_IN_MEMORY = 256 * 1024


def run_survey_sides(task: Task, space: Space, guard: Guard) -> Outcome:
    sides: list[Firsts] = []
    for merge, fields in zip(_merges(task, space, guard), _pairing(guard).fields, strict=True):
        firsts: Firsts = {}
        whole = value_name(fields)
        while (encoded := merge.peek()) is not None:
            for value in next(merge)[1]:
                cells = value if type(value) is dict else cells_of(value, whole)
                if not cells.keys() <= firsts.keys():
                    for name in cells:
                        firsts.setdefault(name, (encoded, len(firsts)))
        sides.append(firsts)
    return Outcome(guard.tally, [], sides)


def names_in_order(surveys: Iterable[Firsts]) -> list[Any]:
    """One side's names as they first come in key order, however it was partitioned."""
    found = sorted(chain.from_iterable(map(dict.items, surveys)), key=lambda item: item[1])
    return list(dict(found))


def run_pair(task: Task, action: Pair, space: Space, guard: Guard) -> Outcome:
    pairing = _pairing(guard)
    spool, gauge, names = space.spool(indexed=True), guard.gauge, pairing.by or ()
    writer = kernel.Writer(spool, guard.codec, True)
    first, *others = (
        _Side(*side, space, guard) for side in zip(action.columns, pairing.fields, strict=True)
    )
    for leader, key, sides in groups(_merges(task, space, guard)):
        if not pairing.keeps(sides):
            continue
        start = key_cells(names, key)
        rows: Iterator[Row] = (start | cells for cells in first.rows_of(sides[0]))
        for side, values in zip(others, sides[1:], strict=True):
            rows = side.beside(rows, values)
        # A result in several entries can be written without ever being whole in memory.
        while part := list(islice(rows, _ROWS_AT_ONCE)):
            if gauge[STOP]:
                raise Halt
            writer.answer(leader, part)
        gauge[RECORDS] += 1
    writer.end_run(action.partition)
    guard.tally.keys = gauge[RECORDS]
    guard.tally.spilled += spool.spilled
    return Outcome(guard.tally, spool.runs)


def _pairing(guard: Guard) -> Pairing:
    assert isinstance(guard.step.reducer, Pairing)
    return guard.step.reducer


def _merges(task: Task, space: Space, guard: Guard) -> list[kernel.Merge]:
    codec, gauge = guard.codec, guard.gauge
    return [merge_of(narrowed(runs, space, codec, gauge), codec, gauge) for runs in task.inputs]


class _Side:
    def __init__(
        self, columns: dict[str, Any], fields: Container[Any] | None, space: Space, guard: Guard
    ) -> None:
        self._whole = value_name(fields)
        self._columns, self._names = list(columns), list(columns.values())
        self._space, self._guard = space, guard

    def rows_of(self, values: Any) -> Iterator[Row]:
        """Each has all of this side's columns. No values make one row of `None`."""
        for value in values or [{}]:
            cells = value if type(value) is dict else cells_of(value, self._whole)
            yield dict(zip(self._columns, map(cells.get, self._names)))  # noqa: B905 - for speed

    def beside(self, lefts: Iterable[Row], values: Any) -> Iterator[Row]:
        """Each of `lefts` with each of this side's rows. If those are many, they wait in a run."""
        rows = self.rows_of(values)
        few = list(islice(rows, _ROWS_AT_ONCE))
        if len(few) < _ROWS_AT_ONCE:
            yield from (left | row for left in lefts for row in few)
            return
        space, guard = self._space, self._guard
        spool = Spool(space.folder, min(space.keep, _HELD_IN_MEMORY))
        writer = kernel.Writer(spool, guard.codec)
        for row in chain(few, rows):
            writer.add(None, row)
        writer.end_run(0)
        guard.tally.spilled += spool.spilled
        for left in lefts:
            for row in next(merge_of(spool.runs, guard.codec, new_gauge()))[1]:
                yield left | row
        delete(files_of(spool.runs, space.folder))
