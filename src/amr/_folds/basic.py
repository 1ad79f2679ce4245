"""The built-in folds."""

import heapq
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from amr._model.checks import check_count
from amr._model.fold import Fold

T = TypeVar("T")


def _nothing() -> Any:
    """The state before the first value, for folds that have no natural zero."""
    return NotImplemented


def _add(total: Any, value: Any) -> Any:
    if total is not NotImplemented:
        return total + value
    # Like sum(), count True as 1 and refuse text; unlike it, take timedeltas and Counters.
    return sum([value]) if isinstance(value, (bool, str, bytes)) else value


class Sum(Fold[Any]):
    """The values added up."""

    _native = "sum"

    def __init__(self) -> None:
        super().__init__(start=_nothing, add=_add, merge=operator.add)

    def __call__(self, key: object, values: Iterable[T]) -> T:
        total: T = super().__call__(key, values)
        return 0 if total is NotImplemented else total  # type: ignore[return-value]


class Count(Fold[int]):
    """The number of values."""

    _native = "count"

    def __init__(self) -> None:
        super().__init__(start=int, add=_count, merge=operator.add)


def _count(count: int, value: object) -> int:
    return count + 1


def _pick(choose: Callable[[Any, Any], Any], best: Any, value: Any) -> Any:
    return value if best is NotImplemented else choose(best, value)


class Min(Fold[Any]):
    """The smallest value; the first, among equals."""

    _native = "min"

    def __init__(self) -> None:
        super().__init__(start=_nothing, add=partial(_pick, min), merge=min)

    def __call__(self, key: object, values: Iterable[T]) -> T:
        return min(values)  # type: ignore[type-var]


class Max(Fold[Any]):
    """The largest value; the first, among equals."""

    _native = "max"

    def __init__(self) -> None:
        super().__init__(start=_nothing, add=partial(_pick, max), merge=max)

    def __call__(self, key: object, values: Iterable[T]) -> T:
        return max(values)  # type: ignore[type-var]


class Mean(Fold[float]):
    """The arithmetic mean."""

    _native = "mean"

    def __init__(self) -> None:
        super().__init__(start=_no_mean, add=_add_to_mean, merge=_merge_means, finish=_divide)


_Mean = tuple[Any, int]


def _no_mean() -> _Mean:
    return _nothing(), 0


def _add_to_mean(state: _Mean, value: Any) -> _Mean:
    return _add(state[0], value), state[1] + 1


def _merge_means(a: _Mean, b: _Mean) -> _Mean:
    return a[0] + b[0], a[1] + b[1]


def _divide(state: _Mean) -> Any:
    return state[0] / state[1]


class _Listing(Fold[Any]):
    """A fold whose result is a list of its values."""

    def __call__(self, key: object, values: Iterable[T]) -> list[T]:
        result: list[T] = super().__call__(key, values)
        return result


class TopK(_Listing):
    """The `k` largest values, by `key` if given: largest first, and equals in input order."""

    def __init__(self, k: int, key: Callable[[Any], Any] | None = None) -> None:
        check_count("k", k)
        super().__init__(
            start=list,
            add=partial(_add_to_top, k, key),
            merge=partial(_merge_tops, k, key),
            finish=partial(heapq.nlargest, k, key=key),
        )


def _add_to_top(k: int, key: Any, top: list[Any], value: Any) -> list[Any]:
    top.append(value)
    return top if len(top) < 2 * k + 16 else heapq.nlargest(k, top, key=key)


def _merge_tops(k: int, key: Any, earlier: list[Any], later: list[Any]) -> list[Any]:
    return heapq.nlargest(k, earlier + later, key=key)


class Distinct(_Listing):
    """The different values, in the order they first came. They must be hashable."""

    def __init__(self) -> None:
        super().__init__(start=dict, add=_note, merge=operator.ior, finish=list)


def _note(seen: dict[Any, None], value: Any) -> dict[Any, None]:
    seen[value] = None
    return seen


class Collect(_Listing):
    """All the values, in input order. It saves no memory: `Distinct` or `TopK` may do instead."""

    def __init__(self) -> None:
        super().__init__(start=list, add=_append, merge=operator.iadd)

    def __call__(self, key: object, values: Iterable[T]) -> list[T]:
        return list(values)


def _append(values: list[Any], value: Any) -> list[Any]:
    values.append(value)
    return values
