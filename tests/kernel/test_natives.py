"""Decimals and times in the kernel, exact sums, and typed columns."""

import asyncio
import decimal
import os
import pickle
import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr._fields.fields import By
from amr._kernel import KERNEL_NAME, kernel
from amr._kernel.codec import Codec
from amr._kernel.pure import kernel as twin
from amr._kernel.values import PICKLE, read_value
from amr._operators.program import Step
from tests.folds.test_folds import plainly, through
from tests.operators.test_columns import outcome

SEED = int(os.environ.get("AMR_TEST_SEED", 0))
SEEDS = range(SEED, SEED + int(os.environ.get("AMR_TEST_EXAMPLES", 15)))
BERLIN = ZoneInfo("Europe/Berlin")

decimals = st.builds(
    "{}E{}".format, st.integers() | st.integers(-(10**40), 10**40), st.integers(-22, 2)
).map(Decimal) | st.sampled_from(
    [*map(Decimal, ["-0.0", "0E-300", "1E+99", "Inf", "0.5", "1e-254"])]
)
zones = st.sampled_from([UTC, BERLIN, timezone(-timedelta(hours=8, microseconds=1))])
times = st.one_of(
    st.dates(),
    st.datetimes().map(lambda time: time.replace(fold=0)),
    st.datetimes(timezones=zones),
    st.timedeltas(-timedelta(10**7), timedelta(10**7)),
)


@settings(max_examples=20 * settings.default.max_examples)
@given(decimals | times)
def test_both_kernels_give_the_same_bytes_and_no_pickle(value):
    data = kernel.encode_value(value, Codec())
    assert data == twin.encode_value(value, Codec()) and data[0] != PICKLE
    assert kernel.encode_key(value) == twin.encode_key(value)
    assert repr(kernel.copy_value([value], Codec())) == repr([value])
    assert repr(read_value(data, 0, Codec())[0]) == repr(value)


def test_what_has_no_native_layout_comes_back_whole():
    named = timezone(timedelta(hours=-5), "EST")
    odd = [timedelta.max, datetime(2024, 1, 1, fold=1), datetime(2024, 1, 1, tzinfo=named)]
    odd += [Decimal("-NaN7"), Decimal("sNaN"), Decimal("9" * 5000)]
    assert repr(kernel.copy_value(odd, Codec())) == repr(odd)


def some_values(rng):
    def digits():
        return rng.randrange(-(10 ** rng.choice(widths)), 10 ** rng.choice(widths))

    widths = rng.choice([[3], [3, 17], [18, 19, 37], [3, 45]])
    start = datetime(2024, 10, 27, tzinfo=UTC)
    kinds = [
        lambda: Decimal(f"{digits()}E{-rng.choice([0, 2, 2, 5, 33])}"),
        lambda: f"{digits()}{rng.choice(['', '.5', '.25', 'e-7', 'e3', 'e-300', 'e-60', 'e250'])}",
        lambda: rng.choice([digits(), "NA", None, " - ", "1,234.50"]),
        lambda: timedelta(microseconds=rng.randrange(-(2**62), 2**62)),
        lambda: date.fromordinal(rng.randrange(1, 800_000)),
        lambda: (start + timedelta(minutes=rng.randrange(0, 180, 30))).astimezone(BERLIN),
    ]
    chosen = rng.choice([*zip(kinds), kinds[1:3], [kinds[0], digits], [kinds[4], lambda: "NA"]])
    return [{"x": rng.choice(chosen)()} for _ in range(rng.choice([1, 3, 40]))]


@pytest.mark.parametrize("seed", SEEDS)
def test_native_steps_give_what_python_gives(seed):
    rng = random.Random(seed)
    for _ in range(20):
        values = some_values(rng)
        for kind in amr.Sum, amr.Mean, amr.Min, amr.Max, amr.Distinct, amr.Last:
            fold = kind("x")
            for budget in 1, 10**7:
                found, expected = through(kernel, fold, values, budget), plainly(fold, values)
                assert repr(found) == repr(expected), (fold, values)


