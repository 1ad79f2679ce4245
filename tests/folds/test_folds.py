"""The built-in folds: in the kernel, as plain reducers, and against DuckDB and numpy."""

import csv
import json
import math
import operator
import random
import struct
from collections import namedtuple
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr._base.errors import BadRecord
from amr._base.gauge import new_gauge
from amr._kernel.accumulators import accumulators_of, layout_of
from amr._kernel.codec import Codec
from amr._kernel.pure import kernel as twin
from amr._operators.folding import combiner_for, reducer_for
from amr._runs.runs import Spool
from benchmarks.everyday import MAKERS
from tests.support import same

NAN = math.nan
JOINED = amr.Fold(start=str, add=lambda text, value: f"{text}{value!r},", merge=operator.add)


def one_key(value):
    yield "k", value


async def one_key_async(value):
    yield "k", value


def through(kernel, fold, values, budget=10**7):
    """The result for one key, or the type of the error, by way of a table and a merge."""
    spool, codec = Spool("", 2**40), Codec()

    def failed(key, error):
        raise error

    try:
        table = kernel.Table(spool, codec, budget, 1, None, combiner_for(fold, failed), None)
        for some in [[value] for value in values] if budget == 1 else [values]:
            table.feed(one_key, some, new_gauge())
            table.drain()
        merge = kernel.Merge([run.pages for run in spool.runs], codec)
        return reducer_for(fold, False)(*next(kernel.StateMerge(merge, layout_of(fold))))
    except (BadRecord, TypeError, OverflowError) as error:
        return type(error)


def plainly(fold, values):
    try:
        return fold("k", values)
    except (BadRecord, TypeError, OverflowError) as error:
        return type(error)


@pytest.fixture(scope="module")
def compiled():
    return pytest.importorskip("amr._kernel.table.compiled")


def folds_of(field):
    kinds = amr.Count, amr.Sum, amr.Mean, amr.Min, amr.Max, amr.Stdev, amr.First, amr.Last
    return [
        *(kind(field) for kind in (*kinds, amr.Collect, amr.Distinct, amr.CountDistinct)),
        amr.CountDistinct(field, exact=False),
        amr.Quantile(0.3, field),
        amr.Quantile(0.3, field, exact=False),
        amr.TopK(3, key=field),
        amr.Max(key=field),
    ]


EDGES = [0, -0.0, 1, 1.0, True, 2**53 + 1, 2.0**53, 2**63 - 1, 2.0**63, -(2**63), 2**70, 5e-324]
numbers = st.sampled_from([*EDGES, NAN, math.inf]) | st.integers(-3, 3) | st.floats(-9, 9)
numbers = numbers.map(lambda number: NAN if number != number else number)
texts = st.sampled_from(["a", "b", "é", "\ud800", "2025-01-02", "tiny", "z" * 200, "", None])
spelt = numbers.map(lambda number: f"{number + 0}") | st.sampled_from(["", " ", None, " 7 ", "007"])
others = st.sampled_from([(1, "a"), b"b", [1], date(2025, 1, 2), Decimal(2), "1,5", False])
columns = st.one_of(
    st.lists(cells, min_size=1, max_size=12)
    for cells in (numbers, st.integers(0, 2), texts, spelt, numbers | texts | spelt | others)
)


@settings(max_examples=4 * settings.default.max_examples)
@given(columns, st.sampled_from([None, "x"]))
def test_both_kernels_fold_as_a_loop_does(compiled, values, field):
    values = values if field is None else [{"x": value} for value in values]
    folds = [*folds_of(field), JOINED]
    sound = {f"f{n}": f for n, f in enumerate(folds) if not isinstance(plainly(f, values), type)}
    for fold in *folds, amr.Agg(**sound), amr.Agg(a=amr.Agg(**sound), n=amr.Count()):
        expected = plainly(fold, values)
        for kernel in compiled, twin:
            result = through(kernel, fold, values)
            if isinstance(expected, type):  # the kernel reads ahead, so it may meet another fault
                assert isinstance(result, type), fold
            else:
                assert repr(result) == repr(expected), fold


