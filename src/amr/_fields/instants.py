"""The time that a value stands for, in microseconds since the epoch."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal

from amr._fields.numbers import parse_number

SECOND = 10**6

Form = Literal["seconds", "naive", "aware"]  # of a time, and so of a window's start
FORMS: tuple[Form, ...] = "seconds", "naive", "aware"  # where they are mixed, the last wins

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta.resolution
_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)
_MOST_SECONDS = 10**11  # that is the year 5138, or 1973 in milliseconds
# `fromisoformat` alone would take the offset of a date for a time of day, and half a minute for
# half a second. The groups are the 60 of a leap second, and the offset.
_TEXT = re.compile(
    r"\d{4}-?\d\d-?\d\d"
    r"(?:[T ]\d\d(?::?\d\d(?::?(?:(60)|\d\d)(?:[.,]\d+)?)?)?( ?(?:Z|UTC|[+-][\d:]+))?)?"
)


def instant_of(time: Any, decimal: str) -> tuple[int, Form] | None:
    """From an epoch number, a datetime or a date, or text that spells one of them.

    A time with no offset is counted as if it were UTC.
    """
    if isinstance(time, str):
        time = parse_time(time, decimal)
    if type(time) is int or type(time) is float:
        return _from_epoch(time)
    if isinstance(time, date):
        if not isinstance(time, datetime):
            time = datetime(time.year, time.month, time.day)
        if time != time:  # pandas' NaT
            return None
        if time.utcoffset() is None:
            return (time - _NAIVE_EPOCH) // MICROSECOND, "naive"
        return (time - EPOCH) // MICROSECOND, "aware"
    if isinstance(time, bool) or not isinstance(time, Decimal | Real):
        return None
    return _from_epoch(int(time) if isinstance(time, Integral) else float(time))


def _from_epoch(number: float) -> tuple[int, Form] | None:
    """Seconds, milliseconds, microseconds or nanoseconds: the first that gives a likely year."""
    size = abs(number)
    for per_second in 1, 10**3, 10**6:
        if size < _MOST_SECONDS * per_second:
            whole, unit = int(number), SECOND // per_second
            return whole * unit + round((number - whole) * unit), "seconds"
    return (int(number) // 1000, "seconds") if size < _MOST_SECONDS * 10**9 else None


def parse_time(text: str, decimal: str) -> float | datetime | None:
    if text[4:5] != "-" and (number := parse_number(text, decimal)) is not None:
        return number
    if match := _TEXT.fullmatch(text := text.strip().upper()):
        if offset := match[2]:
            text = text.removesuffix(offset) + offset.lstrip().replace("UTC", "Z")
        if match[1]:
            text = f"{text[: match.start(1)]}59{text[match.end(1) :]}"
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return None


def joint_form(one: Form | None, other: Form | None) -> Form | None:
    return max(one, other, key=FORMS.index) if one and other else one or other
