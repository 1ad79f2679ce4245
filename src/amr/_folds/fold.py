"""A fold: a reducer that also combines on the map side, so that only states are shuffled."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Generic, TypeVar, overload

from amr._base.functions import is_async
from amr._base.identity import known_as

T = TypeVar("T")
S = TypeVar("S")
R = TypeVar("R")


class Fold(Generic[R]):
    """A reducer in four steps.

    `start()` makes an empty state, `add(state, value)` and `merge(earlier, later)` return the new
    state, and `finish(state)` gives the result (by default, the state). `add` and `merge` may
    change their first argument. They must be associative, but need not be commutative.
    """

    @overload
    def __init__(
        self, *, start: Callable[[], R], add: Callable[[R, Any], R], merge: Callable[[R, R], R]
    ) -> None: ...
    @overload
    def __init__(
        self,
        *,
        start: Callable[[], S],
        add: Callable[[S, Any], S],
        merge: Callable[[S, S], S],
        finish: Callable[[S], R],
    ) -> None: ...
    def __init__(self, *, start: Any, add: Any, merge: Any, finish: Any = None) -> None:
        self.start: Callable[[], Any] = start
        self.add: Callable[[Any, Any], Any] = add
        self.merge: Callable[[Any, Any], Any] = merge
        self.finish: Callable[[Any], Any] = _same if finish is None else finish
        if not callable(start):
            raise TypeError(f"start must be a factory: write start=lambda: {start!r}")
        for name, step in vars(self).items():
            if not callable(step) or is_async(step):
                raise TypeError(f"a fold's {name} must be a plain function, not {step!r}")

    def __call__(self, key: object, values: Iterable[Any]) -> R:
        result: R = self.finish(reduce(self.add, values, self.start()))
        return result

    def __repr__(self) -> str:
        return f"amr.{type(self).__name__}()"


@known_as("_same")
def _same(state: T) -> T:
    return state
