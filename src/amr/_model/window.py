"""Windows of time, and the times that records have. All is counted in microseconds."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from amr._model.checks import check_count, check_positive
from amr._model.errors import Error
from amr._model.numbers import parse_number

Form = Literal["seconds", "naive", "aware"]  # of a time

SECOND = 10**6
_MICROSECOND = timedelta.resolution
_EPOCHS = {"naive": datetime(1970, 1, 1), "aware": datetime(1970, 1, 1, tzinfo=UTC)}


@dataclass(frozen=True)
class Window:
    """Groups a fold's keys by time, into windows of `size` seconds that are aligned to the epoch.

    A key is `(time, ...)`, and its result's is `(window_start, ...)`. A window closes once an
    earlier record's time has reached its end plus `lateness`, or after `idle` seconds with no
    input, or at the end. Pairs that come for it after that are counted in `stats.late`. `live`
    holds the open windows and the last `keep` closed ones, or by default all.
    """

    size: float
    lateness: float = 0
    idle: float | None = None
    keep: int | None = None

    def __post_init__(self) -> None:
        for name in "size", "lateness", "idle":
            if isinstance(span := getattr(self, name), timedelta):
                raise TypeError(f"{name} is in seconds: write {name}={span.total_seconds():g}")
        if check_positive("size", self.size) < 1 / SECOND:
            raise ValueError(f"size must be at least a microsecond, not {self.size}")
        if self.lateness != 0:
            check_positive("lateness", self.lateness)
        if self.idle is not None:
            check_positive("idle", self.idle)
        if self.keep is not None:
            check_count("keep", self.keep, least=0)


class Grid:
    """A window's number is how many whole windows lie between the epoch and its start."""

    def __init__(self, window: Window, bare: bool) -> None:
        self.size, self._lateness = round(window.size * SECOND), round(window.lateness * SECOND)
        self.bare = bare  # whether keys are times alone, and no tuples
        self.form: Form | None = None  # of the first time, and so of every window's start

    def first_open(self, latest: int) -> int:
        return (latest - self._lateness) // self.size

    def result_key(self, key: tuple[Any, ...]) -> Any:
        """Given a key that has its window's number in place of its time."""
        start = self._start(key[0])
        return start if self.bare else (start, *key[1:])

    def _start(self, number: int) -> float | datetime:
        micros = number * self.size
        if self.form is None or self.form == "seconds":
            return micros / SECOND if self.size % SECOND else micros // SECOND
        try:
            return _EPOCHS[self.form] + micros * _MICROSECOND
        except OverflowError:
            raise Error(
                f"the first time was a datetime, but a window starts {micros // SECOND:,} seconds "
                "from the epoch, where there is none; give all times in one form"
            ) from None


class Times(NamedTuple):
    """What a map task saw. It cannot know which windows the tasks before it have closed."""

    pairs: dict[int, int]  # by window
    late: int  # the other pairs, whose windows its own records had closed
    latest: int
    form: Form


def instant_of(time: Any, decimal: str) -> tuple[int, Form] | None:
    """From a number of seconds, a datetime or a date, or text that spells one of them."""
    if type(time) is int:
        return time * SECOND, "seconds"
    if isinstance(time, str):
        time = _parsed(time, decimal)
    if isinstance(time, date):
        if not isinstance(time, datetime):
            time = datetime(time.year, time.month, time.day)
        if time != time:  # pandas' NaT
            return None
        form: Form = "naive" if time.utcoffset() is None else "aware"
        return (time - _EPOCHS[form]) // _MICROSECOND, form
    if isinstance(time, bool) or not isinstance(time, float | int | Decimal | Real):
        return None
    if not isinstance(time, float) and isinstance(time, Integral):
        return int(time) * SECOND, "seconds"
    if not math.isfinite(time):
        return None
    fraction, whole = math.modf(time)
    return int(whole) * SECOND + round(fraction * SECOND), "seconds"


def _parsed(text: str, decimal: str) -> float | datetime | None:
    if text[4:5] != "-" and (number := parse_number(text, decimal)) is not None:
        return number
    with suppress(ValueError):
        return datetime.fromisoformat(text.strip())
    return None
