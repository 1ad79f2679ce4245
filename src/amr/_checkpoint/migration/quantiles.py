"""Quantiles in format 2: each had one accumulator of its own, with up to 1,000 floats or else a
sketch.

A split with a sketch is mapped again. A live state cannot be, so there each value that a sketch has
counted goes on as the value of its bucket.
"""

import struct
from collections.abc import Iterator
from typing import Any

from amr._base.gauge import new_gauge
from amr._checkpoint.migration.stored import OldSplit, OldState
from amr._folds.agg import Agg
from amr._folds.fold import Fold
from amr._folds.quantile import Quantile
from amr._kernel import kernel
from amr._kernel.accumulators import Row, accumulators_of, layout_of
from amr._kernel.codec import Codec
from amr._operators.folding import FailedState, accumulators_in
from amr._runs.merging import merge_of
from amr._runs.runs import Run, Spool


class _Sketched(Exception):
    pass


def convert_split(old: OldSplit) -> str | None:
    try:
        old.runs = _converted(old.runs, old.step.combiner, old.codec, sketches=False)
    except _Sketched:
        return "it has only a sketch of a quantile's values"
    return None


def convert_state(old: OldState) -> None:
    runs = [Run(*run) for run in old.state["states"]]
    runs = _converted(runs, old.step.combiner, old.codec, sketches=True)
    old.state["states"] = list(map(tuple, runs))


def _converted(runs: list[Run], fold: Fold[Any] | None, codec: Codec, sketches: bool) -> list[Run]:
    if fold is None or not any(
        accumulator.native in ("values", "quantile") for accumulator in accumulators_in(fold)
    ):
        return runs
    spool = Spool("", 2**62, indexed=True)
    writer, is_row = kernel.Writer(spool, codec), isinstance(layout_of(fold), Row)
    for run in runs:
        merge = merge_of([run], codec, new_gauge())
        for _, states in merge:
            for state in states:
                if not isinstance(state, FailedState):
                    row = _accumulators(
                        fold, iter(state if isinstance(fold, Agg) else [state]), sketches
                    )
                    state = row if is_row else row[0]
                writer.answer(merge, state)
        writer.end_run(run.partition)
    return spool.runs


def _accumulators(fold: Fold[Any], old: Iterator[Any], sketches: bool) -> list[Any]:
    """Today's states of its accumulators, from as many of the old ones as it had."""
    layout = layout_of(fold)
    if layout is not fold.add or not isinstance(fold, Agg | Quantile):
        return [next(old) for _ in accumulators_of(layout)]
    if isinstance(fold, Agg):
        parts: dict[object, list[Any]] = {}
        for name, part in fold.folds.items():
            shares = isinstance(part, Quantile) and layout_of(part) is part.add
            parts.setdefault(part.add if shares else name, _accumulators(part, old, sketches))
        return [state for states in parts.values() for state in states]
    if isinstance(state := next(old), dict) and not sketches:
        raise _Sketched
    if isinstance(layout, Row):
        return [state, min(state, default=NotImplemented), max(state, default=NotImplemented)]
    if isinstance(state, dict):
        return [[struct.pack("d", bucket) * count for bucket, count in state.items()]]
    return [state]
