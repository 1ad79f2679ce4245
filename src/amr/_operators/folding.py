"""A fold's two halves: adding values to states in a map task, and merging states afterwards."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

from amr._base.errors import TaskError
from amr._fields.fields import By, Field
from amr._folds.basic import Collect
from amr._folds.fold import Fold
from amr._kernel import kernel
from amr._kernel.accumulators import Accumulator, Row, accumulators_of, layout_of
from amr._kernel.pure.table import Combiner

T = TypeVar("T")

EVERY_FIELD = "\0"  # no column has this name, so a reader that is asked for it leaves none out


class FailedState(NamedTuple):
    """Stands for the state of a key whose fold failed, until the reducer's side reports it."""

    error: TaskError


def combiner_for(fold: Fold[Any], failed: Callable[[Any, BaseException], Any]) -> Combiner:
    return Combiner(layout_of(fold), failed)


def gains_by_combining(reducer: object) -> bool:
    """Collecting whole values is what the kernel does without a combiner."""
    return type(reducer) is not Collect or reducer._arguments != (None,)


def with_marks(reducer: T, decimal: str, thousands: str | None) -> T:
    """The reducer, reading numbers that have these marks if it is a fold with fields."""
    is_usual = decimal == "." and thousands is None
    if is_usual or not isinstance(reducer, Fold) or layout_of(reducer) is not reducer.add:
        return reducer
    layout, fold = layout_of(reducer), copy(reducer)
    accumulators = tuple(
        replace(accumulator, decimal=decimal + (thousands or ""))
        for accumulator in accumulators_of(layout)
    )
    if isinstance(layout, Row):
        fold.add = row = Row(accumulators)
        fold.start, fold.merge = row.start, row.merge
    else:
        fold.add = accumulators[0]
    return fold


def wanted_fields(mapper: object, reducer: object) -> list[Field]:
    """The fields that some value must have, or else the job has a slip in it."""
    named = [
        field
        for accumulator in accumulators_in(reducer)
        for field in (accumulator.field, accumulator.rank)
    ]
    fields = [*(mapper.fields if isinstance(mapper, By) else ()), *named]
    return [field for field in dict.fromkeys(fields) if field is not None]


def sufficient_fields(mapper: object, combiner: object) -> tuple[Field, ...] | None:
    """The wanted fields, unless user code or a fold must be given whole records."""
    if not isinstance(mapper, By) or not (accumulators := accumulators_in(combiner)):
        return None
    if all(
        it.is_ranked or it.native == "count" or (it.native and it.field is not None)
        for it in accumulators
    ):
        keeps_records = any(it.is_ranked and it.field is None for it in accumulators)
        return (*wanted_fields(mapper, combiner), *[EVERY_FIELD] * keeps_records)
    return None


def accumulators_in(reducer: object) -> tuple[Accumulator, ...]:
    return accumulators_of(layout_of(reducer)) if isinstance(reducer, Fold) else ()


def keys_and_states(
    merge: kernel.Merge, combiner: Fold[Any] | None
) -> Iterable[tuple[Any, Iterable[Any]]]:
    """The kernel merges what it can of built-in folds' states. Others are read one at a time."""
    if combiner is not None and all(
        accumulator.native for accumulator in accumulators_in(combiner)
    ):
        return kernel.StateMerge(merge, layout_of(combiner))
    return merge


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
