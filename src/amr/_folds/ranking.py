"""Folds that compare. Each passes over NaN unless there is nothing else."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from amr._folds.base import NO_FIELD, F, Listing, Picking, nothing, or_none
from amr._model.checks import check_count
from amr._model.errors import brief
from amr._model.fields import Field, check_field
from amr._model.fold_cells import Cell
from amr._model.numbers import is_nan

Key: TypeAlias = Field | Callable[[Any], Any] | None

_NEVER_NAN = frozenset([int, bool, str, bytes])
_RANK, _VALUE = operator.itemgetter(0), operator.itemgetter(1)


class _Extreme(Picking[F]):
    _beats: Any
    _name: str

    def __init__(self, field: F = NO_FIELD, *, key: Key = None) -> None:
        if key is None:
            pick = partial(_pick, self._beats)
            cell = Cell(nothing, pick, pick, self._name, field, "ordered")
            self._define((field, key), cell, or_none)
            return
        pick = partial(_pick_ranked, self._beats)
        if callable(key):
            cell = Cell(nothing, partial(_rank_and_pick, key, pick), pick, field=field)
        else:
            cell = Cell(nothing, pick, pick, field=field, rank=_check_key(key))
        self._define((field, key), cell, _value_or_none)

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


def _check_key(key: object) -> Field:
    return check_field(key, "a key= that is not a function")


def _replaces(beats: Callable[[Any, Any], Any], best: Any, value: Any) -> bool:
    if is_nan(value):
        return False
    if is_nan(best):
        return True
    try:
        return bool(beats(value, best))
    except TypeError as error:
        raise TypeError(f"{error}: {brief(value)} and {brief(best)}") from error


def _pick(beats: Callable[[Any, Any], Any], best: Any, value: Any) -> Any:
    if best is NotImplemented or value is NotImplemented:
        return value if best is NotImplemented else best
    return value if _replaces(beats, best, value) else best


def _pick_ranked(beats: Callable[[Any, Any], Any], best: Any, pair: Any) -> Any:
    if best is NotImplemented or pair is NotImplemented:
        return pair if best is NotImplemented else best
    return pair if _replaces(beats, best[0], pair[0]) else best


def _rank_and_pick(key: Any, pick: Any, best: Any, value: Any) -> Any:
    return pick(best, (key(value), value))


def _value_or_none(pair: Any) -> Any:
    return None if pair is NotImplemented else pair[1]


class TopK(Listing[None]):
    """The `k` largest values, by `key` if given: largest first, and equals in input order.

    `key` is a field or a function.
    """

    def __init__(self, k: int, key: Key = None) -> None:
        check_count("k", k)
        rank = None if key is None or callable(key) else _check_key(key)
        largest = partial(_largest, k, key if rank is None else _RANK)
        add, merge = partial(_add_to_top, k, largest), partial(_merge_tops, largest)
        cell = Cell(list, add, merge, "top" if key is None else None, rank=rank, size=k)
        self._define((k, key), cell, largest if rank is None else partial(_unranked, largest))


def _largest(k: int, key: Any, values: list[Any]) -> list[Any]:
    if key is None and _NEVER_NAN.issuperset(map(type, values)):
        return sorted(values, reverse=True)[:k]
    ranked = zip(values if key is None else map(key, values), values, strict=True)
    kept = sorted([pair for pair in ranked if not is_nan(pair[0])], key=_RANK, reverse=True)
    return list(map(_VALUE, kept[:k])) or values[:k]


def _add_to_top(k: int, largest: Any, top: list[Any], value: Any) -> Any:
    top.append(value)
    return top if len(top) < 4 * k + 16 else largest(top)


def _merge_tops(largest: Any, earlier: list[Any], later: list[Any]) -> Any:
    return largest(earlier + later)


def _unranked(largest: Any, top: list[Any]) -> list[Any] | None:
    return list(map(_VALUE, largest(top))) or None
