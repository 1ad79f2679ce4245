"""`amr.table`, `transform`, and results as Arrow streams."""

import asyncio
import json
import math
import pickle
from collections import Counter
from datetime import datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import amr
from amr._formats import arrow, parquet
from amr._formats.table import table_blocks
from amr._model.sources import Reading
from tests.support import records_of

ROWS = [
    {"id": n, "shop": None if n % 11 == 0 else f"the shop on street {n % 7}", "cents": n % 100}
    for n in range(70_000)
]
TABLE = pa.Table.from_pylist(ROWS)
TOTALS = Counter()
for each in ROWS:
    TOTALS[each["shop"]] += each["cents"]
FRAMES = {
    "arrow": lambda: pa.concat_tables([TABLE[:5], TABLE[5:5], TABLE[5:]]),
    "stream": lambda: TABLE.to_reader(9000),
    "pandas": TABLE.to_pandas,
    "pandas categories": lambda: TABLE.to_pandas(categories=["shop"]),
    "polars": lambda: pl.DataFrame(TABLE),
    "polars categories": lambda: pl.DataFrame(TABLE).cast({"shop": pl.Categorical}),
    "duckdb": lambda: duckdb.connect().from_arrow(TABLE),
}


def doubled(batch):
    return batch.append_column("twice", pc.multiply(batch["cents"], 2))


def by_polars(batch):
    return pl.DataFrame(batch).with_columns(twice=2 * pl.col("cents"))


def by_pandas(batch):
    return batch.to_pandas().query("cents >= 0").assign(twice=lambda frame: 2 * frame.cents)


def picky(batch):
    if {5, 777} & set(batch["id"].cast("int64").to_pylist()):
        raise ValueError("no")
    return batch


@pytest.fixture
def no_dicts(monkeypatch):
    for module in arrow, parquet:
        monkeypatch.setattr(module, "dicts_of", None)


@pytest.mark.parametrize("kind", FRAMES)
async def test_a_frame_is_grouped_with_no_dict(kind, no_dicts):
    assert await amr.run(amr.table(FRAMES[kind]()), amr.by("shop"), amr.Sum("cents")) == TOTALS


@pytest.mark.parametrize("kind", ["polars", "polars categories", "pandas"])
async def test_every_executor_reads_a_frame(kind, executor):
    frame, size = FRAMES[kind](), arrow.ROWS + 100  # two blocks of dicts
    source = amr.table(frame)
    assert await amr.run(source, amr.by("shop"), amr.Sum("cents"), executor=executor) == TOTALS
    assert await records_of(amr.table(frame[:size]), executor=executor) == ROWS[:size]


def test_blocks_share_a_table_and_travel_without_it():
    *_, last = table_blocks(TABLE, Reading("table"), ["cents", "shop"])
    for name in "cents", "shop":
        assert last.batch[name].buffers()[1].address == TABLE[name].chunk(0).buffers()[1].address
    text = pl.format("a text that is too long for a view: {}", "id")
    frame = pl.DataFrame(TABLE).with_columns(
        text=text, code=text.cast(pl.Categorical), many=pl.concat_list(text), inner=pl.struct(text)
    )
    *_, last = table_blocks(frame, Reading("table"), ())
    assert len(sent := pickle.dumps(last.part(10, 20))) < 10_000
    assert pickle.loads(sent).batch.to_pylist() == frame[last.first + 9 :][:10].to_dicts()


async def test_a_stream_is_read_once_and_a_frame_again():
    stream, relation = TABLE.to_reader(), amr.table(FRAMES["duckdb"]())
    for source in amr.table(stream), relation, relation:
        assert await amr.run(source, amr.by(), amr.Count("id")) == {(): len(ROWS)}
    with pytest.raises(ValueError, match="has been read already"):
        await amr.run(amr.table(stream), amr.by(), amr.Count())


async def test_pandas_index_and_missing_values():
    frame = pd.DataFrame(
        {
            "x": [1.5, math.nan],
            "n": pd.array([None, 2], "Int64"),
            "at": [pd.NaT, datetime(2025, 1, 1)],
            7: ["a", None],
        }
    )
    rows = [
        {"x": 1.5, "n": None, "at": None, "7": "a"},
        {"x": None, "n": 2, "at": datetime(2025, 1, 1), "7": None},
    ]
    assert await records_of(amr.table(frame[::-1].sort_index().set_axis([9, 4]))) == rows
    assert await records_of(amr.table(frame.set_index(["n", "x"]))) == rows
    assert await records_of(amr.table(frame.rename_axis("i"))) == [
        {"i": i, **row} for i, row in enumerate(rows)
    ]
    frame["odd"] = [1, "one"]
    assert await amr.run(amr.table(frame), amr.by("7"), amr.Sum("X")) == {"a": 1.5, None: None}
    with pytest.raises(amr.InputError, match="cannot hold the column 'odd'"):
        await records_of(amr.table(frame))


