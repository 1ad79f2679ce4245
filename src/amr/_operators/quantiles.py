"""Reducing a key whose exact quantiles have more values than should be in memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from amr._base.errors import Halt
from amr._base.gauge import STOP, new_gauge
from amr._folds.fold import Fold
from amr._folds.quantile import blocks_of
from amr._kernel.accumulators import Row, accumulators_of, layout_of
from amr._operators.folding import FailedState
from amr._operators.guard import Guard
from amr._runs.runs import Space, Spool, delete, files_of, read_pages

_HELD_IN_MEMORY = 8 * 2**20

Reducer = Callable[[Any, Iterable[Any]], Any]


class _Blocks:
    """One accumulator's values, in a run, to be read any number of times."""

    def __init__(self, spool: Spool, guard: Guard) -> None:
        self.spool, self._gauge = spool, guard.gauge

    def __iter__(self) -> Iterator[bytes]:
        for block in chain.from_iterable(read_pages(run, new_gauge()) for run in self.spool.runs):
            if self._gauge[STOP]:
                raise Halt
            yield block


def spilling(reducer: Reducer, fold: Fold[Any], space: Space, guard: Guard) -> Reducer:
    """The fold's reducer, which takes the values out of each state as it is read."""
    layout = layout_of(fold)
    indexes = [
        at
        for at, accumulator in enumerate(accumulators_of(layout))
        if accumulator.native == "values"
    ]
    if not indexes:
        return reducer
    is_row, keep = isinstance(layout, Row), min(space.table // len(indexes), _HELD_IN_MEMORY)

    def reduce_key(key: Any, states: Iterable[Any]) -> Any:
        if isinstance(states, list):  # the kernel found them small
            return reducer(key, states)
        spools = {at: Spool(space.folder, keep) for at in indexes}
        merged: Any = None
        for state in states:
            if isinstance(state, FailedState):
                return state
            row = state if is_row else [state]
            for at, spool in spools.items():
                for block in blocks_of(row[at]):
                    spool.write(block, b"")
                row[at].clear()
            merged = state if merged is None else fold.merge(merged, state)
        row = merged if is_row else [merged]
        for at, spool in spools.items():
            spool.end_run(0)
            row[at] = _Blocks(spool, guard)
            guard.tally.spilled += spool.spilled
        result = fold.finish(row if is_row else row[0])
        delete(files_of([run for spool in spools.values() for run in spool.runs], space.folder))
        return result

    return reduce_key
