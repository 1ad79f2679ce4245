"""What cells mean: `types=`, `missing=`, `thousands=`, and the rows that are no records."""

import gzip
import io
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import amr
from tests.support import records_of, same

SPLITS = [7, 40, 10**6]


def rows_for(split_size):
    """Enough for several small splits, or for one large one to take the column path."""
    return 110 if split_size > 40 else 12


async def test_typed_columns(file, executor):
    path = file(
        "id,share,price,paid,day,at,tags,land\n"
        '1,0.5,"1,234.50",yes,2024-02-29,2024-02-29T10:00:00Z,a b,NA\n'
        "2.0, NA ,-,FALSE,,\\N,null,?\n",
        "a.csv",
    )
    types = {"id": int, "share": float, "price": Decimal, "paid": bool, "day": date, "at": datetime}
    source = amr.csv(path, types={**types, "tags": lambda text: text.split()}, missing=["?"])
    first, second = await records_of(source, executor=executor, split_size=30)
    at = datetime(2024, 2, 29, 10, tzinfo=UTC)
    assert same(first.values(), [1, 0.5, Decimal("1234.50"), True, at.date(), at, ["a", "b"], "NA"])
    assert same(second.values(), [2, None, None, False, None, None, None, None])


@pytest.mark.parametrize(
    ("cell", "options", "value"),
    [
        ("1,234,567", {}, "1234567"),
        ("12,34,567.80", {}, "1234567.80"),
        ("12,500", {"thousands": ","}, "12500"),
        ("12,500", {"decimal": ","}, "12.500"),
        ("-1.234,5", {"decimal": ","}, "-1234.5"),
        ("1.234", {"decimal": ",", "thousands": "."}, "1234"),
        ("1\xa0234,5", {"decimal": ",", "thousands": " "}, "1234.5"),
        ("1'234.5", {"thousands": "'"}, "1234.5"),
    ],
)
async def test_marks_in_numbers(file, cell, options, value):
    source = amr.csv(file(f"a;n\nx;{cell}\n", "a.csv"), types={"n": Decimal}, **options)
    assert same(await records_of(source), [{"a": "x", "n": Decimal(value)}])


async def test_folds_read_the_marks_in_a_column_that_has_no_type(file):
    source = amr.csv(file("k;n\n" + "a;1.200\n" * 150 + "a;0,5\n"), decimal=",", thousands=".")
    assert await by_both_routes(source, "k", "n") == {"a": 180_000.5}