async def test_slips_are_named():
    with pytest.raises(TypeError, match=r"amr\.table\("):
        amr.items(pd.DataFrame())
    with pytest.raises(TypeError, match=r"amr\.table\("):
        await amr.run(pd.DataFrame({"a": [1]}), amr.by("a"), amr.Count())
    with pytest.raises(TypeError, match="collect"):
        amr.table(pl.LazyFrame())
    with pytest.raises(amr.InputError, match="is it 'shop'"):
        await amr.run(amr.table(TABLE[:9]), amr.by("shops"), amr.Count())
    with pytest.raises(amr.InputError, match="two columns are called 'a'"):
        await records_of(amr.table(pa.table([[1], [2]], names=["a", "a"])))
    for source in amr.table(TABLE[:9]), amr.items(ROWS[:9]):
        with pytest.raises(amr.InputError, match="is it 'cents'"):
            await records_of(source.transform(pa.table, ["cent"]))
        with pytest.raises(amr.InputError, match="is it 'twice'"):
            await records_of(source.transform(doubled).where(lambda twise: twise))
        with pytest.raises(amr.TaskError, match="returned None"):
            await records_of(source.transform(lambda batch: None))
    with pytest.raises(ValueError, match="located"):
        amr.csv("a.csv", located=True).transform(doubled)


async def test_a_result_is_a_stream():
    result = await amr.run(amr.table(TABLE), amr.by("shop"), amr.Agg(cents=amr.Sum("cents")))
    assert dict(pl.DataFrame(result.to_arrow()).rows()) == TOTALS
    assert dict(duckdb.sql("from result").fetchall()) == TOTALS


@pytest.mark.parametrize("function", [doubled, by_polars, by_pandas])
async def test_parquet_goes_through_a_transform_with_no_dict(function, tmp_path, no_dicts):
    pq.write_table(TABLE, path := tmp_path / "a.parquet", row_group_size=30_000)
    source = (
        amr.parquet(path).transform(function, ["shop", "cents"]).where(lambda cents: cents < 100)
    )
    result = await amr.run(source, amr.by("shop"), amr.Sum("twice"))
    assert result == {shop: 2 * cents for shop, cents in TOTALS.items()}
    assert result.stats.records == len(ROWS)


async def test_a_transform_gets_the_types_of_the_file(tmp_path):
    table = pa.table({"s": ["a"] * 999, "d": pa.array([Decimal(1)] * 999, pa.decimal128(9, 2))})
    views = table.set_column(0, "s", table["s"].cast("string_view"))
    pq.write_table(table, (path := tmp_path) / "a.parquet")
    pq.write_table(views, path / "b.parquet")
    source = amr.parquet(path).transform(lambda it: pa.table({"t": [*map(str, it.schema.types)]}))
    found = await amr.run(source, amr.by("t"), amr.Count())
    assert list(found) == ["decimal128(9, 2)", "large_string", "string"]


async def test_steps_go_in_any_order(executor, file):
    size = arrow.ROWS + 100  # two batches
    path = file("".join(json.dumps(row) + "\n" for row in ROWS[:size]))
    expected = [
        {"id": n, "cents": n % 100 + 1, "twice": 2 * (n % 100 + 1)} for n in range(1, size, 2)
    ]
    for source in amr.jsonl(path), amr.table(TABLE[:size]), amr.items(ROWS[:size]):
        first = source.where(lambda id: id % 2).derive(cents=lambda cents: cents + 1)
        made = first.transform(doubled, ["id", "cents"])
        assert await records_of(made, executor=executor) == expected
        later = made.where(lambda twice: twice > 9).head(40).transform(by_polars).head(30)
        wanted = [row for row in expected if row["twice"] > 9][:30]
        assert await records_of(later.transform(pa.table), executor=executor) == wanted


async def test_a_failure_names_its_record_which_alone_is_skipped(local_executor, file):
    path = file("id\n" + "".join(f"{n}\n" for n in range(1000)), "a.csv")
    for source, place in (amr.csv(path), (path, 7)), (amr.table(TABLE[:1000]), (None, 6)):
        job = source.transform(picky), amr.by(), amr.Sum("id")
        with pytest.raises(amr.TaskError, match=r"transform\(picky\)") as caught:
            await amr.run(*job, executor=local_executor, workers=1)
        assert (caught.value.path, caught.value.line) == place
        assert int(caught.value.record["id"]) == 5
        result = await amr.run(*job, executor=local_executor, max_errors=2)
        assert result == {(): sum(range(1000)) - 5 - 777}


async def test_a_checkpoint_sees_the_function(tmp_path):
    pq.write_table(TABLE[:100], path := tmp_path / "a.parquet")

    async def total(factor):
        def scaled(batch):
            amr.increment("calls")
            return pa.table({"n": pc.multiply(batch["id"], factor)})

        job = amr.parquet(path).transform(scaled), amr.by(), amr.Sum("n")
        result = await amr.run(*job, checkpoint=amr.Checkpoint(tmp_path / "saved"))
        return result[()], bool(result.stats.reused)

    assert [await total(n) for n in (1, 1, 2)] == [(4950, False), (4950, True), (9900, False)]


async def test_followed_windows_go_through_a_transform(file):
    path = file("".join(json.dumps({"t": t, "cents": 1}) + "\n" for t in range(25)))
    source = amr.jsonl(path, follow=True).transform(doubled)
    windows = amr.stream(source, amr.by("t"), amr.Sum("twice"), window=amr.Window(10))
    async with asyncio.timeout(30), windows as closed:
        assert [(await anext(closed))[1] for _ in "ab"] == [20, 20]
