"""What cells mean: `types=`, `missing=`, `thousands=`, and the rows that are no records."""

import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import amr
from tests.support import records_of, same

SPLITS = [7, 40, 10**6]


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
