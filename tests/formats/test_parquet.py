"""Parquet files that other programs wrote."""

import asyncio
import io
import sys
from collections import Counter
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

import amr
from tests.support import records_of

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

COUNT = 4500
NUMBERED = [
    {"n": n, "kind": f"k{n % 7}" if n % 50 else None, "in": {"x": n / 4}} for n in range(COUNT)
]


def by_duckdb(query, path, options=""):
    with pytest.importorskip("duckdb").connect(
        config={"autoinstall_known_extensions": False}
    ) as db:
        db.execute(f"COPY ({query}) TO $1 (FORMAT parquet {options})", [str(path)])
    return str(path)


@pytest.fixture(scope="module", params=["duckdb", "polars"])
def numbered(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet") / "numbered.parquet"
    if request.param == "polars":
        pytest.importorskip("polars").DataFrame(NUMBERED).write_parquet(path, row_group_size=1000)
        return str(path)
    columns = "n, if(n % 50 > 0, 'k' || n % 7, NULL) kind, {'x': n / 4} \"in\""
    return by_duckdb(f"SELECT {columns} FROM range({COUNT}) t(n)", path, ", ROW_GROUP_SIZE 2048")


# For what happens before a file is opened, or after its rows are read.
by_one_writer = pytest.mark.parametrize("numbered", ["polars"], indirect=True)


async def test_every_row_once_and_in_order(executor, numbered):
    rows = await records_of(amr.parquet(numbered, located=True), executor=executor, split_size=9000)
    assert rows == [(numbered, n + 1, row) for n, row in enumerate(NUMBERED)]


@by_one_writer
async def test_a_stream_and_an_async_mapper(local_executor, numbered):
    async def later(row):
        yield row["n"], row

    for mapper in (lambda row: [(row["n"], row)]), later:
        source = amr.parquet(numbered, ["kind", "n"])
        async with amr.stream(source, mapper, executor=local_executor) as pairs:
            rows = [list(row.items()) async for _, row in pairs]
        assert rows == [[("kind", row["kind"]), ("n", row["n"])] for row in NUMBERED]


async def test_by(executor, numbered):
    fold = amr.Agg(n=amr.Count(), total=amr.Sum("in.x"))
    result = await amr.run(amr.parquet(numbered), amr.by("kind"), fold, executor=executor)
    assert result == {
        kind: {"n": n, "total": sum(row["in"]["x"] for row in NUMBERED if row["kind"] == kind)}
        for kind, n in Counter(row["kind"] for row in NUMBERED).items()
    }


@by_one_writer
async def test_an_open_file(local_executor, numbered):
    with open(numbered, "rb") as file:
        assert await records_of(amr.parquet(file), executor=local_executor) == NUMBERED


VALUES = {
    "money": Decimal("12.30"),
    "day": date(2025, 1, 2),
    "clock": time(3, 4, 5),
    "naive": datetime(2025, 1, 2, 3, 4, 5, 6),
    "aware": datetime(2025, 1, 2, 3, tzinfo=UTC),
    "blob": b"\xff",
    "flag": True,
    "nested": {"tags": ["é", None], "size": None},
}


def test_values_that_duckdb_wrote(tmp_path):
    query = f"""
        SELECT 12.30::DECIMAL(20, 2) money, DATE '2025-01-02' "day", TIME '03:04:05' clock,
            TIMESTAMP '2025-01-02 03:04:05.000006' naive,
            TIMESTAMPTZ '2025-01-02 03:00:00+00' aware,
            '\\xff'::BLOB blob, true flag, {{'tags': ['é', NULL], 'size': NULL::INT}} nested,
            {2**64 - 1}::UBIGINT large, '{UUID(int=5)}'::UUID id, MAP {{'a': 1}} "map"
        UNION ALL BY NAME SELECT NULL money
    """
    row = VALUES | {"large": 2**64 - 1, "id": UUID(int=5), "map": {"a": 1}}
    source = amr.parquet(by_duckdb(query, tmp_path / "a"))
    assert asyncio.run(records_of(source)) == [row, dict.fromkeys(row)]
    assert asyncio.run(amr.run(source, amr.by("day"), amr.Sum("map.a"))) == {
        row["day"]: 1,
        None: None,
    }


def test_values_that_polars_wrote(tmp_path):
    polars, rows = (
        pytest.importorskip("polars"),
        [VALUES | {"kind": "a"}, dict.fromkeys([*VALUES, "kind"])],
    )
    polars.DataFrame(rows).cast({"kind": polars.Categorical}).write_parquet(tmp_path / "a")
    assert asyncio.run(records_of(amr.parquet(tmp_path / "a"))) == rows
    assert asyncio.run(amr.run(amr.parquet(tmp_path / "a"), amr.by("kind"), amr.Sum("money"))) == {
        "a": Decimal("12.30"),
        None: None,
    }


def test_a_value_with_no_python_form_costs_only_its_row(tmp_path):
    path = by_duckdb("SELECT unnest([DATE '2025-01-02', DATE '20250-01-02']) d", tmp_path / "a")
    result = asyncio.run(amr.run(amr.parquet(path), amr.by("d"), amr.Count(), max_errors=1))
    assert result == {date(2025, 1, 2): 1}
    assert [(error.line, "columns=" in str(error)) for error in result.stats.errors] == [(2, True)]


def test_no_rows(tmp_path):
    assert (
        asyncio.run(records_of(amr.parquet(by_duckdb("SELECT 1 n LIMIT 0", tmp_path / "a")))) == []
    )


async def test_bad_files(file, numbered):
    with open(numbered, "rb") as whole:
        content = whole.read()
    for bad in b"", b"a,b\n1,2\n", content[:-9], content[:4] + bytes(900) + content[904:]:
        for source in amr.parquet(file(bad)), amr.parquet(io.BytesIO(bad)):
            with pytest.raises(amr.InputError, match="not Parquet, or is cut short or damaged"):
                await records_of(source, split_size=9000)
    with pytest.raises(amr.InputError, match="no column 'm'; the columns are: 'n', 'kind', 'in'"):
        await records_of(amr.parquet(numbered, ["m"]))
    with pytest.raises(amr.InputError, match=r"no record has the field 'kinds' \(is it 'kind'"):
        await amr.run(amr.parquet(numbered), amr.by("kinds"), amr.Count())


@by_one_writer
async def test_without_pyarrow_the_error_names_the_extra(numbered, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(amr.InputError, match=r"install amr with its \[arrow\] extra"):
        await records_of(amr.parquet(numbered))


def by_pyarrow(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, store_schema=False, **options)
    return path


def test_int96_times_keep_their_years_and_their_nanoseconds(tmp_path):
    def read(columns):
        path = by_pyarrow(tmp_path / "a", columns, use_deprecated_int96_timestamps=True)
        return asyncio.run(records_of(amr.parquet(path)))

    far = [datetime(2024, 1, 1), datetime(9999, 12, 31, 1, 2, 3, 4), datetime(1, 1, 1), None]
    assert read({"t": far, "in": [[t] for t in far]}) == [{"t": t, "in": [t]} for t in far]
    pytest.importorskip("pandas")
    rows = read({"t": far[1:3], "fine": pa.array([1, 2001], pa.timestamp("ns"))})
    assert [(row["t"], row["fine"].value) for row in rows] == [(far[1], 1), (far[2], 2001)]


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_in_a_delta_encoding(tmp_path, encoding):
    options = {"use_dictionary": False, "column_encoding": encoding}
    source = amr.parquet(by_pyarrow(tmp_path / "a", {"k": ["a", "b"] * 500}, **options))
    assert asyncio.run(amr.run(source, amr.by("k"), amr.Count())) == {"a": 500, "b": 500}


def test_a_page_that_fails_its_checksum(tmp_path):
    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    path = by_pyarrow(tmp_path / "a", {"k": ["right"]}, write_page_checksum=True, **plain)
    path.write_bytes(path.read_bytes().replace(b"right", b"wrong"))
    with pytest.raises(amr.InputError, match="damaged"):
        asyncio.run(records_of(amr.parquet(path)))


def test_a_time_of_day_is_never_rounded(tmp_path):
    times = pa.array([1000, 1001, 2000], pa.time64("ns"))
    nested = pa.MapArray.from_arrays([0, 1, 2, 3], ["a"] * 3, times)
    for column, wrap in (times, lambda t: t), (nested, lambda t: {"a": t}):
        source = amr.parquet(by_pyarrow(tmp_path / "a", {"t": column}))
        result = asyncio.run(amr.run(source, amr.by(), amr.Collect("t"), max_errors=1))
        assert result[()] == [wrap(time(microsecond=n)) for n in (1, 2)]
        assert [error.line for error in result.stats.errors] == [2]


async def test_a_table_that_gained_columns(executor, tmp_path):
    for name, columns in {
        "part.2": {"k": ["a", "b"]},
        "part.9": {"K": ["a"], "v": [2], "gone": [1]},
        "part.10": {"v": [3], "k": ["a"]},
        "part.11._COPYING_": {"v": [100]},
        "_tmp.-ext-10000/0": {"v": [100]},
        "_impala_insert_staging/0": {"v": [100]},
    }.items():
        await asyncio.to_thread(by_pyarrow, tmp_path / name, columns)
    source = amr.parquet(tmp_path, ["k", "v", "gone"])
    assert [tuple(row.values()) for row in await records_of(source, executor=executor)] == [
        ("a", None, None),
        ("b", None, None),
        ("a", 2, 1),
        ("a", 3, None),
    ]
    fold = amr.Agg(n=amr.Count(), v=amr.Sum("v"))
    assert await amr.run(source, amr.by("gone"), fold, executor=executor) == {
        None: {"n": 3, "v": 3},
        1: {"n": 1, "v": 2},
    }


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/00001-8a14161c-65ad-45fc-b665-ec16dcbf647e.metadata.json"),
        ("Iceberg", "metadata/v1.metadata.json.gz"),
    ],
)
def test_a_table_with_a_log_is_refused_unless_its_files_are_named(tmp_path, file, kind, log):
    path = by_pyarrow(tmp_path / "t[1]/data/day=1/a.parquet", {"n": [1]})
    file("{}", f"t[1]/{log}")
    table = tmp_path / "t[1]"
    for given in tmp_path, path.parent, table / "data", table / "**/*.parquet", table.as_uri():
        with pytest.raises(amr.InputError, match=rf"t\[1\]: this is an? {kind} table"):
            asyncio.run(records_of(amr.parquet(given)))
    assert [row["n"] for row in asyncio.run(records_of(amr.parquet(path)))] == [1]


def test_a_folder_called_metadata_makes_no_iceberg_table(tmp_path, file):
    by_pyarrow(tmp_path / "data/a.parquet", {"n": [1]})
    file("{}", "metadata/notes.metadata.json")
    assert asyncio.run(records_of(amr.parquet(tmp_path / "data"))) == [{"n": 1}]


async def test_a_stream_is_copied_to_temp_dir(tmp_path, monkeypatch):
    stream = io.BytesIO()
    pq.write_table(pa.table({"n": [1, 2]}), stream)
    stream.seek(0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    options = {"executor": "threads", "temp_dir": tmp_path / "temp"}
    assert await records_of(amr.parquet(stream), **options) == [{"n": 1}, {"n": 2}]
