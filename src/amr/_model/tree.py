"""A reducer for more values than one call can take."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from amr._base.checks import check_count, check_positive
from amr._base.errors import brief
from amr._base.functions import is_async, name_of, unwrap, yields_async
from amr._folds.fold import Fold

R = TypeVar("R")


class Tree(Generic[R]):
    """Combines a key's values group by group, and then the results, until one is left.

    `combine(key, values)`, plain or async, gets a list of neighbours whose sizes add up to at most
    `limit`, and returns one value. Without `size`, each value counts 1. A level's calls run side
    by side, and each is retried, timed and saved in a checkpoint on its own.
    """

    @overload
    def __init__(
        self,
        combine: Callable[[Any, list[Any]], Awaitable[R]],
        *,
        limit: float,
        size: Callable[[Any], float] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        combine: Callable[[Any, list[Any]], R],
        *,
        limit: float,
        size: Callable[[Any], float] | None = None,
    ) -> None: ...
    def __init__(self, combine: Any, *, limit: float, size: Any = None) -> None:
        if isinstance(combine, Fold):
            raise TypeError("a fold takes any number of values; pass it without amr.Tree")
        if inspect.isgeneratorfunction(unwrap(combine)) or yields_async(combine):
            raise TypeError(f"a tree's {name_of(combine)} must return one value, not yield")
        if size is not None and (not callable(size) or is_async(size)):
            raise TypeError(f"size must be a plain function of a value, not {brief(size)}")
        self.combine: Callable[[Any, list[Any]], Any] = combine
        self.size: Callable[[Any], float] | None = size
        self.limit = (
            check_count("limit", limit, least=2) if size is None else check_positive("limit", limit)
        )

    if TYPE_CHECKING:  # so that it passes for a reducer

        def __call__(self, key: object, values: Iterable[Any]) -> R: ...

    def __repr__(self) -> str:
        size = "" if self.size is None else f", size={name_of(self.size)}"
        return f"amr.Tree({name_of(self.combine)}, limit={self.limit}{size})"
