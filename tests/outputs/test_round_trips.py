"""What amr writes as a table, amr reads back the same, and other tools can open."""

import asyncio
import os
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pandas
import polars
import pytest

import amr
from tests.support import records_of

SIGNS = [*"ab1 ,;|\t\n\r\"'\\#é\ufeff\u2028=-", "\r\n", "\\t", "NA"]
SEEDS = range(int(os.environ.get("AMR_TEST_EXAMPLES", 15)))
KINDS = {
    str: lambda rng: "".join(rng.choices(SIGNS, k=rng.randrange(1, 5))),
    int: lambda rng: rng.randint(-(2**63), 2**63 - 1) >> rng.randrange(64),
    float: lambda rng: rng.uniform(-1, 1) * 10.0 ** rng.randint(-20, 20),
    bool: lambda rng: rng.random() < 0.5,
    Decimal: lambda rng: Decimal(rng.randint(-(10**12), 10**12)).scaleb(-rng.randrange(20)),
    date: lambda rng: date.fromordinal(rng.randint(1, date.max.toordinal())),
    datetime: lambda rng: datetime.fromtimestamp(0, UTC) + timedelta(rng.uniform(-9999, 9999)),
}


def some_table(rng):
    """Its columns' types, and its rows."""
    names = [KINDS[str](rng) + letter for letter in "wxyz"[: rng.randint(1, 4)]]
    types = {name: rng.choice([str, str, *KINDS]) for name in names}
    rows = [
        {name: KINDS[kind](rng) if rng.random() < 0.8 else None for name, kind in types.items()}
        for _ in range(rng.choice([0, 1, 3, 200]))
    ]
    return types, rows


def write(rows, path):
    options = {"to": path, "key_columns": [], "escape_formulas": False}
    asyncio.run(amr.write(amr.items(rows), lambda row: [(0, row)], **options))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
@pytest.mark.parametrize("seed", SEEDS)
def test_amr_reads_back_what_it_wrote(tmp_path, seed, suffix):
    types, rows = some_table(random.Random(seed))
    write(rows, path := tmp_path / f"a.{suffix}")
    texts = {name for name, kind in types.items() if kind is str}
    typed = {name: kind for name, kind in types.items() if name not in texts}
    if suffix == "parquet":
        source = amr.parquet(path)
    elif suffix == "jsonl":
        source = amr.jsonl(path, types=typed)
    else:  # where empty text and nothing look alike
        source = amr.csv(path, types=typed, quoting=suffix == "tsv" or None)
        rows = [row | {name: row[name] or "" for name in texts} for row in rows]
    assert asyncio.run(records_of(source, split_size=2000)) == rows


ROWS = [
    {
        "text": 'a\t"b"\\,\nc',
        "mean": Decimal(900_000_000) if n else Decimal("0.01") / 300,
        "nothing": None,
        "large": 2**64 - 1,
        "span": timedelta(n),
        "nested": {"list": [], "dict": {}},
    }
    for n in range(2)
]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
@pytest.mark.parametrize("rows", [ROWS, []], ids=len)
def test_other_tools_open_it(tmp_path, suffix, rows):
    write(rows, path := tmp_path / f"a.{suffix}")
    if suffix == "parquet":
        frames = [polars.read_parquet(path), pandas.read_parquet(path)]
    else:
        mark = "," if suffix == "csv" else "\t"
        frames = [polars.read_csv(path, separator=mark), pandas.read_csv(path, sep=mark)]
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        frames.append(db.sql(f"FROM '{path}'").df())
    for frame in frames:
        assert len(frame) == len(rows)
        for at, row in enumerate(rows):
            assert frame["text"][at] == row["text"]
            assert float(frame["mean"][at]) == pytest.approx(float(row["mean"]))
