"""What Min, Max and TopK make of text, and of the values of pandas and numpy."""

import random
from datetime import UTC, datetime, timedelta, timezone
from itertools import permutations
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import amr
from amr._base.errors import BadRecord
from amr._kernel.pure import kernel as twin
from tests.folds.test_folds import one_key, plainly, through

ENDS = amr.Agg(least=amr.Min("x"), most=amr.Max("x"))
RANKED = amr.Agg(best=amr.Max("n", key="x"), top=amr.TopK(2, key="x"))
AMOUNTS = ["$9.50", "-$1,200", "9%", "9.5 %", "€3", "3,50 €", "£7", "US$ 5", "(12.00)", "9.50 EUR"]
DATES = ["5/1/2024", "05.01.2024", "2024/01/05", "2024-1-5", "5-Jan-24", "Jan 5, 2024", "05JAN2024"]
DATES += ["March 2024", "10/Oct/2000:13:55:36 -0700", "Mon, 5 Feb 2024 10:00:00 GMT", "9:05 PM"]
DATES += ["2024-02-30", "2024-01-05 9:05", "Jan-24", "1/5/24 10:00"]
TEXTS = ["A100", "10.0.0.1", "1.2.3", "12 Main St", "May", "100% cotton", "2024-01", "09:05", "a$b"]
TEXTS += ["Market 12", "2024-01-05.log", "3f2504e0-4f89-11d3-9a0c-0305e82c3301"]


@pytest.fixture(scope="module")
def compiled():
    return pytest.importorskip("amr._kernel.table.compiled")


def rows(*cells):
    return [{"n": n, "x": cell} for n, cell in enumerate(cells)]


def everywhere(compiled, fold, records):
    """The one result that a loop and both kernels give, with one state or one for each value."""
    results = [through(kernel, fold, records, n) for kernel in (compiled, twin) for n in (1, 10**7)]
    assert results == [plainly(fold, records)] * 4
    return results[0]


@pytest.mark.parametrize("text", AMOUNTS + DATES)
def test_amounts_and_dates_are_not_compared_as_text(compiled, text):
    for fold in amr.Min("x"), amr.Max(key="x"), amr.TopK(1, key="x"):
        assert everywhere(compiled, fold, rows(text)) is BadRecord
    assert amr.Max(key=lambda row: row["x"])("k", rows(text))["x"] == text


def test_other_text_is(compiled):
    assert everywhere(compiled, ENDS, rows(*TEXTS)) == {"least": min(TEXTS), "most": max(TEXTS)}


async def test_a_refusal_has_its_place_and_names_types(file):
    path = file("item,price\npen,3\nchair,$120.00\n", "t.csv")
    with pytest.raises(amr.InputError, match=r"t\.csv, line 3: .*'\$120.00'.*types=\{'price'"):
        await amr.run(amr.csv(path), amr.by(), amr.Max("price"))
    source = amr.csv(path, types={"price": lambda text: float(text.lstrip("$"))})
    assert await amr.run(source, amr.by(), amr.Max("item", key="price")) == {(): "chair"}


@pytest.mark.parametrize(
    ("cells", "least", "most"),
    [
        (["NA", "2024-01-05", "-", " 2023-12-31"], "2023-12-31", "2024-01-05"),
        (["null", "7", "#N/A", "10"], 7, 10),
        (["NA", "FR", "-", ""], "-", "NA"),
        (["NA", "\\N", None], None, None),
    ],
)
def test_markers_are_missing_except_among_text(compiled, cells, least, most):
    for order in permutations(cells):
        assert everywhere(compiled, ENDS, rows(*order)) == {"least": least, "most": most}
        ranked = everywhere(compiled, RANKED, rows(*order))
        if most is None:
            assert ranked == {"best": None, "top": None}
        else:
            assert order[ranked["best"]] == ranked["top"][0]["x"] == str(most)


@pytest.mark.parametrize("number", [7, 10**25])
def test_each_fold_that_reads_numbers_passes_over_markers(compiled, number):
    """Python merges the states beside a fold of one's own, and adds a number beyond 64 bits."""
    folds = {kind.__name__: kind("x") for kind in (amr.Sum, amr.Mean, amr.Min, amr.Max)}
    folds |= {f"{exact=}": amr.Quantile(0.5, "x", exact) for exact in (True, False)}
    fold = amr.Agg(
        own=amr.Fold(start=int, add=lambda n, _: n + 1, merge=int.__add__),
        of_two=amr.Agg(spread=amr.Stdev("x"), r=amr.Corr("x", "n")),
        **folds,
    )
    for cells, expected in (["NA", "-"], None), (["NA", str(number), "-"], pytest.approx(number)):
        assert everywhere(compiled, fold, rows(*cells)) == {
            "own": len(cells),
            "of_two": {"spread": None, "r": None},
            **dict.fromkeys(folds, expected),
        }