@given(columns, st.sampled_from([None, "x"]))
def test_a_state_for_each_value_merges_to_the_same(compiled, values, field):
    values = 2 * (values if field is None else [{"x": value} for value in values])
    folds = [fold for fold in folds_of(field) if not isinstance(plainly(fold, values), type)]
    native = [fold for fold in folds if all(cell.native for cell in accumulators_of(fold.add))]
    for fold in *folds, amr.Agg(**{f"f{n}": fold for n, fold in enumerate(native)}):
        assert repr(through(compiled, fold, values, budget=1)) == repr(fold("k", values)), fold


def test_text_is_read_as_python_reads_it(compiled):
    rng = random.Random(1)
    texts = ["1e23", "8.5e22", "1e-400", "1e400", "-0", "-0.0", ".5", "5.", "+.000", "1E+05"]
    texts += ["9007199254740993.0", "9223372036854775808", "0." + "0" * 40 + "1", "2.47e-324"]
    for _ in range(3000):
        number = struct.unpack("d", rng.randbytes(8))[0]
        digits = str(rng.getrandbits(rng.randrange(1, 70))).zfill(rng.randrange(8))
        at = rng.randrange(len(digits) + 1)
        texts += [repr(number), f"-{digits}", f"{digits[:at]}.{digits[at:]}"]
        texts += [f"{digits}e{rng.randint(-30, 30)}"]
    fold = amr.Sum("x")
    table = compiled.Table(
        spool := Spool("", 2**40), Codec(), 10**8, 1, None, combiner_for(fold, 0), None
    )
    table.feed(lambda at: [(at, {"x": texts[at]})], list(range(len(texts))), new_gauge())
    table.drain()
    runs = compiled.Merge([spool.runs[0].pages], Codec())
    read = [fold.finish(next(states)) for _, states in runs]
    assert same(read, [int(t) if t.lstrip("-").isdigit() else float(t) + 0 for t in texts])
    for text in (
        "+",
        ".",
        "e5",
        "1e",
        "1e+",
        "1_000",
        "1 2",
        "1.2.3",
        "0x10",
        "٣",
        "--1",
        "9" * 5000,
    ):
        assert through(compiled, fold, [{"x": text}]) is BadRecord, text


@pytest.mark.parametrize("size", [999, 1000, 1001, 1025, 6000])
def test_sketches_do_not_depend_on_kernel_or_split(compiled, size):
    numpy, rng = pytest.importorskip("numpy"), random.Random(size)
    values = [rng.lognormvariate(0, 3) * rng.choice([1, 1, 1, -1]) for _ in range(size - 1)] + [0]
    points = {f"q{q}": q for q in (0, 0.1, 0.5, 0.95, 1)}
    quantiles = {name: amr.Quantile(q, exact=False) for name, q in points.items()}
    fold = amr.Agg(**quantiles, n=amr.CountDistinct(exact=False))
    result = fold("k", values)
    assert through(compiled, fold, values) == through(compiled, fold, values, 30_000) == result
    assert through(compiled, fold, values[::-1], 150_000) == result
    assert result.pop("n") == pytest.approx(size, rel=0.02 if size > 1024 else 0)
    exact = numpy.quantile(values, list(points.values()))
    assert list(result.values()) == pytest.approx(exact, rel=0.01 if size > 1000 else 0, abs=0)


@pytest.mark.parametrize("size", [20_000, 170_000, 600_000])
def test_an_estimate_is_within_two_percent(compiled, size):
    for values in list(range(size)), list(map(str, range(size))):
        estimate = through(compiled, amr.CountDistinct(exact=False), values)
        assert estimate == pytest.approx(size, rel=0.015)


@pytest.mark.parametrize("wrap", [float, Decimal, lambda text: (float(text), "name")])
def test_nan_is_passed_over_wherever_it_stands(compiled, wrap):
    for at in range(4):
        values = [wrap(text) for text in (*"271"[:at], "nan", *"271"[at:])]
        fold = amr.Agg(low=amr.Min(), high=amr.Max(), top=amr.TopK(4))
        expected = {"low": wrap("1"), "high": wrap("7"), "top": [wrap(n) for n in "721"]}
        assert fold("k", values) == expected
        assert through(compiled, fold, values) == through(compiled, fold, values, 1) == expected
    assert (
        repr(through(compiled, fold, [NAN, NAN])) == "{'low': nan, 'high': nan, 'top': [nan, nan]}"
    )


