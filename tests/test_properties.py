"""One answer: whatever the input and the options, that of a sequential loop."""

import asyncio
import csv
import io
import math
import re
from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from tests import strategies
from tests.support import itself, listed, rank, records_of, reference, same

few = settings(max_examples=settings.default.max_examples // 2)


def pair_on_line(pairs, line):
    return [pairs[int(line)]]


def numbered(file, pairs):
    """A file whose lines stand for these pairs, and its mapper."""
    return file("".join(f"{n}\n" for n in range(len(pairs)))), partial(pair_on_line, pairs)


@given(strategies.pairs(strategies.values), strategies.options, st.integers(20, 200))
def test_any_keys_and_values(executor, file, pairs, options, split_size):
    job = amr.Job(*numbered(file, pairs), listed, split_size=split_size, **options)
    result = asyncio.run(amr.run(job, executor=executor))
    assert same(result.items(), reference(pairs, itself, listed))
    assert all(key in result for key, _ in pairs)


FOLDS = {
    "sum": (amr.Sum(), lambda key, values: sum(values)),
    "count": (amr.Count(), lambda key, values: len(list(values))),
    "min": (amr.Min(), lambda key, values: min(values)),
    "max": (amr.Max(), lambda key, values: max(values)),
    "mean": (amr.Mean(), lambda key, values: (lambda all: sum(all) / len(all))(list(values))),
    "top": (amr.TopK(3, key=abs), lambda key, values: sorted(values, key=abs, reverse=True)[:3]),
    "distinct": (amr.Distinct(), lambda key, values: list(dict.fromkeys(values))),
    "collect": (amr.Collect(), listed),
    "custom": (
        amr.Fold(start=str, add=lambda text, n: f"{text}{n},", merge=str.__add__, finish=str.upper),
        lambda key, values: "".join(f"{n}," for n in values).upper(),
    ),
}
exact = st.integers(-50, 50) | st.booleans() | st.integers(-99, 99).map(lambda n: n / 4)
large = st.sampled_from([2**62, 2**63 - 1, -(2**63), 2**64, 1, -1])


@few
@given(strategies.pairs(exact) | strategies.pairs(large), strategies.options)
def test_folds(pool, file, pairs, options):
    """Each alone on threads, and all in one job on processes, which send any state the same way."""

    def run(fold, executor):
        job = amr.Job(*source, fold, split_size=40, **options)
        return asyncio.run(amr.run(job, executor=executor))

    source = numbered(file, pairs)
    together = run(amr.Agg(**{name: fold for name, (fold, _) in FOLDS.items()}), pool)
    for name, (fold, plain) in FOLDS.items():
        expected = reference(pairs, itself, plain)
        assert same(run(fold, "threads").items(), expected)
        assert same([(key, row[name]) for key, row in together.items()], expected)
        assert same(reference(pairs, itself, fold), expected)


@few
@given(strategies.pairs(st.tuples(strategies.keys, st.integers(0, 9))), strategies.options)
def test_sorted_values(executor, file, pairs, options):
    def first(value):
        return value[0]

    job = amr.Job(*numbered(file, pairs), listed, sort_values=first, split_size=60, **options)
    result = asyncio.run(amr.run(job, executor=executor))
    assert same(result.items(), reference(pairs, itself, listed, first))


@few
@given(strategies.pairs(strategies.values), strategies.options)
def test_async_functions(executor, pairs, options):
    async def mapper(pair):
        await asyncio.sleep(len(repr(pair)) % 3 / 1000)
        yield pair

    async def reducer(key, values):
        return [value async for value in values]

    result = asyncio.run(amr.run(amr.items(pairs), mapper, reducer, executor=executor, **options))
    assert same(result.items(), reference(pairs, itself, listed))


@few
@given(strategies.pairs(st.integers()), strategies.options, st.integers(20, 200))
def test_a_chain_reads_its_parent_in_key_order(executor, pairs, options, split_size):
    parent = amr.Job(amr.items(pairs), itself, listed, partitions=options["partitions"])
    seen = asyncio.run(records_of(parent, executor=executor, split_size=split_size, **options))
    assert same(seen, reference(pairs, itself, listed))


@few
@given(strategies.pairs(st.tuples(st.integers(0, 2), st.integers())), strategies.options)
def test_joins(executor, pairs, options):
    def backwards(key, *sides):
        return [list(side) for side in reversed(sides)][::-1]

    sides = [[(key, n) for key, (side, n) in pairs if side == wanted] for wanted in range(3)]
    jobs = [amr.Job(amr.items(side), itself) for side in sides]
    result = asyncio.run(amr.run(amr.join(*jobs, reducer=backwards), executor=executor, **options))
    expected = [
        (key, [[n for other, n in side if rank(other) == rank(key)] for side in sides])
        for key, _ in reference([pair for side in sides for pair in side], itself, listed)
    ]
    assert same(result.items(), expected)


@given(st.text("ab\r\n\ufeffé\u2028\f", max_size=40), st.integers(1, 12), st.booleans())
def test_lines_at_any_split_size(local_executor, file, text, split_size, located):
    expected = re.split("\r\n|\r|\n", text.removeprefix("\ufeff"))
    expected = expected if expected[-1] else expected[:-1]
    source = amr.lines(path := file(text), located=located)
    seen = asyncio.run(records_of(source, executor=local_executor, split_size=split_size))
    assert seen == ([(path, *line) for line in enumerate(expected, 1)] if located else expected)


cells = st.text('a ,;"\r\né', max_size=5).map(lambda text: '"' + text.replace('"', '""') + '"')
rows = st.lists(
    st.tuples(cells | st.sampled_from(["x", '5" disk']), cells | st.just('y"')), max_size=8
)


@given(
    rows,
    st.sampled_from([",", ";", "\t", "|", ", ", ";  "]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 30),
)
def test_csv_at_any_split_size(local_executor, file, rows, between, end, split_size):
    text = end.join(between.join(row) for row in [("a", '"b\nc"'), *rows])
    dialect = {"delimiter": between[0], "skipinitialspace": len(between) > 1}
    reader = csv.DictReader(io.StringIO(text, newline=""), **dialect)
    expected = [row for row in reader if "".join(row.values()).strip()]
    source = amr.csv(file(text))
    assert (
        asyncio.run(records_of(source, executor=local_executor, split_size=split_size)) == expected
    )


async def test_every_nan_is_one_key_that_can_be_looked_up(executor):
    pairs = [(float("nan"), 1), (-math.nan, 2), ((float("nan"),), 3)]
    result = await amr.run(amr.items(pairs), itself, amr.Sum(), executor=executor)
    for _ in range(40):  # past the point where look-ups stop bisecting
        assert (result[float("nan")], result[(float("nan"),)], len(result)) == (3, 3, 2)
