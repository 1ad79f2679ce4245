"""Merging states in the kernel gives what the folds' own `merge` does."""

import random
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr._base.errors import BadRecord
from amr._kernel.accumulators import accumulators_of, layout_of
from amr._kernel.codec import Codec
from amr._kernel.pure import kernel as twin
from amr._runs.runs import Spool
from tests.folds.test_folds import columns, folds_of

compiled = pytest.importorskip("amr._kernel.table.compiled")


def merged(kernel, fold, states):
    """The result or the type of its error, and how many states the kernel left to Python."""
    spool, codec = Spool("", 10**9), Codec()
    writer = kernel.Writer(spool, codec)
    for state in states:
        writer.add("k", state)
        writer.end_run(0)
    merge = kernel.Merge([run.pages for run in spool.runs], codec)
    (left,) = [list(states) for _, states in kernel.StateMerge(merge, layout_of(fold))]
    try:
        return repr(fold.finish(reduce(fold.merge, left))), len(left)
    except (TypeError, OverflowError) as error:
        return type(error), len(left)


def is_native(fold):
    return all(each.native for each in accumulators_of(layout_of(fold)))


def states_of(fold, parts):
    try:
        return [reduce(fold.add, part, fold.start()) for part in parts]
    except (BadRecord, TypeError, OverflowError):
        return None


@settings(max_examples=4 * settings.default.max_examples)
@given(columns, st.sampled_from([None, "x"]), st.integers(1, 4))
def test_any_states(values, field, size):
    values = values if field is None else [{"x": value} for value in values]
    parts = [values[at : at + size] for at in range(0, len(values), size)]
    sound = {f"f{n}": fold for n, fold in enumerate(folds_of(field)) if states_of(fold, parts)}
    native = {name: fold for name, fold in sound.items() if is_native(fold)}
    for fold in *sound.values(), amr.Agg(**sound), amr.Agg(**native):
        states = states_of(fold, parts)
        assert merged(compiled, fold, states)[0] == merged(twin, fold, states)[0], fold


@pytest.mark.parametrize("sizes", [(0, 3, 0, 2), (600, 400), (600, 401), (5, 1500, 0, 1100, 7)])
def test_the_usual_states_need_no_python(sizes):
    rng = random.Random(sum(sizes))
    parts = [[{"x": rng.uniform(-9, 9)} for _ in range(size)] for size in sizes]
    fold = amr.Agg(**{f"f{n}": f for n, f in enumerate(folds_of("x")) if is_native(f)})
    states = states_of(fold, parts)
    states = [[bytes(it) if type(it) is bytearray else it for it in row] for row in states]
    assert merged(compiled, fold, states) == (merged(twin, fold, states)[0], 1)