def test_times_with_offsets_compare_by_instant(compiled):
    rng = random.Random(1)
    for _ in range(150):
        start = datetime(rng.choice([1900, 2000, 2023, 2024]), rng.randint(1, 12), 1, tzinfo=UTC)
        times = [start + timedelta(seconds=rng.randint(-9, 9) * 3600.25) for _ in range(4)]
        zones = [timezone(timedelta(minutes=30 * rng.randint(-24, 24))) for _ in times]
        texts = [
            t.astimezone(z).isoformat(rng.choice("T ")) for t, z in zip(times, zones, strict=True)
        ]
        texts = [
            text.replace("+00:00", rng.choice(["Z", " UTC", "+00", "-0000"])) for text in texts
        ]
        least, most = (texts[times.index(end(times))] for end in (min, max))
        assert everywhere(compiled, ENDS, rows(*texts)) == {"least": least, "most": most}
    finer = "2024-01-05T00:00:00.000000001Z"
    assert everywhere(compiled, amr.Max("x"), rows("2024-01-05T01:00+01:00", finer)) == finer


PARTS = (
    "2024-01-05 2023-02-29 T10:00 :59 :60 .5 .1234567891 Z UTC +01 :00 30 - / . 5 Jan NA $ % ( )"
)


@given(
    st.lists(st.lists(st.sampled_from([*PARTS.split(), " "]), max_size=5), min_size=1, max_size=3)
)
def test_the_kernels_agree_on_odd_text(compiled, texts):
    records = rows(*map("".join, texts))
    expected, found = plainly(ENDS, records), through(compiled, ENDS, records)
    assert isinstance(found, type) if isinstance(expected, type) else repr(found) == repr(expected)


async def test_zoned_times_in_the_hour_that_repeats():
    times = [datetime(2024, 10, 27, *at, tzinfo=UTC) for at in [(0, 30), (0, 45), (1, 30)]]
    zoned = rows(*(time.astimezone(ZoneInfo("Europe/Paris")) for time in times))
    fold = amr.Agg(last=amr.Max("x"), n=amr.CountDistinct("x"), ranked=RANKED)
    result = (await amr.run(amr.items(zoned), amr.by(), fold))[()]
    assert (result["last"].astimezone(UTC), result["n"]) == (times[2], 3)
    assert [result["ranked"]["best"], *(row["n"] for row in result["ranked"]["top"])] == [2, 2, 1]


@pytest.mark.parametrize("fold", [amr.Max("x"), amr.Min(key="x"), amr.TopK(1, key="x")], ids=repr)
@pytest.mark.parametrize(
    ("executor", "usual"),
    [("threads", "7"), ("threads", "2024-01-05"), ("pool", "7"), ("dask", "2024-01-05")],
    indirect=["executor"],
)
async def test_a_value_that_cannot_be_compared_has_its_place(executor, file, fold, usual):
    first = file(f"k,x\nb,oops\na,{usual}\n", "1.csv")
    for second in f"k,x\nb,ok\na,oops\na,{usual}\n", "k,x\nb,ok\na,oops\n":
        source = amr.csv([first, file(second, "2.csv")])
        with pytest.raises(
            amr.TaskError, match=r"2\.csv, line 3, key 'a': the field 'x'"
        ) as caught:
            await amr.run(source, amr.by("k"), fold, executor=executor, split_size=30)
        assert (caught.value.line, caught.value.record) == (3, {"k": "a", "x": "oops"})


async def test_rows_of_pandas_and_numpy(local_executor):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"name": ["a", "b", "a"], "size": pandas.array([1, None, 3], "Int64")})
    frame["day"] = pandas.to_datetime(["2024-01-05", None, None])
    fold = amr.Agg(n=amr.Count("size"), sum=amr.Sum("size"), days=amr.Count("day"))
    expected = {"a": {"n": 2, "sum": 4, "days": 1}, "b": {"n": 0, "sum": None, "days": 0}}
    series = [row for _, row in frame.iterrows()]
    for records in series, list(map(dict, series)):
        job = amr.Job(amr.items(records), amr.by("name"), fold, executor=local_executor)
        assert await amr.run(job) == expected
    assert await amr.run(amr.items(series), amr.by("size"), amr.Count()) == {None: 1, 1: 1, 3: 1}
    structured = frame[["name"]].assign(size=[1, 2, 3]).to_records(index=False)
    assert await amr.run(amr.items(structured), amr.by(), amr.Sum("size")) == {(): 6}
    with pytest.raises(amr.InputError, match=r"no record has the field 'shape'.* 'day', 'name'"):
        await amr.run(amr.items(series), amr.by("shape"), amr.Count())


def test_a_frame_is_no_iterable_of_rows():
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    for frame in pandas.DataFrame({"k": [1]}), arrow.table({"k": [1]}):
        with pytest.raises(TypeError, match=r"use amr\.table\(frame\)"):
            amr.items(frame)
    amr.items(pandas.Series([1]))


async def test_narrow_floats_are_widened():
    values = pytest.importorskip("numpy").full(1000, 100, "float16")
    fold = amr.Agg(sum=amr.Sum(), mean=amr.Mean())
    assert (await amr.run(amr.items(values), one_key, fold))["k"] == {"sum": 100_000, "mean": 100}
