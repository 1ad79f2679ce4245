"""Exact quantiles, judged by numpy, and what holds of the sketch."""

import math
import random
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

import amr
from amr._kernel import kernel
from amr._kernel.accumulators import accumulators_of
from amr._kernel.pure import kernel as twin
from amr._operators.folding import sufficient_fields
from tests.folds.test_folds import one_key
from tests.support import run_script

numpy = pytest.importorskip("numpy")

POINTS = [0, 0.001, 0.25, 0.5, 0.999, 1]


def quantiles(field=None, exact=True):
    return {f"q{q}": amr.Quantile(q, field, exact) for q in POINTS}


@given(st.lists(st.lists(st.floats(allow_nan=False) | st.sampled_from([1, 2]))), st.floats(0, 1))
def test_both_kernels_find_the_same_neighbours(blocks, q):
    blocks = [bytes(array("d", block)) for block in blocks]
    assert kernel.neighbours(blocks, q) == twin.neighbours(blocks, q)


def test_neighbours_among_more_values_than_are_copied_out():
    rng = numpy.random.default_rng(1)
    for values in rng.normal(size=300_001), rng.integers(0, 3, 300_001) + 1e9:
        blocks = [part.tobytes() for part in numpy.array_split(values, 7)]
        assert kernel.neighbours(blocks, 0.5)[0] == numpy.median(values)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """One key has more values than the 131,072 that a merge gathers."""
    rng, path = random.Random(1), tmp_path_factory.mktemp("table") / "t.csv"
    values = {"few": [3, 1.5], "many": [1.7e9 + rng.randrange(86_400) for _ in range(140_000)]}
    rows = "".join(f"{key},{x}\n" for key, some in values.items() for x in [*some, "nan", ""])
    path.write_text(f"k,x\n{rows}none,\n")
    return amr.csv(path), values


@pytest.mark.parametrize("options", [{}, {"memory": "400KB", "max_errors": 1}], ids=str)
async def test_quantiles_are_numpys_at_any_size(executor, table, options):
    source, values = table
    fold = amr.Agg(n=amr.Count(), **quantiles("x"))
    result = await amr.run(source, amr.by("k"), fold, executor=executor, **options)
    for key, some in values.items():
        assert list(result[key].values()) == [len(some) + 2, *numpy.quantile(some, POINTS)]
    assert list(result["none"].values()) == [1, *[None] * len(POINTS)]
    assert not options or result.stats.spilled > 8 * len(values["many"])


async def test_quantiles_beside_a_fold_of_your_own_and_in_a_live_view():
    values = [n * n for n in range(3000)]
    own = amr.Fold(start=int, add=max, merge=max)
    job = amr.Job(amr.items(values), one_key, amr.Agg(own=own, **quantiles()))
    async with amr.live(job) as view:
        results = await view.result(), await amr.run(job, memory="20KB")
    for result in results:
        assert list(result["k"].values()) == [values[-1], *numpy.quantile(values, POINTS)]


@pytest.mark.parametrize(("exact", "accumulators"), [(True, 1), (False, 3)])
def test_quantiles_of_one_field_share_accumulators_and_need_only_columns(exact, accumulators):
    fold = amr.Agg(**quantiles("x", exact), other=amr.Quantile(0.5, "y", exact))
    assert len(accumulators_of(fold.add)) == 2 * accumulators
    assert sufficient_fields(amr.by("k"), fold) == ("k", "x", "y")


async def test_a_sketch_is_held_between_the_least_and_the_greatest_value():
    years = [2019 + n % 5 for n in range(1500)] + [math.nan]
    result = await amr.run(amr.items(years), one_key, amr.Agg(**quantiles(exact=False)))
    found = list(result["k"].values())
    assert (found[0], found[-1]) == (2019, 2023) and found == sorted(found)


def test_a_state_has_the_same_bytes_in_any_process(tmp_path):
    """Or else what a lost Dask worker held could not be made again. So has a set of text."""
    code = """
        import amr
        from amr._base.gauge import new_gauge
        from amr._kernel import codec, kernel
        from amr._operators.folding import combiner_for
        from amr._runs.runs import Spool

        print(kernel.encode_value([{*"abcdefgh", ("x", 1)}], codec.Codec()))
        sketches = amr.Quantile(0.5, exact=False), amr.CountDistinct(exact=False)
        for fold in *sketches, amr.Quantile(0.5), amr.Distinct():
            for count in 500, 3000:
                spool, combiner = Spool("", 2**40), combiner_for(fold, None)
                table = kernel.Table(spool, codec.Codec(), 10**7, 1, None, combiner, None)
                table.feed(lambda n: [("k", n)], list(range(count)), new_gauge())
                table.drain()
                print(spool.runs[0].pages)
    """
    first, second = (run_script(tmp_path, code).stdout.splitlines() for _ in range(2))
    assert first == second and len(first) == 9
