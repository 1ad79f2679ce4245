"""Quantiles: exact for few values, and from a DDSketch for many.

A state is a list of the values or, past `EXACT` of them, a dict of counts by bucket. A value's
bucket is the value rounded to seven significant bits, so it is within 1/128 of it. That needs no
logarithm, and so is the same on every machine, however the input was split.
"""

import math
from bisect import bisect_right
from collections import Counter
from functools import partial
from itertools import accumulate
from typing import Any

from amr._folds.base import BuiltIn, as_float
from amr._model.errors import brief
from amr._model.fields import Field
from amr._model.fold_cells import Cell

EXACT = 1000

_State = list[float] | dict[float, int]


class Quantile(BuiltIn[float | None]):
    """The quantile `q`, from 0 to 1, of the values or of a field. It passes over NaN.

    It is exact, by numpy's default rule, up to 1,000 values for a key, and within 1% beyond.
    """

    def __init__(self, q: float, field: Field | None = None) -> None:
        if isinstance(q, bool) or not isinstance(q, int | float) or not 0 <= q <= 1:
            raise ValueError(
                f"q must be from 0 to 1, not {brief(q)}; write amr.Quantile(0.95, field)"
            )
        cell = Cell(list, _add, _merge, "quantile", field, "number", size=EXACT)
        self._define((q, field), cell, partial(_quantile, q))


def _bucket(number: float) -> float:
    if number == 0 or math.isinf(number):
        return number + 0.0  # one zero
    fraction, exponent = math.frexp(abs(number))
    steps = math.floor(fraction * 128 + 0.5)
    if exponent == 1024:  # rounding up would give no float
        steps = min(steps, 127)
    return math.copysign(math.ldexp(steps, exponent - 7), number)


def _counts(state: _State) -> dict[float, int]:
    return state if isinstance(state, dict) else dict(Counter(map(_bucket, state)))


def _add(state: _State, value: Any) -> _State:
    number = as_float(value)
    return state if math.isnan(number) else _merge(state, [number])


def _merge(earlier: _State, later: _State) -> _State:
    if isinstance(earlier, list) and isinstance(later, list) and len(earlier) + len(later) <= EXACT:
        earlier += later
        return earlier
    counts = _counts(earlier)
    more = later.items() if isinstance(later, dict) else [(_bucket(n), 1) for n in later]
    for bucket, count in more:
        counts[bucket] = counts.get(bucket, 0) + count
    return counts


def _quantile(q: float, state: _State) -> float | None:
    if not state:
        return None
    values = sorted(state)
    counts = [state[value] for value in values] if isinstance(state, dict) else [1] * len(state)
    ends = list(accumulate(counts))
    place, part = divmod((ends[-1] - 1) * q, 1)
    low = values[bisect_right(ends, place)]
    if part == 0:
        return low
    high = values[bisect_right(ends, place + 1)]
    if math.isinf(high - low) or low == high:
        return low if low == high else low * (1 - part) + high * part
    return low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)
