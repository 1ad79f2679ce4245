"""`amr.by` with built-in folds makes no records, yet is no second opinion on what they mean."""

import asyncio
import csv
import gzip
import json
import os
import random
from array import array
from datetime import date
from decimal import Decimal

import pytest

import amr
from amr._fields.columns import Numbers, Text
from amr._fields.fields import By
from amr._kernel import KERNEL_NAME, kernel
from amr._kernel.codec import Codec
from amr._operators.folding import combiner_for
from amr._operators.program import Step
from amr._runs.runs import Spool

SEED = int(os.environ.get("AMR_TEST_SEED", 0))
FOLDS = amr.Count, amr.Sum, amr.Mean, amr.Min, amr.Max, amr.Stdev, amr.First, amr.Last
FOLDS += amr.Collect, amr.Distinct, amr.CountDistinct
FOLDS += lambda field: amr.CountDistinct(field, exact=False), lambda field: amr.Quantile(0.5, field)
FOLDS += (lambda field: amr.Count(),)

WORDS = ["a", "b", "é", "", "007", "7", "fourteen bytes", "fifteen bytes..", "long" * 9, "a, b"]
ODD_WORDS = ["\0", "a\1", 'say "so"', "two\nlines", " ", "😀" * 4, None, "x" * 70_000]
ODD_NUMBERS = ["", " ", " 7 ", "nan", "-inf", "1e3", "n/a", "1,5", "9" * 19, "9" * 30, None, "-"]
ODD_JSON = [True, 1.0, 2**70, [1], {"a": 1}, None, ...]


def some_rows(rng, odd_values=()):
    oddness = rng.choice([0, 0.002, 0.002, 0.05, 0.4])

    def cell(usual, odd):
        return rng.choice([*odd, *odd_values]) if rng.random() < oddness else usual

    odd_words = ODD_WORDS if oddness < 0.01 else ODD_WORDS[:-1]
    for _ in range(rng.choice([3, 300, 3000] if oddness < 0.01 else [3, 300])):
        yield {
            "word": cell(rng.choice(WORDS), odd_words),
            "id": cell(rng.randrange(-50, 400), ODD_NUMBERS),
            "real": cell(round(rng.gauss(0, 99), rng.randrange(6)), ODD_NUMBERS),
            "whole": cell(rng.randrange(-(10 ** rng.randrange(19)), 2**40), ODD_NUMBERS),
        }


