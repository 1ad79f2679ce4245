"""Folds that compare. Each passes over NaN unless there is nothing else."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

from amr._base.checks import check_count
from amr._base.errors import brief
from amr._fields.fields import Field, check_field
from amr._fields.numbers import is_nan
from amr._fields.ordering import Beats, better, by_instant, is_marker, rank_of
from amr._folds.base import NO_FIELD, F, Listing, Picking, ends_as, nothing, or_none
from amr._kernel.accumulators import Accumulator

Key: TypeAlias = Field | Callable[[Any], Any] | None

_NEVER_NAN = frozenset([int, bool, str, bytes])
_RANK, _VALUE = operator.itemgetter(0), operator.itemgetter(1)


class _Extreme(Picking[F]):
    _beats: Any
    _name: str

    def __init__(self, field: F = NO_FIELD, *, key: Key = None) -> None:
        if key is None:
            pick = partial(_pick, self._beats, field)
            accumulator = Accumulator(nothing, pick, pick, self._name, field, "ordered")
            self._define((field, key), accumulator, or_none if field is None else _unless_marker)
            return
        rank, least = _field_in(key), self._name == "min"
        pick = partial(_pick_ranked, self._beats, rank)
        add = partial(_rank_and_pick, key, pick) if rank is None else pick
        accumulator = Accumulator(nothing, add, pick, field=field, rank=rank, least=least)
        self._define((field, key), accumulator, partial(_value_or_none, rank))

    def __repr__(self) -> str:
        field, key = self._arguments
        shown = [brief(field)] * (field is not None) + [f"key={brief(key)}"] * (key is not None)
        return f"amr.{type(self).__name__}({', '.join(shown)})"


class Min(_Extreme[F]):
    """The smallest value or field; the first, among equals. `key` is a field or a function."""

    _beats, _name = operator.lt, "min"


class Max(_Extreme[F]):
    """The largest value or field; the first, among equals. `key` is a field or a function."""

    _beats, _name = operator.gt, "max"


def _field_in(key: Key) -> Field | None:
    if key is None or callable(key):
        return None
    return check_field(key, "a key= that is not a function")


def _pick(beats: Beats, field: Field | None, best: Any, value: Any) -> Any:
    if best is NotImplemented or value is NotImplemented:
        return value if best is NotImplemented else best
    return better(beats, field, best, value)[1]


def _pick_ranked(beats: Beats, field: Field | None, best: Any, pair: Any) -> Any:
    if best is NotImplemented or pair is NotImplemented:
        return pair if best is NotImplemented else best
    wins, rank = better(beats, field, best[0], pair[0])
    return rank, (pair if wins else best)[1]


def _rank_and_pick(key: Any, pick: Any, best: Any, value: Any) -> Any:
    return pick(best, (key(value), value))


@ends_as("kept")
def _unless_marker(best: Any) -> Any:
    return None if is_marker(best) else or_none(best)


def _value_or_none(field: Field | None, pair: Any) -> Any:
    return None if pair is NotImplemented or (field is not None and is_marker(pair[0])) else pair[1]


class TopK(Listing[None]):
    """The `k` largest values, by `key` if given: largest first, and equals in input order.

    `key` is a field or a function.
    """

    def __init__(self, k: int, key: Key = None) -> None:
        check_count("k", k)
        rank = _field_in(key)
        largest = partial(_largest, k, key) if rank is None else partial(_largest_pairs, k, rank)
        add, merge = partial(_add_to_top, k, largest), partial(_merge_tops, largest)
        accumulator = Accumulator(
            list, add, merge, "top" if key is None else None, rank=rank, size=k
        )
        self._define(
            (k, key), accumulator, largest if rank is None else partial(_unranked, largest)
        )


def _largest(k: int, key: Any, values: list[Any]) -> list[Any]:
    if key is None and _NEVER_NAN.issuperset(map(type, values)):
        return sorted(values, reverse=True)[:k]
    ranks = map(by_instant, values if key is None else map(key, values))
    ranked = zip(ranks, values, strict=True)
    kept = sorted([pair for pair in ranked if not is_nan(pair[0])], key=_RANK, reverse=True)
    return list(map(_VALUE, kept[:k])) or values[:k]


def _largest_pairs(k: int, field: Field, pairs: list[Any]) -> list[Any]:
    """Of a field and its value. Markers go unless they are among text, or are all there is."""
    if known := [pair for pair in pairs if not is_marker(pair[0])]:
        if isinstance(rank_of(known[0][0], field), str):
            known = [(rank.decode() if is_marker(rank) else rank, it) for rank, it in pairs]
        pairs = known
    try:
        return _largest(k, lambda pair: rank_of(pair[0], field), pairs)
    except TypeError:
        reduce(partial(_pick_ranked, operator.gt, field), pairs)  # which says what is wrong
        raise


def _add_to_top(k: int, largest: Any, top: list[Any], value: Any) -> Any:
    top.append(value)
    return top if len(top) < 4 * k + 16 else largest(top)


def _merge_tops(largest: Any, earlier: list[Any], later: list[Any]) -> Any:
    return largest(earlier + later)


def _unranked(largest: Any, top: list[Any]) -> list[Any] | None:
    return [value for rank, value in largest(top) if not is_marker(rank)] or None
