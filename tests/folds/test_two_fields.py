"""Folds that read two fields: `Corr`, and those with a `key`."""

import csv
import math
import random
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import amr
from amr._kernel import KERNEL_NAME
from amr._operators.columns import ColumnMapper

RNG = random.Random(23)
ROWS = [
    {
        "id": n,
        "shop": f"s{RNG.randrange(5)}",
        "x": None if n % 97 == 0 else 1e9 + RNG.randrange(8000) / 8,
        "y": None if n % 89 == 0 else Decimal(RNG.randrange(10**5) + n).scaleb(-2),
        "n": RNG.randrange(30),
        "day": date(2020, 1, 1) + timedelta(RNG.randrange(900)),
        "who": RNG.choice([None, "ida", "bob", "cy"]),
    }
    for n in range(3000)  # three splits or row groups
]


@pytest.fixture(scope="module", params=["csv", "parquet"])
def source(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / f"rows.{request.param}"
    if request.param == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), path, row_group_size=1300)
        return amr.parquet(path)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ROWS[0])
        writer.writeheader()
        writer.writerows(ROWS)
    return amr.csv(path)


@pytest.fixture(scope="module")
def expected():
    rows = duckdb.from_arrow(pa.Table.from_pylist(ROWS))
    return dict(rows.aggregate("shop, corr(x, y)").fetchall())


def by_shop(row):
    yield row["shop"], row


@pytest.mark.parametrize("mapper", [amr.by("shop"), by_shop])
async def test_corr_agrees_with_duckdb_far_from_zero(source, mapper, expected):
    fold = amr.Agg(n=amr.Sum("y"), r=amr.Corr("x", "y"), m=amr.Mean("y"), same=amr.Corr("n", "n"))
    result = await amr.run(source, mapper, fold, split_size=50_000)
    assert {shop: row["r"] for shop, row in result.items()} == pytest.approx(expected, abs=1e-7)
    assert [row["same"] for row in result.values()] == pytest.approx([1] * 5)


def test_corr_agrees_with_numpy():
    pairs = [(row["id"], row["y"]) for row in ROWS if row["y"] is not None]
    assert amr.Corr(0, 1)("k", pairs) == pytest.approx(np.corrcoef(np.array(pairs, float).T)[0, 1])
    assert amr.Corr(0, 1)("k", [(1, 2), (None, 3), (4, "NA")]) is None
    assert math.isnan(amr.Corr(0, 1)("k", [(1, 2), (1, 3)]))
    assert math.isnan(amr.Corr(0, 1)("k", [(1, 2), (2, math.nan)]))


async def test_corr_names_a_cell_that_is_no_number(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n1,2\n2,4\nmany,5\n3,6\n")
    with pytest.raises(amr.InputError, match="'x' holds 'many'") as caught:
        await amr.run(amr.csv(path), amr.by(), amr.Corr("x", "y"))
    assert caught.value.line == 4
    assert await amr.run(amr.csv(path), amr.by(), amr.Corr("x", "y"), max_errors=1) == {
        (): pytest.approx(1)
    }


@pytest.mark.parametrize("key", ["x", "y", "n", "day", "who"])
async def test_keys_give_what_records_give_and_few_rows_become_records(source, key, monkeypatch):
    fold = amr.Agg(
        top=amr.TopK(3, key=key),
        most=amr.Max("who", key=key),
        least=amr.Min(key=key),
        n=amr.Count(),
    )
    expected = await amr.run(source, by_shop, fold)
    took, original = [], ColumnMapper._map
    monkeypatch.setattr(ColumnMapper, "_map", lambda *a: took.append(original(*a)) or took[-1])
    assert await amr.run(source, amr.by("shop"), fold) == expected
    assert any(took) or KERNEL_NAME == "python"


async def test_a_skipped_row_beats_no_other(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,n,m\n" + "a,1,1\n" * 50 + "b,5,1\nc,9,bad\n")
    fold = amr.Agg(id=amr.Max("id", key="n"), m=amr.Sum("m"))
    assert await amr.run(amr.csv(path), amr.by(), fold, max_errors=1) == {(): {"id": "b", "m": 51}}
