"""Results that the kernel finishes itself are those that the fold's own `finish` gives."""

import random
from datetime import date
from decimal import Decimal

import pytest

import amr

CELLS = {
    "text": ["", "NA", "1", "-0.0", "0.1", "-7.25", "1e300", "9007199254740993", "0." + "3" * 25],
    "ints": [None, 0, -3, 7, 2**53 + 1, 2**63],
    "floats": [None, -0.0, 0.125, 2.5, 3],
    "decimals": [None, Decimal("1.10"), Decimal("-3"), 2],
}
FOLDS = [amr.Count, amr.Sum, amr.Mean, amr.Min, amr.Max, amr.First, amr.Last]


@pytest.mark.parametrize("kind", CELLS)
async def test_many_keys(kind):
    rng, groups = random.Random(kind), {}
    rows = [
        {"k": rng.randrange(900), "v": rng.choice(CELLS[kind]), "day": date(2026, 1, 1 + n % 9)}
        for n in range(2000)
    ]
    for row in sorted(rows, key=lambda row: row["k"]):
        groups.setdefault(row["k"], []).append(row)
    folds = {fold.__name__: fold("v") for fold in FOLDS} | {"day": amr.Max("day")}
    for fold in amr.Agg(**folds), folds["Sum"], folds["Mean"], folds["Count"]:
        result = await amr.run(amr.items(rows), amr.by("k"), fold)
        assert list(map(repr, result.items())) == [repr((k, fold(k, v))) for k, v in groups.items()]
        assert result.stats.keys == len(groups)


async def test_a_finish_of_ones_own_is_called():
    total = amr.Sum("v")
    total.finish = str
    source = amr.items([{"v": 1}, {"v": 2}])
    assert await amr.run(source, amr.by(), total) == {(): "3"}
    assert await amr.run(source, amr.by(), amr.Agg(t=total)) == {(): {"t": "3"}}
