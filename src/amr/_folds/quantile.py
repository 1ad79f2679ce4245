"""Quantiles: from all the values, or from a sketch of them (DDSketch).

The exact state is a list of floats and of blocks of packed floats, which is what the kernel makes.
Merging joins the lists, and nothing is sorted: the kernel finds a rank by passes over the blocks,
so they can as well be on disk.

A sketch is a list of the values or, past `EXACT` of them, a dict of counts by bucket. A value's
bucket is the value rounded to seven significant bits, so it is within 1/128 of it. That needs no
logarithm, and so is the same on every machine, however the input was split. The least and the
greatest value are in accumulators of their own.
"""

import math
import operator
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from amr._base.errors import brief
from amr._fields.fields import Field
from amr._folds.base import BuiltIn, as_float
from amr._folds.ranking import Max, Min
from amr._kernel import kernel
from amr._kernel.accumulators import Accumulator, Row, accumulators_of, layout_of

EXACT = 1000
# Made for a field, whichever it is, so that they give up a marker such as `NA` for a number.
_ENDS = accumulators_of(layout_of(Min(0))) + accumulators_of(layout_of(Max(0)))

_State = list[float] | dict[float, int]


class Quantile(BuiltIn[float | None]):
    """The quantile `q`, from 0 to 1, of the values or of a field, by numpy's default rule.

    It passes over NaN, and keeps 8 bytes for each value. `exact=False` keeps a small sketch
    instead, and is within 1% once a key has more than 1,000 values.
    """

    def __init__(self, q: float, field: Field | None = None, exact: bool = True) -> None:
        if isinstance(q, bool) or not isinstance(q, int | float) or not 0 <= q <= 1:
            raise ValueError(
                f"q must be from 0 to 1, not {brief(q)}; write amr.Quantile(0.95, field)"
            )
        if exact:
            accumulator = Accumulator(list, _keep, operator.iadd, "values", field, "number")
            self._define((q, field, True), accumulator, partial(_of_values, q))
            return
        sketch = Accumulator(list, _add, _merge, "quantile", field, "number", size=EXACT)
        ends = (replace(end, field=field, reads="number") for end in _ENDS)
        self._define((q, field, False), Row((sketch, *ends)), partial(_of_sketch, q))


def _keep(values: list[Any], value: Any) -> list[Any]:
    if not math.isnan(number := as_float(value)):
        values.append(number)
    return values


def blocks_of(values: list[bytes | float]) -> list[bytes]:
    blocks = [item for item in values if isinstance(item, bytes)]
    if len(blocks) < len(values):
        blocks.append(bytes(array("d", [item for item in values if not isinstance(item, bytes)])))
    return blocks


def _of_values(q: float, values: Iterable[Any]) -> float | None:
    """From a state, or from any other collection of its blocks."""
    found = kernel.neighbours(blocks_of(values) if isinstance(values, list) else values, q)
    return found and _between(*found)


def _between(low: float, high: float, part: float) -> float:
    if part == 0 or low == high:
        return low + 0.0  # one zero
    if math.isinf(high - low):
        return low * (1 - part) + high * part
    return low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)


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


def _of_sketch(q: float, states: list[Any]) -> float | None:
    sketch, least, greatest = states
    if isinstance(sketch, list):
        return _of_values(q, sketch)
    buckets = sorted(sketch)
    ends = list(accumulate(sketch[bucket] for bucket in buckets))

    def at(rank: float) -> float:
        if not 0 < rank < ends[-1] - 1:
            return float(greatest if rank else least)
        return float(min(max(buckets[bisect_right(ends, rank)], least), greatest))

    rank, part = divmod((ends[-1] - 1) * q, 1)
    return _between(at(rank), at(rank + 1), part)
