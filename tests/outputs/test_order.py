"""`amr.write(..., order_by=)`."""

import math
import random
from datetime import date
from decimal import Decimal

import pytest

import amr
from tests.support import itself, records_of, words

RNG = random.Random(7)
NAMES = [None, "a", "ab", "a\0", "b", "é", "Z"]
# Three times the `memory` below, and the 256 KB that are worth a task.
ROWS = [
    {"id": n, "name": RNG.choice(NAMES), "x": RNG.choice([None, *range(-3, 9)]), "pad": "p" * 360}
    for n in range(2500)
]


def in_order(rows, order_by):
    for name in reversed(order_by):
        column = name.removeprefix("-")
        present = [row for row in rows if row[column] is not None]
        present.sort(key=lambda row: row[column], reverse=name != column)
        rows = present + [row for row in rows if row[column] is None]
    return rows


def each(key, rows):
    yield from rows


@pytest.mark.parametrize("name", ["o.jsonl", "{partition}.parquet"])
async def test_a_sort_larger_than_memory_is_stable(executor, tmp_path, name):
    options = {"executor": executor, "memory": "300KB", "workers": 2, "order_by": ["-name", "x"]}
    read, by_id = getattr(amr, name.split(".")[1]), amr.Job(amr.items(ROWS), amr.by("id"), each)
    for folder, job in (tmp_path / "records", amr.items(ROWS)), (tmp_path / "results", by_id):
        await amr.write(job, to=folder / name, **options)
        assert await records_of(read(folder)) == in_order(ROWS, ["-name", "x"])
        assert all([await records_of(read(path)) for path in folder.iterdir()])


async def test_reports_joins_results_and_pairs(tmp_path):
    async def written(*job, name="o.csv", **options):
        stats = await amr.write(*job, to=tmp_path / name, overwrite=True, **options)
        return stats.keys, (tmp_path / name).read_text().split()

    source = amr.items([{"k": k, "v": v} for k, v in zip("abbc", [2, 1, 4, 3], strict=True)])
    report = amr.Job(source, amr.by("k"), amr.Agg(v=amr.Sum("v")))
    for job in report, await amr.run(report):
        assert await written(job, order_by="-v") == (3, ["k,v", "b,5", "c,3", "a,2"])
    join = amr.join(*[amr.Job(source, amr.by("k"))] * 2)
    lines = ["k,v,v_2", "b,1,4", "b,4,4", "c,3,3", "a,2,2", "b,1,1", "b,4,1"]
    assert await written(join, order_by=["-v_2"]) == (3, lines)
    counts = amr.items(["a b c b"]), words, amr.Sum()
    assert await written(*counts, name="o.tsv", order_by=["-value"]) == (3, list("b2a1c1"))
    line = "{}={}".format
    assert await written(*counts, format=line, order_by=["-key"]) == (3, ["c=1", "b=2", "a=1"])
    assert (await written(amr.items([]), order_by=["any"]))[1] == ["value"]


@pytest.mark.parametrize(
    ("rising", "last"),
    [
        (["-1", "9", "9.5", "10"], ["NA", ""]),
        ([Decimal("-0.5"), 0, 0.25, 2**70], [math.nan, None]),
        (["2026-01-01T09:00:00+09:00", "2026-01-01T01:00:00Z", "2026-01-01T01:00:00.5Z"], []),
        (["Mexico", "NA", "Norway"], [None]),
        ([date(2025, 12, 31), date(2026, 1, 1)], []),
    ],
)
async def test_cells_sort_as_what_they_mean(tmp_path, rising, last):
    for name, cells in ("v", rising + last), ("-v", rising[::-1] + last):
        rows = [{"at": at, "v": cell} for at, cell in enumerate(cells)]
        rows = rows[len(rising) :] + rows[: len(rising)][::-1]
        await amr.write(amr.items(rows), to=(path := tmp_path / f"{name}.jsonl"), order_by=[name])
        assert [row["at"] for row in await records_of(amr.jsonl(path))] == list(range(len(cells)))


async def test_the_decimal_mark_of_the_source_holds(file, tmp_path):
    source = amr.csv(file("k;v\na;10,5\nb;9,5\n"), decimal=",")
    await amr.write(source, to=tmp_path / "o.tsv", order_by=["v"])
    assert (tmp_path / "o.tsv").read_text() == "k\tv\nb\t9,5\na\t10,5\n"


async def test_what_cannot_be_sorted_is_refused(tmp_path):
    calls, path = [], tmp_path / "o.jsonl"
    with pytest.raises(ValueError, match="'m', but the columns are 'key', 'n'"):
        await amr.write(
            amr.items("a"), calls.append, amr.Agg(n=amr.Count()), to=path, order_by="-m"
        )
    with pytest.raises(TypeError, match="order_by must be a list"):
        await amr.write(amr.items("a"), calls.append, to=path, order_by=[1])
    with pytest.raises(amr.Error, match="'b', but the columns are 'a'"):
        await amr.write(amr.items([{"a": 1}]), to=path, order_by=["b"])
    for cell, message in ("$9.50", "an amount.*types="), ([1], "list"):
        with pytest.raises(amr.Error, match=f"key 'k': order_by cannot sort it: .*{message}"):
            await amr.write(amr.items([("k", cell)]), itself, to=path, order_by=["value"])
    assert not calls and not list(tmp_path.iterdir())
