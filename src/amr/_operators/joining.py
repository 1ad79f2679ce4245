"""The tasks of a join with no reducer: survey each side's columns and keys, then pair its rows."""

from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

from amr._base.errors import Halt, InputError, brief
from amr._base.gauge import RECORDS, STOP, new_gauge
from amr._kernel import kernel
from amr._kernel.keys import INFINITY, NAN, NONE, TUPLE, ZERO
from amr._operators.guard import Guard
from amr._operators.program import Program
from amr._operators.task import Outcome, Task
from amr._rows.pairing import Pairing
from amr._rows.shape import Row, cells_of, key_cells, value_name
from amr._runs.merging import HELD_IN_MEMORY, groups, merge_of, narrowed
from amr._runs.runs import Space, Spool, delete, files_of

# Where each name first comes: under which encoded key, and after how many other names.
Firsts = dict[Any, tuple[bytes, int]]
# For a whole key, or the part at an index: each kind that it has, with an example.
Kinds = dict[int | None, dict[object, Any]]

_ROWS_AT_ONCE = 32


class SideSurvey(NamedTuple):
    firsts: Firsts
    kinds: Kinds


def run_survey_sides(task: Task, program: Program, guard: Guard) -> Outcome:
    merges, sides = _merges(task, program.space, guard), list[SideSurvey]()
    for merge, fields in zip(merges, _pairing(guard).fields, strict=True):
        firsts: Firsts = {}
        kinds: Kinds = {}
        whole = value_name(fields)
        while (encoded := merge.peek()) is not None:
            key, values = next(merge)
            _note_kinds(kinds, None, key, encoded[0])
            for value in values:
                cells = value if type(value) is dict else cells_of(value, whole)
                if not cells.keys() <= firsts.keys():
                    for name in cells:
                        firsts.setdefault(name, (encoded, len(firsts)))
        sides.append(SideSurvey(firsts, kinds))
    return Outcome(guard.tally, [], sides)


def _note_kinds(kinds: Kinds, place: int | None, key: Any, tag: int) -> None:
    """Keys can be equal only if their encodings have the same tag, or both are numbers."""
    if tag == TUPLE and place is None:
        kinds.setdefault(None, {}).setdefault((tag, len(key)), key)
        for index, part in enumerate(key):
            _note_kinds(kinds, index, part, kernel.encode_key(part)[0])
    elif not _is_missing(key):
        kinds.setdefault(place, {}).setdefault(ZERO if tag <= INFINITY else tag, key)


def _is_missing(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_is_missing, key))
    if isinstance(key, str | bytes):
        return not key
    return type(key) is not int and kernel.encode_key(key)[0] in (NONE, NAN)


def columns_of(pairing: Pairing, surveys: Iterable[list[SideSurvey]]) -> list[dict[str, Any]]:
    """From each partition's surveys. Sides whose keys could never be equal are refused."""
    names, kinds = [], []
    for side in zip(*surveys, strict=True):
        firsts = chain.from_iterable(survey.firsts.items() for survey in side)
        names.append(list(dict(sorted(firsts, key=lambda item: item[1]))))
        merged: Kinds = {}
        for place, found in chain.from_iterable(survey.kinds.items() for survey in side):
            merged[place] = found | merged.get(place, {})
        kinds.append(merged)
    for (first, ours), (second, theirs) in combinations(enumerate(kinds), 2):
        for place in ours:
            if place in theirs and ours[place].keys().isdisjoint(theirs[place]):
                raise InputError(
                    f"no keys of this join can match: {_example(pairing, first, place, ours)}, and "
                    f"{_example(pairing, second, place, theirs)}; "
                    "read both as one type, with types= on the source"
                )
    return pairing.columns(names)


def _example(pairing: Pairing, side: int, place: int | None, kinds: Kinds) -> str:
    fields, value = pairing.fields[side] or (), next(iter(kinds[place].values()))
    if len(fields) == 1 or (fields and place is not None):
        name = f"the field {fields[0 if len(fields) == 1 else place or 0]!r}"
    else:
        name = "the key" if place is None else f"part {place + 1} of the key"
    return f"{name} of side {side + 1} is like the {type(value).__name__} {brief(value)}"


def run_pair(columns: list[dict[str, Any]], task: Task, program: Program, guard: Guard) -> Outcome:
    """Each side has its `columns`, with the names that fill them."""
    pairing, space = _pairing(guard), program.space
    spool, gauge, names = space.spool(indexed=True), guard.gauge, pairing.by or ()
    writer = kernel.Writer(spool, guard.codec, True)
    first, *others = (
        _Side(*side, space, guard) for side in zip(columns, pairing.fields, strict=True)
    )

    def paired(start: Row, sides: Sequence[Any]) -> Iterator[Row]:
        rows: Iterator[Row] = (start | cells for cells in first.rows_of(sides[0]))
        for side, values in zip(others, sides[1:], strict=True):
            rows = side.beside(rows, values)
        return rows

    for leader, key, sides in groups(_merges(task, space, guard)):
        matches = pairing.matches(sides, _is_missing(key))
        if not matches:
            continue
        rows = chain.from_iterable(map(partial(paired, key_cells(names, key)), matches))
        # A result in several entries can be written without ever being whole in memory.
        while part := list(islice(rows, _ROWS_AT_ONCE)):
            if gauge[STOP]:
                raise Halt
            writer.answer(leader, part)
        gauge[RECORDS] += 1
    writer.end_run(next(chain(*task.inputs)).partition)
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
        spool = Spool(space.folder, min(space.keep, HELD_IN_MEMORY))
        writer = kernel.Writer(spool, guard.codec)
        for row in chain(few, rows):
            writer.add(None, row)
        writer.end_run(0)
        guard.tally.spilled += spool.spilled
        for left in lefts:
            for row in next(merge_of(spool.runs, guard.codec, new_gauge()))[1]:
                yield left | row
        delete(files_of(spool.runs, space.folder))