@pytest.mark.parametrize("size", [30, 700, 10**6])
@pytest.mark.parametrize("mapper", [amr.by(), lambda row: [((), row)]], ids=["columns", "records"])
async def test_text_is_added_exactly_and_rounded_once(file, mapper, size):
    texts = ["1.10", "2.20", "1e16", "0.1", "-1e16", "0.30000000000000004"] * 20
    fold = amr.Agg(sum=amr.Sum("x"), mean=amr.Mean("x"))
    for some in texts, texts[:2]:
        source, total = amr.csv(file("\n".join(["x", *some]), "t.csv")), sum(map(Fraction, some))
        row = (await amr.run(source, mapper, fold, split_size=size))[()]
        assert repr(row) == repr({"sum": float(total), "mean": float(total / len(some))})
    assert row["sum"] == 3.3


async def test_decimals_keep_their_digits_in_any_context(executor):
    values = [Decimal("1" * 30 + ".01"), Decimal("0.02"), Decimal("1E+50")] * 2
    fold = amr.Agg(sum=amr.Sum(), mean=amr.Mean())
    with decimal.localcontext(prec=5):
        result = await amr.run(amr.items(values), lambda n: [(0, n)], fold, executor=executor)
    total = sum(map(Fraction, values))
    assert result[0]["sum"] == total and abs(Fraction(result[0]["mean"]) - total / 6) < 1e-9
    assert type(pickle.loads(pickle.dumps(result))[0]["sum"]) is Decimal


async def test_a_sum_of_endless_digits_is_refused():
    values = amr.items([Decimal("1e999999999"), Decimal(1)])
    with pytest.raises(amr.TaskError, match="over 100,000 digits"):
        await amr.run(values, lambda n: [(0, n)], amr.Sum())


def test_a_float_state_merges_with_an_exact_one():
    fold = amr.Sum("x")
    assert repr(fold.finish(fold.merge(1.5, fold.add(fold.start(), {"x": "2.25"})))) == "3.75"


async def test_markers_are_missing_among_numbers_and_text_in_a_key(file):
    cells = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", "-", " NA ", '"1,234.50"', "2"]
    source = amr.csv(file("land,x\n" + "".join(f"NA,{cell}\n" for cell in cells), "t.csv"))
    fold = amr.Agg(low=amr.Min("x"), sum=amr.Sum("x"), mean=amr.Mean("x"))
    expected = {"low": 2, "sum": 1236.5, "mean": 618.25}
    assert await amr.run(source, amr.by("land"), fold) == {"NA": expected}


async def test_a_mark_with_two_meanings_is_settled_by_an_option(file):
    path = file("x;y\n12,500;0\n", "t.csv")
    advice = 'thousands="," if it means 12500, or decimal="," if it means 12.500'
    with pytest.raises(amr.InputError, match=advice):
        await amr.run(amr.csv(path, delimiter=";"), amr.by(), amr.Sum("x"))
    for option, total in ("thousands", 12500), ("decimal", 12.5):
        source = amr.csv(path, delimiter=";", **{option: ","})
        assert await amr.run(source, amr.by(), amr.Sum("x")) == {(): total}


