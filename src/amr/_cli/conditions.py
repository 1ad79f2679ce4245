"""`--where 'FIELD OP VALUE'`.

The value's own form says whether it compares as a number, as a time or as text. Workers import this
module, so it imports little.
"""

import re
from datetime import date, datetime
from decimal import Decimal
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from amr._base.errors import brief
from amr._base.identity import known_as
from amr._fields.instants import instant_of, parse_time
from amr._fields.numbers import MARKERS, SPACE, is_nan, unmarked
from amr._model.sources import Reading
from amr._model.steps import Argument, Where
from amr._rows.text import cell

_COMPARISONS = {"=": eq, "==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
_CONDITION = re.compile(r"\s*([^=!<>~]+?)\s*(?>([=!<>]=|[=<>~]))\s*+(?![=<>~])(.*?)\s*", re.DOTALL)


def step_for(text: str, reading: Reading, delimiter: str | None) -> Where:
    """In a plain line, a field is a position between delimiters."""
    if (match := _CONDITION.fullmatch(text)) is None:
        raise ValueError(
            f"--where takes FIELD OP VALUE in quotes, as in 'status>=500', not {text!r}; "
            "OP is one of = != < <= > >= ~"
        )
    name, sign, value = match.groups()
    condition = Condition(sign, value, reading.decimal, reading.thousands)
    if reading.format != "lines" or name == "line":
        return Where(condition, (Argument(name),), (), None)
    if not name.isdecimal() or int(name) == 0:
        raise ValueError(f"to find a field named {name!r}, add --input; lines have 1, 2 or `line`")
    return Where(AtPosition(condition, int(name), delimiter), (Argument("line"),), (), None)


@known_as("Condition", lambda it: {"sign": it.sign, "value": it.value, "marks": it.marks})
class Condition:
    """A value in quotes is text, whatever it looks like."""

    def __init__(self, sign: str, value: str, decimal: str, thousands: str | None) -> None:
        self.sign, self.value, self.marks = sign, value, (decimal, thousands)
        self.__name__ = f"{sign}{value}"
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        self._text = value[1:-1] if is_quoted else value
        bare = unmarked(value) or unmarked(value, decimal, thousands)
        self._number = None if bare is None or is_nan(float(bare)) else Decimal(bare)
        self._time = None if bare or is_quoted else instant_of(value, ".")
        try:
            self._pattern = re.compile(self._text) if sign == "~" else None
        except re.error as error:
            raise ValueError(f"--where has no pattern in ~{value}: {error}") from None

    def __call__(self, found: Any) -> bool:
        if self._pattern:
            return self._pattern.search(cell(found)) is not None
        sides: tuple[Any, Any] | None
        if self._number is None and self._time is None:
            kind, sides = "text", None if _is_amount(found) else (cell(found), self._text)
        elif is_nan(found) or (isinstance(found, str) and found.strip(SPACE) in MARKERS):
            return False
        elif self._number is not None:
            kind, sides = "a number", self._as_numbers(found, self._number)
        else:
            kind, sides = "a time", self._as_times(found)
        if sides is None and self.sign not in ("=", "==", "!="):
            raise ValueError(f"{brief(found)} has no order with {self.value}, which is {kind}")
        return self.sign == "!=" if sides is None else bool(_COMPARISONS[self.sign](*sides))

    def _as_numbers(self, found: Any, number: Decimal) -> tuple[Any, Any] | None:
        if isinstance(found, str):
            bare = unmarked(found, *self.marks)
            return None if bare is None or is_nan(float(bare)) else (Decimal(bare), number)
        if isinstance(found, float):
            return found, float(number)
        return (found, number) if isinstance(found, int | Decimal) else None

    def _as_times(self, found: Any) -> tuple[int, int] | None:
        """A value with no offset is on the clock that the record shows."""
        assert self._time is not None
        instant, form = self._time
        found = parse_time(found, self.marks[0]) if isinstance(found, str) else found
        if form == "naive" and isinstance(found, datetime):
            found = found.replace(tzinfo=None)
        theirs = instant_of(found, ".")
        if theirs and theirs[1] == "naive" and form == "aware":
            raise ValueError(f"{found} has no offset from UTC, so give {self.value} none")
        return theirs and (theirs[0], instant)


def _is_amount(found: Any) -> bool:
    return isinstance(found, int | float | Decimal | date) and not isinstance(found, bool)


@known_as("AtPosition", vars)
class AtPosition:
    def __init__(self, condition: Condition, position: int, delimiter: str | None) -> None:
        self.condition, self.position, self.delimiter = condition, position, delimiter
        self.__name__ = f"{position}{condition.__name__}"

    def __call__(self, line: str) -> bool:
        fields = line.split(self.delimiter, self.position)
        return len(fields) >= self.position and self.condition(fields[self.position - 1])
