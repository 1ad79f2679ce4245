"""A fold's two halves: adding values to states in a map task, and merging states afterwards."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

from amr._kernel.table import Combiner
from amr._model.errors import TaskError
from amr._model.fold import Fold


class FailedState(NamedTuple):
    """Stands for the state of a key whose fold failed, until the reducer's side reports it."""

    error: TaskError


def combiner_for(fold: Fold[Any], failed: Callable[[Any, BaseException], Any]) -> Combiner:
    return Combiner(fold.start, fold.add, fold._native, failed)


def reducer_for(fold: Fold[Any], tolerant: bool) -> Callable[[Any, Iterable[Any]], Any]:
    """From a key's states to its result or, in a `tolerant` job, perhaps a `FailedState`."""
    if tolerant:
        return partial(_finish_unless_failed, fold)
    merge, finish = fold.merge, fold.finish
    return lambda key, states: finish(reduce(merge, states))


def _finish_unless_failed(fold: Fold[Any], key: Any, states: Iterable[Any]) -> Any:
    state = reduce(partial(merge_states, fold), states)
    return state if isinstance(state, FailedState) else fold.finish(state)


def merge_states(fold: Fold[Any], earlier: Any, later: Any) -> Any:
    if isinstance(earlier, FailedState):
        return earlier
    return later if isinstance(later, FailedState) else fold.merge(earlier, later)