@pytest.mark.parametrize(
    ("kind", "cell", "advice"),
    [
        (int, "1.5", "no int"),
        (int, "1_000", "missing="),
        (float, "12,500", "thousands= or decimal="),
        (Decimal, "$9.50", "types="),
        (bool, "maybe", "no bool"),
        (date, "01/02/2024", "give types= a function"),
        (lambda text: 1 // int(text), "0", "ZeroDivisionError"),
    ],
)
async def test_a_cell_that_does_not_fit(file, kind, cell, advice):
    source = amr.csv(path := file(f"a;n\nx;\ny;{cell}\nshort\nz;\n", "a.csv"), types={"n": kind})
    with pytest.raises(amr.InputError, match=f"line 3: the field 'n' holds .*{advice}") as caught:
        await records_of(source, split_size=1000)
    assert caught.value.path == str(path)
    result = await amr.run(source, amr.by("a"), amr.Count(), max_errors=2)
    assert result == {"x": 1, "z": 1}


async def test_saved_work_depends_on_the_functions_in_types(file, tmp_path):
    path, saved = file("n\n1\n2\n", "a.csv"), amr.Checkpoint(tmp_path / "saved")
    for kind, total in (lambda text: int(text) * 2, 6), (lambda text: int(text) * 3, 9):
        source = amr.csv(path, types={"n": kind})
        assert await amr.run(source, amr.by(), amr.Sum("n"), checkpoint=saved) == {(): total}


async def test_types_in_json(file):
    path = file('{"id": "7", "user": {"born": "2000-01-02"}, "p": 1.5, "s": "?"}\n[1]\n{"id": 8}\n')
    source = amr.jsonl(path, types={"id": int, "user.born": date, "p": Decimal}, missing=["?"])
    first = {"id": 7, "user": {"born": date(2000, 1, 2)}, "p": Decimal("1.5"), "s": None}
    assert same(await records_of(source), [first, [1], {"id": 8}])


@pytest.mark.parametrize("split_size", SPLITS)
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_a_total_is_refused_until_footer_settles_it(file, split_size, name, end):
    data = ("k,n\nTotal,1\n" + "a,1\n" * 20 + "\nGrand total:,21\n,\n").replace("\n", end).encode()
    path = file(gzip.compress(data) if name.endswith("gz") else data, name)

    async def sums(**options):
        source = amr.csv(path, **options)
        return await amr.run(source, amr.by("k"), amr.Sum("n"), split_size=split_size)

    with pytest.raises(amr.InputError, match=r"line 24: .*'Grand total:'.*footer=1.*footer=0"):
        await sums()
    assert await sums(footer=0) == {"Total": 1, "a": 20, "Grand total:": 21}
    assert await sums(footer=1) == {"Total": 1, "a": 20}
    assert await sums(footer=13) == {"Total": 1, "a": 8}
    assert await sums(footer=99) == {}


async def test_decimals_in_json_keep_their_digits(file):
    path = file('{"a": {"p": 0.10}}\n\ufeff{"a": {"p": 12345678901234567.89}}\n')
    result = await amr.run(amr.jsonl(path, types={"a.p": Decimal}), amr.by(), amr.Sum("a.p"))
    assert result == {(): Decimal("12345678901234567.99")}


async def by_both_routes(source, key, field, **options):
    """Sums by key. `Collect` of whole records keeps a job off the column path."""
    sums = await amr.run(source, amr.by(key), amr.Sum(field), **options)
    both = amr.Agg(sum=amr.Sum(field), all=amr.Collect())
    again = await amr.run(source, amr.by(key), both, **options)
    assert same(sums.items(), [(key, row["sum"]) for key, row in again.items()])
    return sums


@pytest.mark.parametrize("split_size", SPLITS)
async def test_names_match_whatever_their_case_and_outer_spaces(file, split_size):
    rows = 2 * rows_for(split_size)
    paths = [
        file("shop,amount\n" + "a,1\n" * rows, "1.csv"),
        file('" Amount",SHOP\n5,a\n', "2.csv"),
    ]
    for types in {}, {"amount": int}:
        source = amr.csv(paths, types=types)
        sums = await by_both_routes(source, "shop", "amount", split_size=split_size)
        assert sums == {"a": rows + 5}


async def test_a_file_that_lacks_a_named_column_is_refused(file):
    paths = [file("shop,amount\na,1\n", "1.csv"), file("shop,amounts\na,5\n", "2.csv")]
    for source in amr.csv(paths), amr.csv(paths, located=True):
        prefix = "record." * source.reading.located
        with pytest.raises(amr.InputError, match=r"2\.csv: .*is it 'amounts'.*ragged=True"):
            await amr.run(source, amr.by(prefix + "shop"), amr.Sum(prefix + "amount"))
    with pytest.raises(amr.InputError, match="no column 'amount'"):
        await records_of(amr.csv(paths, types={"amount": int}))
    assert await by_both_routes(amr.csv(paths, ragged=True), "shop", "amount") == {"a": 1}
    no_rows = [paths[0], file("other\n", "3.csv")]
    assert await by_both_routes(amr.csv(no_rows), "shop", "amount") == {"a": 1}
    with pytest.raises(amr.InputError, match="could be 'N' or ' n'"):
        await by_both_routes(amr.csv(file('k,N," n"\na,1,2\n'), ragged=True), "k", "n")


@pytest.mark.parametrize("split_size", SPLITS)
@pytest.mark.parametrize("again", ["k,,,n,n", '\ufeff"k","","","n","n"', "K,,, N,n\r"])
async def test_a_row_that_repeats_the_header_is_no_record(file, split_size, again):
    many = rows_for(split_size)
    rows = "a,,,1,\n" * many + "k,,,2,n\n"
    data = f"k,,,n,n\n{rows}{again}\n{rows}{again}"
    sums = await by_both_routes(amr.csv(file(data)), "k", "n", split_size=split_size)
    assert sums == {"a": 2 * many, "k": 4}
    assert len(await records_of(amr.csv(io.BytesIO(data.encode())))) == 2 * many + 2


async def test_a_header_in_another_order_is_refused(file):
    path = file("from,to\n" + "a,b\n" * 200 + "to,from\nb,a\n")
    with pytest.raises(amr.InputError, match=r"line 202: .*another order.*names="):
        await amr.run(amr.csv(path), amr.by("from"), amr.Count(), max_errors=None)
    source = amr.csv(path, names=["from", "to"], skip=1)
    assert await amr.run(source, amr.by("from"), amr.Count()) == {"a": 200, "to": 1, "b": 1}


async def test_a_header_has_a_limit(file):
    with pytest.raises(amr.InputError, match="line 1: the header is over the limit of 1,000,000"):
        await records_of(amr.csv(file("a," * 1_000_001 + "\n1\n")))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
async def test_folders_are_columns(file, tmp_path, kind):
    def add(folder):
        text = "n\n" + "1\n" * 150 if kind == "csv" else '{"n": 1}\n' * 150
        path = file(text, f"t/{folder}/0")
        if kind == "parquet":
            pq.write_table(pa.table({"N": [1] * 150}), path)

    add("Town=Le%20Mans/month=01")
    add("Town=__HIVE_DEFAULT_PARTITION__/month=12/n=9")
    read = partial(getattr(amr, kind), tmp_path / "t")
    months = ["01", "12"] if kind == "csv" else [1, 12]
    assert await by_both_routes(read(), "town", "n") == {"Le Mans": 150, None: 150}
    assert await by_both_routes(read(), "month", "n") == dict.fromkeys(months, 150)
    assert await by_both_routes(read(types={"month": int}), "month", "month") == {1: 150, 12: 1800}
    if kind == "parquet":
        assert (await records_of(read(columns=["month"])))[0] == {"month": 1}
    add("month=other")
    if kind != "csv":
        with pytest.raises(amr.InputError, match=r"types=\{'month': str\}"):
            await records_of(read())
    counts = await amr.run(read(types={"month": str}), amr.by("month"), amr.Count())
    assert counts == {"01": 150, "12": 150, "other": 150}


async def test_followed_files(file):
    path = file("k,N\na,1\nk,N\nTotal,NA\n", "day=7/a.csv")
    source = amr.csv(path, types={"n": int, "day": int}, follow=True)
    async with amr.stream(source, lambda row: [(row["k"], (row["n"], row["day"]))]) as pairs:
        assert [await anext(pairs), await anext(pairs)] == [("a", (1, 7)), ("Total", (None, 7))]
    with pytest.raises(ValueError, match="no footer="):
        amr.csv(path, footer=1, follow=True)


@pytest.mark.parametrize("header", ['"size ""L""",é', '"two\nlines"\tb'])
async def test_any_header_is_known_again(file, header):
    row = header.replace("e", "E", 1).replace("w", "w w").replace("z", "zz")
    records = await records_of(amr.csv(file(f"{header}\n{row}\n" * 3), quoting=True))
    assert len(records) == 3


async def test_a_value_of_a_lone_column_may_equal_its_name(file):
    source = amr.csv(file("word\n" + "a\nword\n" * 200))
    assert await amr.run(source, amr.by("word"), amr.Count()) == {"a": 200, "word": 200}
    assert len(await records_of(source)) == 400


async def test_every_column_with_no_name_has_a_number(file):
    assert await records_of(amr.csv(file(",a\n0,x\n"))) == [{"column_1": "0", "a": "x"}]


@pytest.mark.parametrize("name", ["NA", "NaT"])
async def test_what_is_missing_to_pandas_is_none(local_executor, name):
    missing = getattr(pytest.importorskip("pandas"), name)
    run = partial(amr.run, amr.items([missing, None, 1]), executor=local_executor)
    counts = await run(lambda it: [(it, 1), ((it, "a"), 1)], amr.Sum())
    assert list(counts.items()) == [(None, 2), (1, 1), ((None, "a"), 2), ((1, "a"), 1)]
    folds = amr.Agg(all=amr.Distinct(), n=amr.CountDistinct())
    assert await run(lambda it: [(0, it)], folds) == {0: {"all": [None, 1], "n": 2}}
    with pytest.raises(amr.TaskError, match="NoneType"):
        await amr.run(amr.items([1, missing]), lambda it: [(0, it)], amr.Sum())


@pytest.mark.parametrize("split_size", SPLITS)
async def test_a_mappers_records_may_not_spell_a_field_otherwise(file, local_executor, split_size):
    source = amr.csv([file("amount\n1\n2\n", "a.csv"), file("Amount\n4\n", "b.csv")])
    run = partial(amr.run, source, executor=local_executor, split_size=split_size)
    with pytest.raises(amr.InputError, match=r"b\.csv, line 2: .*'amount', but there is 'Amount'"):
        await run(lambda row: [(0, row)], amr.Sum("amount"))
    renamed = await run(lambda row: [(0, {k.lower(): row[k] for k in row})], amr.Sum("amount"))
    assert renamed == {0: 7}
