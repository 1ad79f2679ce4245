"""The correlation of two fields."""

import math
from typing import Any

from amr._fields.fields import Field, check_field
from amr._folds.base import BuiltIn, as_float
from amr._kernel.accumulators import Accumulator


class Corr(BuiltIn[float | None]):
    """Pearson's correlation of two fields, over the records that have both.

    It is `None` for fewer than two, and NaN if either field never varies.
    """

    def __init__(self, x: Field, y: Field) -> None:
        x, y = (check_field(field, "each argument of amr.Corr") for field in (x, y))
        accumulator = Accumulator(_no_moments, _add, _merge, "corr", y, "number", rank=x)
        self._define((x, y), accumulator, _correlation)


# The count, the two means, and the sums of xx, yy and xy. Each x and y is a distance from its mean,
# which keeps the digits of values that are large and close together.
_Moments = tuple[int, float, float, float, float, float]


def _no_moments() -> _Moments:
    return 0, 0.0, 0.0, 0.0, 0.0, 0.0


def _add(state: _Moments, pair: tuple[Any, Any]) -> _Moments:
    return _merge(state, (1, as_float(pair[0]), as_float(pair[1]), 0.0, 0.0, 0.0))


def _merge(a: _Moments, b: _Moments) -> _Moments:
    if not (a[0] and b[0]):
        return a if a[0] else b
    count, dx, dy = a[0] + b[0], b[1] - a[1], b[2] - a[2]
    share = b[0] / count
    weight = share * a[0]
    sums = dx * dx * weight, dy * dy * weight, dx * dy * weight
    xx, yy, xy = (a[at] + b[at] + between for at, between in enumerate(sums, 3))
    return count, a[1] + dx * share, a[2] + dy * share, xx, yy, xy


def _correlation(state: _Moments) -> float | None:
    count, _, _, xx, yy, xy = state
    if count < 2:
        return None
    scale = math.sqrt(xx) * math.sqrt(yy)
    return min(max(xy / scale, -1.0), 1.0) if 0 < scale < math.inf else math.nan