def some_csv(rng, folder):
    decimal, delimiter = rng.choice([".,", ".,", ",;", ".\t"])
    with open(folder / "t.csv", "w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, delimiter=delimiter, lineterminator=rng.choice(["\n", "\r\n"]))
        table.writerow(["word", "id", "real", "whole"])
        for row in some_rows(rng):
            cells = [*{**row, "real": str(row["real"] or "").replace(".", decimal)}.values(), "x"]
            table.writerow(cells[: rng.choices([4, 0, 2, 5], [500, 1, 1, 1])[0]])
    path = folder / "t.csv"
    if rng.random() < 0.2:
        (path := folder / "t.csv.gz").write_bytes(gzip.compress((folder / "t.csv").read_bytes()))
    return amr.csv(path, delimiter=delimiter, decimal=decimal, ragged=rng.random() < 0.5)


def some_json(rng, folder):
    broken = rng.choice([0, 0, 0.002])
    with open(folder / "t.jsonl", "w") as file:
        for row in some_rows(rng, ODD_JSON):
            row = {name: value for name, value in row.items() if value is not ...}
            line = json.dumps(row | {"in": row} if len(str(row)) < 999 else row)
            print(rng.choice(["", "{", "[1]"]) if rng.random() < broken else line, file=file)
    return amr.jsonl(folder / "t.jsonl")


def some_parquet(rng, folder):
    pyarrow, parquet = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
    rows = list(some_rows(rng))

    def column(name, *kinds):
        convert = rng.choice(kinds)
        return [None if isinstance(row[name], str | None) else convert(row[name]) for row in rows]

    columns = {
        "word": [row["word"] for row in rows],
        "id": column("id", int, int, float, str, lambda n: date.fromordinal(n + 99)),
        "real": column("real", float, float, str, lambda n: Decimal(f"{n:.2f}")),
        "whole": column("whole", int, int, bool),
    }
    columns["in"] = [{"id": value} for value in columns["id"]]
    parquet.write_table(pyarrow.table(columns), folder / "t", row_group_size=rng.choice([99, 9999]))
    return amr.parquet(folder / "t")


def outcome(source, mapper, fold, options):
    def told(error):
        return type(error), str(error), error.path, error.line

    try:
        result = asyncio.run(amr.run(source, mapper, fold, workers=1, **options))
    except amr.Error as error:
        return told(error)
    stats = result.stats
    return (
        list(map(repr, result.items())),
        list(map(told, stats.errors)),
        stats.records,
        stats.pairs,
    )


@pytest.mark.parametrize("make", [some_csv, some_json, some_parquet])
@pytest.mark.parametrize("seed", range(SEED, SEED + int(os.environ.get("AMR_TEST_EXAMPLES", 15))))
def test_columns_give_what_records_give(tmp_path, monkeypatch, make, seed):
    rng = random.Random(seed)
    source = make(rng, tmp_path)
    names = ["word", "id", "real", "whole"] * 9 + ["in.id"] * 3 + ["wrod"]
    keys = tuple(rng.choices([*names, *["word"] * 30], k=rng.choice([0, 1, 1, 1, 2, 2, 3])))
    fields = rng.choices([name for name in names if name != "word" or rng.random() < 0.3], k=2)
    folds = [make(rng.choice(fields)) for make in rng.choices(FOLDS, k=rng.choice([1, 1, 4, 9]))]
    fold = amr.Agg(**{f"f{n}": each for n, each in enumerate(folds)}) if folds[1:] else folds[0]
    options = {"max_errors": rng.choice([0, None, None, None]), "retries": rng.choice([0, 1])}
    options |= {"split_size": rng.choice([20_000, 10**7]), "partitions": 2}
    from_columns = outcome(source, amr.by(*keys), fold, options)
    monkeypatch.setattr(Step, "fields", None)
    assert from_columns == outcome(source, amr.by(*keys), fold, options)


@pytest.mark.parametrize("verb", ["run", "live"])
@pytest.mark.parametrize("options", [{}, {"retries": 1, "max_errors": 1}, {"memory": "100KB"}])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
async def test_few_records_reach_python(tmp_path, monkeypatch, kind, options, verb):
    path, calls, call = tmp_path / f"t.{kind}", [], By.__call__
    rows = [{"a": n % 7, "b": f"b{n % 300}", "x": n} for n in range(4200)]
    if kind == "parquet":
        pytest.importorskip("pyarrow")
    await amr.write(amr.items(rows), lambda row: [(0, row)], to=path, key_columns=[])
    monkeypatch.setattr(By, "__call__", lambda self, row: calls.append(row) or call(self, row))
    fold = amr.Agg(n=amr.Count(), low=amr.Min("x"), mean=amr.Mean("x"))
    job = amr.Job(getattr(amr, kind)(path), amr.by("a", "b"), fold, **options)
    if verb == "live":
        async with amr.live(job) as view:
            result = await view.result()
    else:
        result = await amr.run(job)
    assert {(int(a), b): row for (a, b), row in result.items()} == {
        (n % 7, f"b{n % 300}"): {"n": 2, "low": n, "mean": n + 1050} for n in range(2100)
    }
    assert result.stats.records == 4200
    assert len(calls) < 50 if KERNEL_NAME == "compiled" else len(calls) == 4200


def test_the_kernel_reads_nothing_outside_a_column():
    def taken(key, value=None):
        combiner = combiner_for(amr.Sum("x"), None)
        table = kernel.Table(Spool("", 2**40), Codec(), 10**6, 1, None, combiner, None)
        return table.feed_columns([key], [value], 0, 2)

    def ints(*values):
        return memoryview(array("i", values))

    if KERNEL_NAME == "python":
        pytest.skip("Python checks its own bounds")
    assert taken(Text(b"12", ints(0, 1), ints(1, 2))) == 2
    for column in (
        Text(b"12", ints(0, 1), ints(1, 3)),
        Text(b"12", ints(0, -1), ints(1, 2)),
        Text(b"12", ints(0), ints(1), codes=ints(0, 1)),
        Text(b"12", ints(0), ints(1), codes=ints(0, -1)),
    ):
        assert taken(column) == taken(None, column) == 1
    for column in Numbers(memoryview(array("q", [1]))), [1]:
        with pytest.raises(ValueError, match="too short"):
            taken(column)
