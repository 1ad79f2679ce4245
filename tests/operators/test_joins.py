"""Joins that pair up rows, judged by DuckDB."""

import sys
import sysconfig
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import duckdb
import pyarrow
import pytest

import amr
from tests.support import itself, run_script, same
from tests.written import as_text, read

# Shop 0 is hot on both sides, 1 on the left, and 2 on the right.
SHOPS = [0] * 40 + [1] * 900 + [2, 3, 3, None, 5, 7]
SALES = [{"id": n, "shop": shop, "note": f"sale {n}"} for n, shop in enumerate(SHOPS)]
STAFF = [{"note": f"clerk {n}", "at": shop} for n, shop in enumerate([0, 2] * 33 + [1, 3, None, 6])]


def joined(how, **options):
    sides = amr.Job(amr.items(SALES), amr.by("shop")), amr.Job(amr.items(STAFF), amr.by("at"))
    return amr.join(*sides, how=how, **options)


def in_sql(how):
    with duckdb.connect() as database:
        database.register("a", pyarrow.Table.from_pylist(SALES))
        database.register("b", pyarrow.Table.from_pylist(STAFF))
        found = database.sql(f"""
            select coalesce(a.shop, b."at") as k, a.id, a.note, b.note
            from a {how.replace("outer", "full")} join b on a.shop = b."at"
            order by k nulls first, a.id nulls last, b.note[7:]::int
        """).fetchall()
    return [dict(zip(["shop", "id", "note", "note_2"], row, strict=True)) for row in found]


@pytest.mark.parametrize("how", ["inner", "left", "outer"])
async def test_rows_are_paired_as_in_sql(executor, tmp_path, how):
    expected, job = in_sql(how), joined(how, executor=executor)
    result = await amr.run(job)
    assert same(result.rows(), expected)
    assert result[3] == [row for row in expected if row["shop"] == 3]
    assert result.stats.keys == len({row["shop"] for row in expected})
    await amr.write(job, to=tmp_path / "o.parquet", memory="1MB")
    assert same(read(tmp_path / "o.parquet"), expected)


@pytest.mark.parametrize("partitions", [1, 7])
async def test_a_keys_rows_stay_together_for_every_verb(local_executor, tmp_path, partitions):
    job = joined("outer", partitions=partitions)
    result = await amr.run(job, executor=local_executor)
    for ordered in True, False:
        streamed = [
            pair async for pair in amr.stream(job, executor=local_executor, ordered=ordered)
        ]
        assert (len(streamed), dict(streamed)) == (len(result), result)
    chained = await amr.run(job, itself, amr.Collect(), executor=local_executor, split_size=500)
    assert chained == {key: [rows] for key, rows in result.items()}
    for source in job, result:
        await amr.write(source, to=tmp_path / "o.csv", overwrite=True, executor=local_executor)
        assert read(tmp_path / "o.csv") == as_text(result.rows())
    await amr.write(job, to=tmp_path / "sizes", format=lambda key, rows: str(len(rows)))
    assert (tmp_path / "sizes").read_text().split() == [str(len(rows)) for rows in result.values()]


@pytest.mark.parametrize("partitions", [1, 2, 16])
async def test_three_sides_with_any_mappers_and_uneven_columns(partitions):
    sides = [
        [(2, {"b": 1, "name": "x"}), (1, {"a": 1})],
        [(1, {"name": "y"}), (3, {"key": "z"})],
        [(1, 10), (1, 20)],
    ]
    jobs = [amr.Job(amr.items(side), itself) for side in sides]
    result = await amr.run(amr.join(*jobs, how="outer", partitions=partitions))
    empty = dict.fromkeys(["key", "a", "b", "name", "name_2", "key_2", "value"])
    expected = [
        {"key": 1, "a": 1, "name_2": "y", "value": 10},
        {"key": 1, "a": 1, "name_2": "y", "value": 20},
        {"key": 2, "b": 1, "name": "x"},
        {"key": 3, "key_2": "z"},
    ]
    assert same(result.rows(), [empty | row for row in expected])


def sides_with(*keys):
    return [
        amr.Job(amr.items([(key, {name: n}) for n, key in enumerate(some)]), itself)
        for name, some in zip("abc", keys, strict=False)
    ]


@pytest.mark.parametrize("key", [None, "", b"", float("inf") * 0, ("x", None), ("", 1)], ids=repr)
async def test_a_missing_key_matches_nothing(key):
    async def cells(how):
        result = await amr.run(amr.join(*sides_with([key] * 2, [key], [key]), how=how))
        return [(row["a"], row["b"], row["c"]) for row in result.rows()]

    assert await cells("inner") == []
    assert await cells("left") == [(0, None, None), (1, None, None)]
    assert await cells("outer") == [*await cells("left"), (None, 0, None), (None, None, 0)]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (["1", "", None], [1, None]),
        ([date(2025, 1, 2)], [datetime(2025, 1, 2)]),
        ([datetime(2025, 1, 2, tzinfo=UTC)], [datetime(2025, 1, 2)]),
        ([("a", 1), ("b", "")], [("a", "1")]),
        ([(1, 2)], [1]),
    ],
)
async def test_keys_that_could_never_be_equal_are_refused(left, right):
    with pytest.raises(amr.InputError, match=r"no keys .* side 1 .* side 2 .* types="):
        await amr.run(amr.join(*sides_with(left, right), how="left"))


async def test_keys_that_could_be_equal_are_not_refused(executor):
    for left, right, count in [
        ([-1, 2], [Decimal(2), 0.0], 1),
        (["a", 1], [3], 0),
        ([None, ""], [1], 0),
        ([()], [(), ()], 2),
    ]:
        result = await amr.run(amr.join(*sides_with(left, right)), executor=executor)
        assert len(result.rows()) == count


def test_a_join_that_makes_no_sense_is_refused():
    one, two = (amr.Job(amr.items(SALES), amr.by(*fields)) for fields in (["id"], ["id", "shop"]))
    with pytest.raises(ValueError, match="how must be"):
        amr.join(one, one, how="right")
    with pytest.raises(ValueError, match="as many fields"):
        amr.join(one, two, how="inner")
    with pytest.raises(TypeError, match="not both"):
        amr.join(one, one, how="inner", reducer=lambda key, a, b: 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="its heap lags")
@pytest.mark.parametrize("sides", ["hot, cold", "cold, hot"])
def test_a_hot_key_is_written_within_the_budget(tmp_path, sides):
    code = f"""
        import asyncio, os, amr
        def peak(count):
            many = lambda _: ((0, {{"text": "%01000d" % n}}) for n in range(count))
            hot = amr.Job(amr.items([0]), many)
            cold = amr.Job(amr.items([0]), lambda _: [(0, {{"name": "a"}})])
            job = amr.join({sides}, how="inner", memory="8MB", workers=2)
            asyncio.run(amr.write(job, to="out.jsonl", overwrite=True))
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000
        before = peak(1)
        print(peak(60_000) - before, os.path.getsize("out.jsonl") / 1e6)
    """
    growth, size = map(float, run_script(tmp_path, code).stdout.split())
    assert (size > 60, growth < 30) == (True, True), growth


async def test_a_record_that_is_not_spread_is_no_repeat_of_a_field_named_value():
    side = amr.Job(amr.items([record := SimpleNamespace(value=1)]), amr.by("value"))
    assert (await amr.run(amr.join(side, side))).rows() == [
        {"value": 1, "value_2": record, "value_2_2": record}
    ]
    counted = await amr.run(side.source, side.mapper, amr.Count())
    assert counted.rows() == [{"value": 1, "value_2": 1}]