async def test_numpy_values_add_up_as_numbers():
    numpy = pytest.importorskip("numpy")
    fold = amr.Agg(total=amr.Sum(), mean=amr.Mean())
    for kind, each in ("bool", 1), ("uint8", 200):
        result = await amr.run(
            amr.items(numpy.array([200, 0, 200, 200]).astype(kind)), one_key, fold
        )
        assert result["k"] == {"total": 3 * each, "mean": 0.75 * each}


def test_what_a_field_is():
    point = namedtuple("Point", "x y")(1, SimpleNamespace(z={"w": 2}))
    assert amr.by("x", "y.z.w", 0, 5, "count", "y.q")(point) == [
        ((1, 2, 1, None, None, None), point)
    ]
    assert amr.by("a.b")({"a.b": 1, "a": {"b": 2}})[0][0] == 1
    assert amr.by()("line") == [((), "line")]
    rows = [{"id": "007", "n": "10"}, {"id": "", "n": "9"}, {"id": "12", "n": ""}, {}]
    fold = amr.Agg(
        most=amr.Max(key="n"),
        least=amr.Min(key="n"),
        whose=amr.Max("id", key="n"),
        longest=amr.Max("id", key=len),
        ids=amr.Collect("id"),
        top=amr.TopK(3, key="n"),
        n=amr.Count("n"),
    )
    assert list(fold("k", rows).values()) == [*rows[:2], "007", "007", ["007", "12"], rows[:2], 2]
    assert [fold("k", [{}]) for fold in folds_of("x")] == [0, *[None] * 9, 0, 0, *[None] * 4]


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: amr.by(["a", "b"]), "each argument of amr.by must be a name"),
        (lambda: amr.Sum(len), "the field of amr.Sum must be a name"),
        (lambda: amr.Max(key=1.5), "key="),
        (lambda: amr.Quantile(95, "ms"), "from 0 to 1"),
        (lambda: amr.Quantile("ms", 0.5), r"amr.Quantile\(0.95, field\)"),
        (lambda: amr.Agg(), "by name"),
        (lambda: amr.Agg(n=amr.Count), r"n=amr.Count\(\)"),
    ],
)
def test_a_slip_is_refused_at_once(make, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        make()


REPORT = {
    "n": (amr.Count(), "count(*)"),
    "timed": (amr.Count("ms"), "count(ms)"),
    "total": (amr.Sum("size"), "sum(size)"),
    "mean": (amr.Mean("ms"), "avg(ms)"),
    "spread": (amr.Stdev("ms"), "stddev_samp(ms)"),
    "least": (amr.Min("ms"), "min(ms)"),
    "latest": (amr.Max("day"), "max(day)::text"),
    "p95": (amr.Quantile(0.95, "ms"), "quantile_cont(ms, 0.95)"),
    "users": (amr.CountDistinct("who"), "count(distinct who)"),
    "about": (amr.CountDistinct("who", exact=False), "count(distinct who)"),
    "first": (amr.First("who"), "arg_min(who, n)"),
    "last": (amr.Last("who"), "arg_max(who, n)"),
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A table with gaps as CSV and JSON lines, and DuckDB's report on it."""
    duckdb, rng = pytest.importorskip("duckdb"), random.Random(2)
    rows = [
        {
            "n": n,
            "path": rng.choice(["/", "/é", "/a, b", "/" + "long" * 9]),
            "verb": rng.choice(["GET", "PUT"]),
            "ms": rng.choice([None, rng.randrange(50), round(rng.expovariate(0.1), 2)]),
            "size": rng.choice([None, rng.randrange(10**12)]),
            "day": rng.choice([None, f"2025-0{rng.randint(1, 9)}-1{rng.randint(0, 9)}"]),
            "who": rng.choice([None, f"ü{rng.randrange(300)}"]),
        }
        for n in range(3000)
    ]
    rows.append({**dict.fromkeys(rows[0]), "n": 3000, "path": "/empty", "verb": "GET"})
    folder = tmp_path_factory.mktemp("table")
    (folder / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with open(folder / "t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    select = ", ".join(sql for _, sql in REPORT.values())
    with duckdb.connect() as database:
        query = f"select path, verb, {select} from read_csv(?) group by all"
        found = database.execute(query, [str(folder / "t.csv")]).fetchall()
    return folder, {row[:2]: dict(zip(REPORT, map(nearly, row[2:]), strict=True)) for row in found}


def nearly(value):
    return pytest.approx(value, rel=1e-11) if isinstance(value, float) else value


def report():
    return amr.Agg(**{name: fold for name, (fold, _) in REPORT.items()})


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
async def test_a_report_agrees_with_duckdb(table, executor, kind):
    source = getattr(amr, kind)(table[0] / f"t.{kind}")
    job = amr.Job(source, amr.by("path", "verb"), report(), split_size=40_000)
    assert dict(await amr.run(job, executor=executor)) == table[1]


@pytest.mark.parametrize(
    ("name", "keys", "number", "other"),
    [
        ("stations.csv", ["station"], "degrees", "station"),
        ("orders.csv", ["country", "note"], "price", "product"),
        ("requests.jsonl", ["status", "user.plan"], "ms", "user.id"),
    ],
)
async def test_every_fold_agrees_with_duckdb_on_everyday_files(tmp_path, name, keys, number, other):
    duckdb, path = pytest.importorskip("duckdb"), tmp_path / name
    with open(path, "w", encoding="utf-8", newline="") as file:
        MAKERS[name](file, random.Random(name), 0.0005 if "stations" in name else 0.004)
    folds = {
        "count(*)": amr.Count(),
        "sum({x})": amr.Sum(number),
        "avg({x})": amr.Mean(number),
        "stddev_samp({x})": amr.Stdev(number),
        "min({x})": amr.Min(number),
        "max({y})": amr.Max(other),
        "count(distinct {y})": amr.CountDistinct(other),
        "first({y} order by rowid)": amr.First(other),
        "last({y} order by rowid)": amr.Last(other),
        "list({y} order by rowid)": amr.Collect(other),
        "list(distinct {y})": amr.Distinct(other),
        "count(distinct {y}) as about": amr.CountDistinct(other, exact=False),
        "quantile_cont({x}, 0.95) as about": amr.Quantile(0.95, number),
    }
    of_records = {
        "first({y} order by {x} desc, rowid)": amr.Max(other, key=number),
        "max({x}, 3)": amr.TopK(3, key=number),
    }
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        reader = database.read_csv if name.endswith(".csv") else database.read_json
        reader(str(path)).create("t")
        select = ", ".join([*keys, *folds, *of_records]).format(x=number, y=other)
        rows = database.execute(f"select {select} from t group by all").fetchall()
    source, by = getattr(amr, path.suffix[1:])(path), amr.by(*keys)
    results = [await amr.run(source, by, amr.Agg(**some)) for some in (folds, of_records)]
    assert len(results[0]) == len(rows)
    for row in rows:
        key = row[0] if len(keys) == 1 else (row[0], row[1] or "")
        ours = results[0][key] | results[1][key]
        for (sql, value), theirs in zip(ours.items(), row[len(keys) :], strict=True):
            if sql.endswith("about"):
                assert value == pytest.approx(theirs, rel=0.02 if "count" in sql else 0.01), sql
            elif sql.startswith("list(distinct"):
                assert sorted(value) == sorted(theirs)
            elif sql == "max({x}, 3)":
                assert [float(record[number]) for record in value] == theirs
            else:
                assert value == nearly(theirs), sql


@pytest.mark.parametrize("route", ["async", "sorted", "guarded", "live"])
async def test_a_report_is_the_same_by_every_route(table, route):
    async def waiting(row):
        return amr.by("path", "verb")(row)

    mapper = waiting if route == "async" else amr.by("path", "verb")
    options = {"sorted": {"sort_values": lambda row: int(row["n"])}, "guarded": {"retries": 1}}
    job = amr.Job(amr.csv(table[0] / "t.csv"), mapper, report(), **options.get(route, {}))
    if route == "live":
        async with amr.live(job) as view:
            assert dict(await view.result()) == table[1]
    else:
        assert dict(await amr.run(job)) == table[1]


async def test_a_report_resumes_from_a_checkpoint(table, tmp_path):
    job = amr.Job(amr.csv(table[0] / "t.csv"), amr.by("path", "verb"), report(), split_size=40_000)
    saved = amr.Checkpoint(tmp_path)
    first, again = [await amr.run(job, checkpoint=saved) for _ in range(2)]
    assert dict(first) == dict(again) == table[1]
    assert first.stats.reused == 0 < again.stats.reused
    for field in "ms", "size":
        fold = amr.Agg(most=amr.Max(field))
        assert (await amr.run(job.source, job.mapper, fold, checkpoint=saved)).stats.reused == 0


async def test_a_fold_that_fails_in_an_agg_fails_its_key(local_executor):
    rows = [
        {"k": "a", "x": "1"},
        {"k": "b", "x": "1"},
        {"k": "b", "x": "oops"},
        {"k": "b", "x": "2"},
    ]
    job = amr.Job(amr.items(rows), amr.by("k"), amr.Agg(n=amr.Count(), most=amr.Max("x")))
    result = await amr.run(job, executor=local_executor, max_errors=1)
    assert result == {"a": {"n": 1, "most": 1}}
    (error,) = result.stats.errors
    assert error.key == "b" and "'x' holds both 1 and 'oops'" in str(error)


@pytest.mark.parametrize("options", [{}, {"retries": 2}, {"sort_values": len}], ids=str)
async def test_text_that_is_no_number_fails_its_record(local_executor, file, options):
    path = file('k,x,y\na,1,1\na,2,oops\nb,3,"1,5"\na,4,2\n', "t.csv")
    fold = amr.Agg(n=amr.Count(), x=amr.Sum("x"), y=amr.Sum("y"))
    job = amr.Job(amr.csv(path), amr.by("k"), fold, executor=local_executor, **options)
    with pytest.raises(amr.InputError, match="line 3: the field 'y' holds 'oops', which is not a"):
        await amr.run(job, workers=1)
    result = await amr.run(job, max_errors=2)
    assert (result, result.stats.retried) == ({"a": {"n": 2, "x": 5, "y": 3}}, 0)
    assert [(error.path, error.line) for error in result.stats.errors] == [(path, 3), (path, 4)]
    assert 'decimal=","' in str(result.stats.errors[1])


@pytest.mark.parametrize("route", ["plain", "async", "sorted", "no reducer", "checkpoint"])
async def test_a_field_that_no_record_has_is_refused(file, tmp_path, route):
    lines = ['{"k": 1, "user": {"id": 2}}\n'] * 300 + ['{"k": 1, "rare": 5}\n']
    source = amr.jsonl(file("".join(lines)))
    options = {
        "sorted": {"sort_values": len},
        "checkpoint": {"checkpoint": amr.Checkpoint(tmp_path / "saved")},
    }.get(route, {})

    async def run(field):
        mapper = one_key_async if route == "async" else amr.by("k")
        if route == "no reducer":
            return [key async for key, _ in amr.stream(source, amr.by(field))][-1]
        result = await amr.run(source, mapper, amr.Max(field), split_size=2000, **options)
        return next(iter(result.values()))

    for _ in range(2):
        assert await run("rare") == 5
        with pytest.raises(amr.InputError, match=r"'user.di' .is it 'user.id'.*: 'k', .*'user'"):
            await run("user.di")


async def test_no_records_have_no_missing_fields(file):
    assert await amr.run(amr.csv(file("a,b\n")), amr.by("a"), amr.Sum("b")) == {}
    with pytest.raises(amr.InputError, match="none in a record of type str"):
        await amr.run(file("a,b\n"), amr.by("a"), amr.Count())
