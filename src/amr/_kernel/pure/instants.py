"""A column of times as numbers of panes."""

from array import array
from collections.abc import Callable

from amr._fields.columns import Column
from amr._fields.instants import Form, instant_of
from amr._kernel.pure.table import value_at

_EARLIEST, _LATEST = (instant_of(day, ".") for day in ("0002-01-01", "9998-12-30"))


def read_times(
    column: Column, rows: int, decimal: str, length: int
) -> tuple[memoryview, memoryview, set[Form], list[int]]:
    """Each row's instant, and how many whole `length`s that is from the epoch; the forms that the
    times had; and the rows that it declines, which have the numbers of some other row, or 0.

    The compiled kernel declines more: whatever is not plainly a time.
    """
    assert _EARLIEST and _LATEST
    instants, forms, declined = array("q"), set(), []
    for row in range(rows):
        found = instant_of(value_at(column, row), decimal)
        if found and _EARLIEST[0] < found[0] < _LATEST[0]:
            instants.append(found[0])
            forms.add(found[1])
        else:
            instants.append(instants[-1] if row else 0)
            declined.append(row)
    spans = array("q", [instant // length for instant in instants])
    return memoryview(instants), memoryview(spans), forms, declined


def renumber(numbers: memoryview, function: Callable[[int], int]) -> memoryview:
    """The compiled kernel calls the function once for equal neighbours."""
    return memoryview(array("q", map(function, numbers)))
