"""Quantiles in format 2: each had one accumulator of its own, with up to 1,000 floats or else a
sketch.

A split with a sketch is mapped again. A live state cannot be, so there each value that a sketch has
counted goes on as the value of its bucket.
"""

import struct
from collections.abc import Iterator
from typing import Any

from amr._base.gauge import new_gauge
from amr._checkpoint.pickles import Unloadable
from amr._folds.agg import Agg
from amr._folds.fold import Fold
from amr._folds.quantile import Quantile
from amr._kernel import kernel
from amr._kernel.accumulators import Row, accumulators_of, layout_of
from amr._kernel.codec import Codec
from amr._operators.folding import FailedState, accumulators_in
from amr._runs.merging import merge_of
from amr._runs.runs import Run, Spool


def converted(runs: list[Run], fold: Fold[Any], codec: Codec, sketches: bool) -> list[Run]:
    """With today's states. Unless `sketches` may go on, one raises `Unloadable`."""
    if not any(it.native in ("values", "quantile") for it in accumulators_in(fold)):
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
        raise Unloadable("it has only a sketch of a quantile's values")
    if isinstance(layout, Row):
        return [state, min(state, default=NotImplemented), max(state, default=NotImplemented)]
    if isinstance(state, dict):
        return [[struct.pack("d", bucket) * count for bucket, count in state.items()]]
    return [state]
