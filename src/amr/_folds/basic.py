"""Folds that count, add or keep. Given a field, each passes over `None` and empty text."""

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, overload

from amr._fields.fields import Field, none_if_na
from amr._fields.numbers import divided, plus, rounded
from amr._fields.ordering import by_instant
from amr._folds.base import (
    NO_FIELD,
    BuiltIn,
    F,
    Listing,
    Picking,
    ends_as,
    list_or_none,
    nothing,
    or_none,
)
from amr._kernel.accumulators import Accumulator


class Count(BuiltIn[int]):
    """The number of values, or of those that have the field."""

    def __init__(self, field: Field | None = None) -> None:
        accumulator = Accumulator(int, operator.add, operator.add, "count", field, prepare=_one)
        self._define((field,), accumulator, int)


def _one(value: object) -> int:
    return 1


class Sum(Picking[F]):
    """The values, or a field of them, added up."""

    def __init__(self, field: F = NO_FIELD) -> None:
        accumulator = Accumulator(nothing, _add, _plus, "sum", field, "number")
        self._define((field,), accumulator, _or_zero if field is None else _total)


def _add(total: Any, value: Any) -> Any:
    value = none_if_na(value)
    if (dtype := getattr(value, "dtype", None)) is not None:
        value = _widened(value, dtype)
    if total is not NotImplemented:
        return plus(total, value)
    # Like sum(), count True as 1 and refuse text; unlike it, take timedeltas and Counters.
    return sum([value]) if isinstance(value, (bool, str, bytes)) else value


def _widened(value: Any, dtype: Any) -> Any:
    """To numpy, True + True is True, and narrow numbers wrap around or lose digits."""
    if type(dtype).__module__.startswith("numpy") and dtype.kind in "biuf" and dtype.itemsize < 8:
        return value.astype("float64" if dtype.kind == "f" else "int64")
    return value


def _plus(a: Any, b: Any) -> Any:
    return b if a is NotImplemented else a if b is NotImplemented else plus(a, b)


@ends_as("total")
def _total(total: Any) -> Any:
    return rounded(or_none(total))


@ends_as("bare")
def _or_zero(total: Any) -> Any:
    return 0 if total is NotImplemented else total


class Mean(BuiltIn[Any], Generic[F]):
    """The arithmetic mean of the values, or of a field of them."""

    def __init__(self, field: F = NO_FIELD) -> None:
        accumulator = Accumulator(_no_mean, _add_to_mean, _merge_means, "mean", field, "number")
        self._define((field,), accumulator, _divide)

    if TYPE_CHECKING:

        @overload
        def __call__(self: "Mean[None]", key: object, values: Iterable[Any]) -> float: ...
        @overload
        def __call__(self, key: object, values: Iterable[Any]) -> float | None: ...
        def __call__(self, key: object, values: Iterable[Any]) -> Any: ...


_Mean = tuple[Any, int]


def _no_mean() -> _Mean:
    return nothing(), 0


def _add_to_mean(state: _Mean, value: Any) -> _Mean:
    return _add(state[0], value), state[1] + 1


def _merge_means(a: _Mean, b: _Mean) -> _Mean:
    return (plus(a[0], b[0]), a[1] + b[1]) if a[1] and b[1] else a if a[1] else b


@ends_as("mean")
def _divide(state: _Mean) -> Any:
    return divided(*state) if state[1] else None


class First(Picking[F]):
    """The first value or field, in input order."""

    def __init__(self, field: F = NO_FIELD) -> None:
        self._define((field,), Accumulator(nothing, _earlier, _earlier, "first", field), or_none)


def _earlier(earlier: Any, later: Any) -> Any:
    return later if earlier is NotImplemented else earlier


class Last(Picking[F]):
    """The last value or field, in input order."""

    def __init__(self, field: F = NO_FIELD) -> None:
        self._define((field,), Accumulator(nothing, _later, _later, "last", field), or_none)


def _later(earlier: Any, later: Any) -> Any:
    return earlier if later is NotImplemented else later


class Distinct(Listing[F]):
    """The different values or fields, in the order they first came. They must be hashable."""

    def __init__(self, field: F = NO_FIELD) -> None:
        accumulator = Accumulator(dict, note, operator.ior, "distinct", field)
        self._define((field,), accumulator, list if field is None else list_or_none)


def note(seen: dict[Any, None], value: Any) -> dict[Any, None]:
    seen[by_instant(none_if_na(value))] = None
    return seen


class Collect(Listing[F]):
    """All values or fields, in input order. It saves no memory: `Distinct` or `TopK` may do."""

    def __init__(self, field: F = NO_FIELD) -> None:
        accumulator = Accumulator(list, _append, operator.iadd, "collect", field)
        self._define((field,), accumulator, list if field is None else list_or_none)

    if not TYPE_CHECKING:

        def __call__(self, key: object, values: Iterable[Any]) -> Any:
            return list(values) if self._arguments == (None,) else super().__call__(key, values)


def _append(values: list[Any], value: Any) -> list[Any]:
    values.append(value)
    return values