CELLS = {
    int: [
        "7",
        "-12",
        "1,234",
        "3.0",
        "1e3",
        "+7",
        "9" * 19,
        "1,23",
        "-1,234,567",
        "1.234",
        "0,123",
    ],
    float: ["1.5", "-0", "7", "nan", "1e400", "1,234.5", "1,5", ".", "1.234,5", "9" * 18, "1,"],
    Decimal: [
        "1.10",
        "-2",
        "0.00",
        "-0.0",
        "1e3",
        "1E-3",
        "9" * 30,
        "9" * 40,
        "1,234.50",
        "5.",
        "e",
    ],
    bool: ["true", "FALSE", "1", "tRue", "Yes", "n", "2", "true false"],
    date: ["2024-02-29", "0001-01-01", "9999-12-31", "2023-02-29", "20240101", "2024-01-01 00:00"],
    datetime: [
        *("2024-01-01T10:00:00" + end for end in ["", ".5", ".1234567", "Z", "+02:00", "-0530"]),
        *("2024-01-01 10:00" + end for end in ["", " UTC", "UTC", " +02", "+02", "+24:00"]),
        "2024-01-01",
        "0001-01-01T00:00+01:00",
    ],
    str: ["a", "?", " ?", "NA"],
}


MARKS = [{}, {"decimal": ",", "thousands": "."}, {"thousands": ","}, {"decimal": ","}]
MISSING = [[], ["?", "-12"], ["?"], []]
# Only numbers have marks to confuse.
TYPED = [(kind, n) for kind in CELLS for n in range(4 if kind in (int, float, Decimal) else 2)]


@pytest.mark.parametrize(("kind", "n"), TYPED)
def test_typed_columns_give_what_records_give(file, monkeypatch, kind, n):
    rng = random.Random(SEED + n)
    cells = [*CELLS[kind], "", "NA", "?", " 7 ", "-"] + CELLS[kind][:1] * 200
    rng.shuffle(cells)
    path = file("x;k\n" + "".join(f"{cell};{rng.choice('ab?')}\n" for cell in cells), "t.csv")
    source = amr.csv(path, delimiter=";", types={"x": kind}, missing=MISSING[n], **MARKS[n])
    jobs = [(amr.by("k"), amr.Collect("x")), (amr.by("x", "k"), amr.Count())]
    jobs += [(amr.by("k"), amr.Count()), (amr.by("x"), amr.Max("x"))]
    from_columns = [outcome(source, *job, {"max_errors": None}) for job in jobs]
    monkeypatch.setattr(Step, "fields", None)
    assert from_columns == [outcome(source, *job, {"max_errors": None}) for job in jobs]


@pytest.mark.skipif(KERNEL_NAME == "python", reason="the twin makes objects")
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_typed_rows_need_no_record_and_no_pickle(tmp_path, monkeypatch, name):
    pytest.importorskip("pyarrow")
    row = {"price": Decimal("1.25"), "day": date(2024, 5, 1), "n": 3, "x": 0.5, "paid": True}
    row["seen"] = datetime(2024, 5, 1, 12, tzinfo=UTC)
    path, types = tmp_path / name, {field: type(value) for field, value in row.items()}
    asyncio.run(amr.write(amr.items([row] * 500), lambda row: [(0, row)], to=path, key_columns=[]))
    read = getattr(amr, path.suffix[1:])
    source = read(path) if read is amr.parquet else read(path, types=types, missing=["?"])
    monkeypatch.delattr(By, "__call__")
    monkeypatch.setattr(By, "__call__", None, raising=False)
    monkeypatch.setattr(Codec, "dumps", None)
    fold = amr.Agg(sum=amr.Sum("price"), day=amr.Min("day"), seen=amr.Max("seen"))
    assert asyncio.run(amr.run(source, amr.by(*row), fold)) == {
        tuple(row.values()): {"sum": Decimal("625.00"), "day": row["day"], "seen": row["seen"]}
    }


def test_a_date_beyond_pythons_fails_its_row_alone(tmp_path):
    pyarrow, parquet = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
    days = pyarrow.array([0, 10**7, None, 1], "int32").cast("date32")
    parquet.write_table(pyarrow.table({"day": days}), tmp_path / "t")
    job = amr.Job(amr.parquet(tmp_path / "t"), amr.by(), amr.Max("day"), max_errors=1)
    result = asyncio.run(amr.run(job))
    assert (result[()], result.stats.errors[0].line) == (date(1970, 1, 2), 2)
