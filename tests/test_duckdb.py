"""Folds and joins over random typed tables give what DuckDB gives for the same files."""

import csv
import os
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

import amr

duckdb, pyarrow, parquet = map(pytest.importorskip, ["duckdb", "pyarrow", "pyarrow.parquet"])

SEED = int(os.environ.get("AMR_TEST_SEED", 0))
SEEDS = range(SEED, SEED + int(os.environ.get("AMR_TEST_EXAMPLES", 8)))
MARKERS = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", "-"]
TYPES = {"price": Decimal, "n": int, "day": date, "seen": datetime, "paid": bool}
FOLDS = {
    "count({})": (amr.Count, list(TYPES)),
    "count(distinct {})": (amr.CountDistinct, list(TYPES)),
    "sum({})": (amr.Sum, ["price", "n"]),
    "avg({})": (amr.Mean, ["price", "n"]),
    "min({})": (amr.Min, list(TYPES)),
    "max({})": (amr.Max, list(TYPES)),
    "stddev({})": (amr.Stdev, ["price", "n"]),
    "quantile_cont({}::double, 0.3)": (lambda field: amr.Quantile(0.3, field), ["price", "n"]),
}


class Table:
    """A file, as a source and as SQL."""

    def __init__(self, rng, path, count, scales=(0, 2, 2, 9)):
        self.scale, gaps = rng.choice(scales), rng.choice([0, 0.02, 0.5])
        digits, zones = rng.choice([2, 6, 17, 33]), rng.sample([0, 60, -480, 330], 2)
        prices = [rng.randrange(-(10**digits), 10**digits) for _ in range(60)]
        midnight = datetime(rng.choice([1900, 1970, 2024]), 1, 1, tzinfo=UTC)

        def row():
            seen = midnight + rng.randrange(-40, 40) * timedelta(minutes=30, microseconds=500)
            values = {
                "price": Decimal(f"{rng.choice(prices)}E-{self.scale}"),
                "n": rng.randrange(-20, 40),
                "day": date(2024, 2, 1) + timedelta(rng.randrange(60)),
                "seen": seen.astimezone(timezone(timedelta(minutes=rng.choice(zones)))),
                "paid": rng.random() < 0.5,
            }
            values = {name: None if rng.random() < gaps else it for name, it in values.items()}
            return {"land": rng.choice(["NA", "DE", "null", "é"]), **values}

        self.path, rows = path, [row() for _ in range(count)]
        (self.as_csv if path.suffix == ".csv" else self.as_parquet)(rng, rows)

    def as_csv(self, rng, rows):
        with open(self.path, "w", newline="", encoding="utf-8") as file:
            lines = [[rng.choice(MARKERS) if it is None else it for it in r.values()] for r in rows]
            csv.writer(file).writerows([list(rows[0]), *lines])
        kinds = [f"decimal(38, {self.scale})", "bigint", "date", "timestamptz", "bool"]
        casts = [
            f"try_cast(trim({name}) as {as_}) as {name}"
            for name, as_ in zip(TYPES, kinds, strict=True)
        ]
        self.sql = f"(select land, {', '.join(casts)} from read_csv('{self.path}', all_varchar=1))"
        self.source = amr.csv(self.path, types=TYPES)

    def as_parquet(self, rng, rows):
        zone = rng.choice(["UTC", "Europe/Berlin", "+05:30"])
        kinds = [pyarrow.string(), pyarrow.decimal128(38, self.scale), pyarrow.int32()]
        kinds += [pyarrow.date32(), pyarrow.timestamp(rng.choice(["us", "ns"]), zone), "bool"]
        table = pyarrow.Table.from_pylist(rows, pyarrow.schema(zip(rows[0], kinds, strict=True)))
        parquet.write_table(table, self.path, row_group_size=rng.choice([70, 9999]))
        self.sql, self.source = f"'{self.path}'", amr.parquet(self.path)


@pytest.fixture(scope="module")
def answer():
    def rows_of(query):
        table = pyarrow.table(connection.sql(query))
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        yield rows_of


@pytest.fixture(params=[(seed, kind) for seed in SEEDS for kind in (".csv", ".parquet")], ids=str)
def case(request, tmp_path):
    seed, kind = request.param
    rng = random.Random(f"{seed}{kind}")
    return rng, Table(rng, tmp_path / f"a{kind}", rng.choice([5, 400, 1500]))


async def test_folds(case, answer):
    rng, table = case
    keys = rng.sample(["land", *TYPES], rng.choice([1, 1, 2]))
    folds = {}
    for form, (fold, fields) in FOLDS.items():
        field = rng.choice(fields)
        folds[form.format(field)] = fold(field)
    expected = {
        row[0] if len(keys) == 1 else row[:2]: {
            name: pytest.approx(value, 1e-9) if isinstance(value, float) else value
            for name, value in zip(folds, row[len(keys) :], strict=True)
        }
        for row in answer(f"select {', '.join([*keys, *folds])} from {table.sql} group by all")
    }
    by = amr.by(*keys)
    for mapper, size in (by, 3000), (by, 10**8), (lambda row: by(row), 20_000):
        result = await amr.run(table.source, mapper, amr.Agg(**folds), split_size=size)
        (mean,) = (name for name in folds if name.startswith("avg"))
        found = {key: row | {mean: row[mean] and float(row[mean])} for key, row in result.items()}
        assert found == expected


@pytest.mark.parametrize("seed", SEEDS)
async def test_text_with_no_types(seed, tmp_path, answer):
    table = Table(random.Random(seed), tmp_path / "a.csv", 900)
    query = f"select land, sum(price), min(price), max(seen), min(day) from {table.sql} group by 1"
    number = float if table.scale else int
    fold = amr.Agg(a=amr.Sum("price"), b=amr.Min("price"), c=amr.Max("seen"), d=amr.Min("day"))
    expected = {land: (number(a), number(b), c, str(d)) for land, a, b, c, d in answer(query)}
    for size in 2000, 10**8:
        result = await amr.run(amr.csv(table.path), amr.by("land"), fold, split_size=size)
        assert {
            land: (row["a"], row["b"], datetime.fromisoformat(row["c"]), row["d"])
            for land, row in result.items()
        } == expected


async def test_joins(case, tmp_path, answer):
    rng, left = case
    # To compare two scales in 38 digits, DuckDB would round.
    right = Table(rng, tmp_path / rng.choice(["b.csv", "b.parquet"]), 30, [left.scale])
    keys = rng.choice([["day"], ["seen"], ["price"], ["land", "n"], ["day", "paid"]])
    how = rng.choice(["inner", "left", "outer"])
    word = "full" if how == "outer" else how
    query = f"select {', '.join(keys)} from {left.sql} a {word} join {right.sql} b"
    expected = Counter(answer(f"{query} using ({', '.join(keys)})"))
    for size in 3000, 10**8:
        sides = [amr.Job(side.source, amr.by(*keys), split_size=size) for side in (left, right)]
        rows = (await amr.run(amr.join(*sides, how=how))).rows()
        assert Counter(tuple(row[key] for key in keys) for row in rows) == expected
