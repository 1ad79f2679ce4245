"""Rows that the kernel writes itself are those that the row route writes."""

import math
import random
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

import amr
from amr._kernel import KERNEL_NAME
from amr._operators import shortcut
from amr._rows.shape import Shape
from tests.support import itself

TEXTS = ["", " ", "a,b", 'q"', "\t", "\r\n", "\\", "=1", "-2", "é", "\u2003", "\0\1\x1f\x7f", "한"]
KINDS = {
    "text": (lambda n: f"t{n}", TEXTS),
    "int": (lambda n: n - 50, [0, 2**53 + 1, -(2**63), 2**63 - 1]),
    "float": (lambda n: n / 7, [-0.0, 1e22, 5e-324, math.inf, 3, -(2**53)]),
    "bool": (lambda n: n % 3 == 0, []),
    "null": (lambda n: None, []),
}


def pairs(seed):
    """Long stretches of usual rows, with odd ones among them."""
    rng = random.Random(seed)

    def cell(kind, n):
        usual, odd = KINDS[kind]
        return rng.choice([None, *odd]) if rng.random() < 0.004 else usual(n)

    for n in range(4000):
        row = {kind: cell(kind, n) for kind in KINDS}
        if rng.random() < 0.001:
            row = dict(list(reversed(row.items()))[: rng.randrange(6)])
        yield (n, cell("text", n), cell("int" if n < 2000 else "bool", n) or 0), row


def last(key, values):
    return list(values)[-1]


async def both_ways(monkeypatch, path, *job, **options):
    """What is written, and how many rows became Python objects on the way."""
    made, rows = [], Shape.rows
    monkeypatch.setattr(Shape, "rows", lambda *a: made.append(len(a[1])) or rows(*a))
    read = pq.read_table if path.suffix == ".parquet" else type(path).read_bytes
    await amr.write(*job, to=path, **options)
    quick, count = read(path), sum(made)
    monkeypatch.setattr(shortcut, "cells_for", lambda *_: None)
    await amr.write(*job, to=path, overwrite=True, **options)
    assert quick == read(path)
    return count if KERNEL_NAME == "compiled" else 0


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
@pytest.mark.parametrize("reducer", [last, None])
async def test_rows(monkeypatch, tmp_path, suffix, reducer):
    source = amr.items([((n, text, int(x)), row) for (n, text, x), row in pairs(suffix)])
    path, names = tmp_path / f"o.{suffix}", ["n", 'a "name"', "x"]
    assert await both_ways(monkeypatch, path, source, itself, reducer, key_columns=names) < 6000


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl"])
@pytest.mark.parametrize("escape", [True, False])
async def test_pairs(monkeypatch, tmp_path, suffix, escape):
    odd = [*TEXTS, "\ud800", None, math.nan, 1.5, True, 2**64, {"value": 1}, [1], Decimal(1)]
    made = []
    for value in odd:
        made += [(f"k{n}", n) for n in range(1100)] + [(None, value), (str(value), value)]
    path = tmp_path / f"o.{suffix}"
    assert (
        await both_ways(monkeypatch, path, amr.items(made), itself, escape_formulas=escape) < 9000
    )


@pytest.mark.parametrize(
    ("values", "outcome"),
    [([2**63], "uint64"), ([0.5], "double"), ([0.5, 2**53, 2**53 + 1], None), (["a"], None)],
)
async def test_the_survey_misses_no_lone_value(tmp_path, values, outcome):
    rows = [{"v": value} for odd in values for value in [*range(3000), odd]] + [{"v": 1}]
    job = amr.write(amr.items(rows), to=tmp_path / "o.parquet")
    if outcome is None:
        with pytest.raises(amr.Error, match="column 'v' has"):
            await job
        return
    await job
    table = pq.read_table(tmp_path / "o.parquet")
    assert (str(table["v"].type), table.to_pylist()) == (outcome, rows)


async def test_a_report_has_hardly_a_python_row(monkeypatch, file, tmp_path):
    source = amr.csv(file("a,b,v\n" + "".join(f"a{n % 90},b{n},{n / 8}\n" for n in range(20_000))))
    job = source, amr.by("a", "b"), amr.Agg(v=amr.Sum("v"), n=amr.Count())
    assert await both_ways(monkeypatch, tmp_path / "o.parquet", *job) < 100
