"""The standard deviation."""

import math
from typing import Any

from amr._fields.fields import Field
from amr._folds.base import BuiltIn, as_float
from amr._kernel.accumulators import Accumulator


class Stdev(BuiltIn[float | None]):
    """The sample standard deviation of the values or of a field; `None` for fewer than two."""

    def __init__(self, field: Field | None = None) -> None:
        accumulator = Accumulator(
            _no_spread, _add_to_spread, _merge_spreads, "stdev", field, "number"
        )
        self._define((field,), accumulator, _deviation)


# The count, the mean, and the sum of squared distances from it. Unlike a plain sum of squares,
# this keeps its digits when the values are large and close together.
_Spread = tuple[int, float, float]


def _no_spread() -> _Spread:
    return 0, 0.0, 0.0


def _add_to_spread(state: _Spread, value: Any) -> _Spread:
    number = as_float(value)
    return _merge_spreads(state, (1, number, number - number))  # which is NaN for an infinity


def _merge_spreads(a: _Spread, b: _Spread) -> _Spread:
    if not (a[0] and b[0]):
        return a if a[0] else b
    count, gap = a[0] + b[0], b[1] - a[1]
    shift = gap * b[0] / count
    return count, a[1] + shift, a[2] + b[2] + gap * shift * a[0]


def _deviation(state: _Spread) -> float | None:
    return math.sqrt(state[2] / (state[0] - 1)) if state[0] > 1 else None
