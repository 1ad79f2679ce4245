"""Jobs that give rows, and the files that they are written to."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas  # noqa: F401  # pyarrow would import it, which blocks, in the middle of a test
import polars
import pytest

import amr
from tests.support import itself, records_of, same
from tests.written import as_text, read

SALES = [
    {"shop": "b", "day": 1, "cents": 5},
    {"shop": "a", "day": 2, "cents": 7},
    {"shop": "b", "day": 1, "cents": 9},
]


def dear(key, sales):
    yield from (sale for sale in sales if sale["cents"] > 7)


async def dear_async(key, sales):
    async for sale in sales:
        if sale["cents"] > 7:
            yield sale


@pytest.mark.parametrize(
    ("fields", "reducer", "key_columns", "expected"),
    [
        (
            ["shop", "day"],
            amr.Agg(n=amr.Count(), day=amr.Max("day")),
            None,
            [
                {"shop": "a", "day": 2, "n": 1, "day_2": 2},
                {"shop": "b", "day": 1, "n": 2, "day_2": 1},
            ],
        ),
        ([], amr.Agg(n=amr.Count()), None, [{"n": 3}]),
        (["day"], amr.Count(), ["d"], [{"d": 1, "value": 2}, {"d": 2, "value": 1}]),
        (["shop"], amr.First(), None, [SALES[1], SALES[0]]),
        (["day"], amr.Last(), [], [SALES[2], SALES[1]]),
        (["shop"], dear, None, [SALES[2]]),
        (["shop"], dear_async, None, [SALES[2]]),
        (["shop"], lambda key, sales: dear(key, sales), ["s"], [{"s": "b", "day": 1, "cents": 9}]),
        # The first row's equals its key, but is no copy of it.
        (["day"], lambda *_: {"day": 1}, None, [{"day": 1, "day_2": 1}, {"day": 2, "day_2": 1}]),
    ],
    ids=lambda _: "",
)
async def test_a_job_and_its_result_give_the_same_rows_in_every_format(
    tmp_path, fields, reducer, key_columns, expected
):
    job = amr.Job(amr.items(SALES), amr.by(*fields), reducer)
    result = await amr.run(job)
    assert same(result.rows(key_columns), expected)
    assert same(result.to_arrow(key_columns).to_pylist(), expected)
    for suffix in "jsonl", "parquet", "csv", "tsv":
        for source in job, result:
            path = tmp_path / f"out.{suffix}"
            stats = await amr.write(source, to=path, key_columns=key_columns, overwrite=True)
            assert same(read(path), as_text(expected) if suffix.endswith("sv") else expected)
            assert stats.keys == len(result)


async def test_a_live_result_has_the_jobs_columns():
    async with amr.live(amr.items(SALES), amr.by("shop"), amr.Count()) as view:
        result = await view.result()
    assert result.rows() == [{"shop": "a", "value": 1}, {"shop": "b", "value": 2}]


async def test_a_result_of_pairs_is_written_as_its_job_is(executor, tmp_path):
    result = await amr.run(amr.items("aba"), lambda letter: [(letter, 1)], amr.Sum())
    await amr.write(result, to=tmp_path / "o.jsonl", executor=executor)
    assert read(tmp_path / "o.jsonl") == [{"key": "a", "value": 2}, {"key": "b", "value": 1}]


def uneven(n):
    late = {"late": "x"} if n == 2999 else {"later": 1} if n == 3000 else {}
    return [(n, {"amount": 0.5 if n == 2000 else n, "pad": "p" * 200, **late})]


@pytest.mark.parametrize("reducer", [None, amr.First()], ids=["pairs", "reduced"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
async def test_every_file_has_the_columns_of_all_rows(executor, tmp_path, suffix, reducer):
    job = amr.Job(amr.items(range(3001)), uneven, reducer, executor=executor, partitions=3)
    await amr.write(job, to=tmp_path / f"{{partition}}.{suffix}", key_columns=["n"], memory="1MB")
    rows = [row for n in range(3) for row in read(tmp_path / f"{n}.{suffix}")]
    if reducer:
        rows.sort(key=lambda row: int(row["n"]))
    empty = dict.fromkeys(["n", "amount", "pad", "late", "later"])
    expected = [empty | {"n": n} | uneven(n)[0][1] for n in range(3001)]
    assert rows == (as_text(expected) if suffix == "csv" else expected)
    assert {tuple(row) for row in rows} == {tuple(empty)}


async def test_records_are_cleaned_into_shards_in_input_order(executor, file, tmp_path):
    path = file("".join(json.dumps({"n": n}) + "\n" for n in range(3000)))
    to = tmp_path / "out" / "{partition:02d}.jsonl"
    options = {"executor": executor, "partitions": 4, "split_size": 2000, "key_columns": []}
    await amr.write(amr.jsonl(path), lambda row: [(None, row)] * (row["n"] % 2), to=to, **options)
    shards = [read(path) for path in sorted(to.parent.iterdir())]
    assert [row["n"] for shard in shards for row in shard] == list(range(1, 3000, 2))
    assert [250 < len(shard) < 500 for shard in shards] == [True] * 4


async def test_other_programs_read_the_parquet(tmp_path):
    row = {
        "name": "é",
        "price": Decimal("1.25"),
        "day": date(2026, 1, 2),
        "at": datetime(2026, 1, 2, 3),
        "raw": b"\0",
        "tags": ["a", None],
        "user": {"id": 1, "pro": True},
        "never": None,
    }
    rows = [row, dict.fromkeys(row)]
    to = tmp_path / "{partition}.parquet"
    await amr.write(amr.items(list(enumerate(rows))), itself, to=to, key_columns=[])
    files = str(tmp_path / "*.parquet")
    assert polars.read_parquet(files).to_dicts() == rows
    with duckdb.connect() as database:
        found = database.execute("from read_parquet(?)", [files]).fetchall()
    assert found == [tuple(row.values()) for row in rows]


async def test_types_that_parquet_cannot_mix_name_their_rows_and_leave_no_file(executor, tmp_path):
    def mapper(n):
        yield n, {"at": datetime(2026, 1, 2, tzinfo=UTC if n == 2500 else None), "pad": "p" * 200}

    with pytest.raises(amr.Error, match=r"key 2500: column 'at' .* key 0 .*convert"):
        await amr.write(
            amr.items(range(3000)), mapper, to=tmp_path / "o.parquet", executor=executor
        )
    assert not list(tmp_path.iterdir())


async def test_no_rows_still_have_their_known_columns(tmp_path):
    job = amr.Job(amr.items([]), amr.by("shop"), amr.Agg(n=amr.Count()))
    await amr.write(job, to=tmp_path / "o.csv")
    await amr.write(job, to=tmp_path / "o.parquet")
    assert (tmp_path / "o.csv").read_text() == "shop,n\n"
    assert polars.read_parquet(tmp_path / "o.parquet").columns == ["shop", "n"]
    assert (await amr.run(job)).to_arrow().column_names == ["shop", "n"]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize("escape", [True, False])
async def test_names_stay_text_in_a_spreadsheet(tmp_path, suffix, escape):
    path, mark = tmp_path / f"o.{suffix}", "'" * escape
    options = {"key_columns": ["@k"], "escape_formulas": escape}
    await amr.write(amr.items([("-2.5", {"=A1": "=B1"})]), itself, to=path, **options)
    assert read(path) == [{f"{mark}@k": "-2.5", f"{mark}=A1": f"{mark}=B1"}]


async def test_a_cell_with_no_text_form_names_its_key(tmp_path):
    pairs = [(n, {"raw": b"" if n == 5 else None}) for n in range(9)]
    with pytest.raises(amr.TaskError, match=r"key 5: .*bytes has no text form"):
        await amr.write(amr.items(pairs), itself, to=tmp_path / "o.csv", key_columns=[])


async def test_a_pydantic_model_is_a_row(local_executor, tmp_path):
    pydantic = pytest.importorskip("pydantic")
    Source = pydantic.create_model("Source", url=pydantic.HttpUrl)
    Answer = pydantic.create_model("Answer", day=date, sources=list[Source])
    row = {"day": date(2026, 1, 2), "sources": [{"url": "http://a.example/"}]}
    job = amr.Job(amr.items([row]), lambda row: [(1, Answer(**row))], executor=local_executor)
    await amr.write(job, to=tmp_path / "o.parquet")
    assert await records_of(amr.parquet(tmp_path / "o.parquet")) == [{"key": 1, **row}]
    await amr.write(job, to=tmp_path / "o.jsonl")
    assert read(tmp_path / "o.jsonl") == [{"key": 1, "value": row | {"day": "2026-01-02"}}]
