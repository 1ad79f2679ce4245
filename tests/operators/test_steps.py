"""`where`, `derive` and `head`, by records and by columns."""

import asyncio
import csv
import itertools
import json
import math
import random
import re
import time
import tracemalloc
import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import pytest

import amr
from amr._kernel import KERNEL_NAME

compiled = pytest.mark.skipif(KERNEL_NAME != "compiled", reason="the twin goes by records")

ROWS = [
    {
        "n": n,
        "status": ["paid", "open", "paid", "gone"][n % 4],
        "day": date(2025, 1, 1) + timedelta(n % 90),
        "price": None if n % 101 == 7 else Decimal(n % 997) / 4,
        "note": 'a "b"' if n % 250 == 0 else "é" * (n % 3),
    }
    for n in range(3000)
]
TYPES = {"n": int, "day": date, "price": Decimal}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    with open(folder / "in.csv", "w", newline="", encoding="utf-8") as out:
        csv.writer(out).writerows([map(str.title, ROWS[0]), *(row.values() for row in ROWS)])
    (folder / "in.jsonl").write_text("".join(json.dumps(row, default=str) + "\n" for row in ROWS))
    return folder


@pytest.fixture
def table(folder):
    return amr.csv(folder / "in.csv", types=TYPES)


@pytest.fixture(params=["csv", "jsonl", "parquet", "items"])
def source(request, folder, table):
    if request.param == "parquet":
        arrow, parquet = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
        parquet.write_table(arrow.Table.from_pylist(ROWS), folder / "in.parquet")
        return amr.parquet(folder / "in.parquet")
    jsonl = amr.jsonl(folder / "in.jsonl", types=TYPES)
    return {"csv": table, "jsonl": jsonl, "items": amr.items(ROWS)}[request.param]


async def records(source, **options):
    async with amr.stream(source, lambda record: [(0, record)], **options) as stream:
        return [record async for _, record in stream]


async def test_a_report_is_that_of_a_loop(source, executor):
    paid = source.where(lambda status, note: status == "paid" and note != "é").derive(
        month=lambda day: day.replace(day=1),
        amount=lambda price, n: price * (n % 5),
        large=lambda amount=0: amount > 300,
    )
    fold = amr.Agg(n=amr.Count(), sum=amr.Sum("amount"), large=amr.Sum("large"))
    result = await amr.run(paid, amr.by("month"), fold, executor=executor, split_size=30_000)
    expected = {}
    for row in ROWS:
        if row["status"] == "paid" and row["note"] != "é":
            amount = (row["price"] or 0) * (row["n"] % 5)
            totals = expected.setdefault(row["day"].replace(day=1), Counter())
            totals.update(n=1, sum=amount, large=int(amount > 300))
    assert result == expected
    assert result.stats.records == len(ROWS)


RESULTS = [
    *([1, 2], [1.5, -0.0], [True, False], [1, 1.0, True, "1", None], ["a", "", "é\0", None]),
    *([2**70, 3], [Decimal("1.10"), Decimal("1E+3"), Decimal("-0")], [(1, "a"), (2, None)]),
    *([date(2020, 1, 1), None], [datetime(2020, 1, 1, tzinfo=UTC)], [timedelta(1)], [None]),
    *([b"x"], ["\ud800"], [Decimal("2.50"), date(2020, 1, 1)]),
]


@pytest.mark.parametrize("results", RESULTS, ids=ascii)
async def test_both_routes_keep_the_type_of_a_result(table, results):
    made = table.where(lambda n: n % 3).derive(x=lambda n: results[n % len(results)])
    made = made.derive(shown=lambda x="none": ascii(x))
    fold = amr.Agg(n=amr.Count("x"), first=amr.First("x"), last=amr.Last("shown"))
    for fields in ["x"], ["shown", "status"]:
        by_columns = await amr.run(made, amr.by(*fields), fold)
        by_records = await amr.run(made.head(len(ROWS)), amr.by(*fields), fold)
        assert ascii(list(by_columns.items())) == ascii(list(by_records.items()))


async def test_equal_arguments_of_other_types_are_not_confused(file):
    values = [1, 1.0, True, "1", [1], 0.0, -0.0, {"a": 1}]
    for some in values, values[:2], values[:3]:
        path = file("".join(json.dumps({"x": x}) + "\n" for x in some * 50))
        shown = amr.jsonl(path).derive(shown=lambda x: repr(x))
        assert await amr.run(shown, amr.by("shown"), amr.Count()) == {repr(x): 50 for x in some}


@compiled
async def test_a_function_is_called_once_for_equal_arguments(table):
    calls = []
    kept = table.where(lambda status: calls.append(status) or status == "open")
    assert await amr.run(kept, amr.by(), amr.Count(), workers=1) == {(): 750}
    assert len(calls) < 50


async def test_what_counts_or_could_change_is_not_remembered(table):
    def counted(status):
        amr.increment(status)
        return True

    result = await amr.run(table.where(counted), amr.by(), amr.Count())
    assert result.stats.counters == {"paid": 1500, "open": 750, "gone": 750}
    grown = table.derive(seen=lambda status: [], size=lambda seen: seen.append(1) or len(seen))
    assert await amr.run(grown, amr.by("size"), amr.Count()) == {1: 3000}


def toss():
    return random.random() < 0.5


async def test_a_function_that_uses_chance_or_state_is_called_for_every_record(table):
    async def count(function):
        return (await amr.run(table.where(function), amr.by(), amr.Count(), workers=1))[()]

    seen, met, turn, draw = set(), {}, 0, random.Random(1).uniform

    def is_new(status):
        met[status] = met.get(status, 0) + 1
        return met[status] == 1

    def every_tenth(status):
        nonlocal turn
        return (turn := turn + 1) % 10 == 0

    assert await count(lambda status: not (status in seen or seen.add(status))) == 3
    assert (await count(is_new), await count(every_tenth)) == (3, 300)
    for half in toss, lambda: draw(0, 1) < 0.5, lambda: random.choice([0, 1]):
        assert 550 < await count(partial(lambda status, f: status == "paid" and f(), f=half)) < 950
    assert 550 < await count(lambda status: status == "paid" and toss()) < 950


class Counting:
    def __init__(self):
        self.numbers = itertools.count()

    def __call__(self, status):
        return next(self.numbers)


@dataclass
class Rules:
    limit: int

    def is_long(self, status):
        return len(status) > self.limit


def hidden_state():
    """Functions whose every call gives a new value, each by another means."""
    log, stack, ticks, tools = [], list(range(9999)), itertools.count(), {"id": uuid.uuid4}
    clock, made = time.perf_counter_ns, defaultdict(ticks.__next__)
    other_module = ModuleType("other")
    exec("import os\ndef token(): return os.urandom(9).hex()", vars(other_module))
    return {
        "a clock": lambda status: clock(),
        "now": lambda status: time.sleep(1e-6) or datetime.now(),
        "append": lambda status: log.append(status) or len(log),
        "pop": lambda status: stack.pop(),
        "a bound method": lambda status, take=stack.pop: take(),
        "an iterator": lambda status: ticks.__next__(),
        "an object": Counting(),
        "a table of functions": lambda status: str(tools["id"]()),
        "another module": lambda status: other_module.token(),
        "a factory": lambda status: made[object()],
    }


@pytest.mark.parametrize("means", hidden_state())
async def test_what_is_not_known_to_be_steady_is_called_for_every_record(table, means):
    function = hidden_state()[means]
    source = table.derive(x=partial(lambda status, f: f(status), f=function))
    assert len(await amr.run(source, amr.by("x"), amr.Count(), workers=1)) == len(ROWS)


async def test_one_step_may_change_what_another_reads(table):
    log = []
    source = table.where(lambda status: not log.append(status)).derive(x=lambda status: len(log))
    assert len(await amr.run(source, amr.by("x"), amr.Count(), workers=1)) == len(ROWS)


async def test_a_row_is_sampled_once(table):
    """A contender for a top place goes by its record, and must not be drawn for again."""
    sample = table.where(lambda: random.random() < 0.5)
    result = await amr.run(sample, amr.by("status"), amr.TopK(20, key="n"))
    assert [len(top) for top in result.values()] == [20] * 3


NAMES, NUMBER = {"paid": ("Paid", Decimal(1))}, re.compile(r"\d+")
STEADY = {
    "a table": lambda status: NAMES.get(status, "?")[0],
    "a pattern": lambda status: NUMBER.sub("", status),
    "modules": lambda status: math.floor(Decimal(len(json.dumps(status)))),
    "a local list": lambda status: "".join([it for it in status if it != "a"]),
    "dates": lambda status: date(2020, 1, 1) + timedelta(len(status)),
    "a method": Rules(2).is_long,
    "a cache": cache(lambda status: time.time()),
}


@compiled
@pytest.mark.parametrize("function", STEADY.values(), ids=STEADY)
async def test_what_is_steady_stays_on_the_column_path(table, function):
    calls = []
    source = table.derive(x=function, y=lambda status: calls.append(status))
    assert sum((await amr.run(source, amr.by("x"), amr.Count(), workers=1)).values()) == len(ROWS)
    assert len(calls) < 50


@compiled
async def test_memory_is_bounded_where_arguments_never_repeat(file):
    peaks = []
    for rows in 150_000, 400_000:
        path = file("id\n" + "".join(map("{}\n".format, range(rows))))
        source = amr.csv(path).derive(long=lambda id: id * 2).where(lambda long: long[0] == "0")
        tracemalloc.start()
        try:
            result = await amr.run(source, amr.by(), amr.Count(), workers=1, split_size="1GB")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert result == {(): 1}
    assert peaks[1] < 1.5 * peaks[0]


async def test_missing_arguments_are_as_in_sql():
    rows = amr.items([{"a": 1, "b c": 2}, {"a": None}, {}])
    assert await records(rows.where(lambda a: True)) == [{"a": 1, "b c": 2}]
    made = rows.derive(
        a=lambda a: a + 1,
        b=lambda a=7: a,
        c=lambda *, x=amr.field("b c", default=0): x,  # noqa: B008
        d=amr.field("b c"),
        e=partial(lambda a, k: a * k, k=10),
    )
    assert [[row[name] for name in "abcde"] for row in await records(made)] == [
        [2, 2, 2, 2, 20],
        *[[None, 7, 0, None, None]] * 2,
    ]


@dataclass
class Point:
    x: int


async def test_records_that_are_no_dicts(file):
    path = file("a\nbb\n")
    assert await records(amr.lines(path).where(lambda line: len(line) > 1)) == ["bb"]
    assert await records(amr.lines(path).head(1).derive(n=lambda line: len(line))) == [
        {"line": "a", "n": 1}
    ]
    assert await records(amr.lines(path, located=True).where(lambda line: line > 1)) == [
        (str(path), 2, "bb")
    ]
    assert await records(amr.items([Point(1)]).derive(y=lambda x: -x)) == [{"x": 1, "y": -1}]
    assert await records(amr.items([(1, 2), (3, 0)]).where(lambda value: value)) == [(1, 2)]
    assert await records(amr.files(path).where(lambda size: size > 99)) == []
    assert await records(amr.items(range(5)).where(lambda n: n).batched(9)) in (
        [[1, 2, 3, 4]],
        [[1, 2], [3, 4]],
    )


async def echo(row):
    yield row["Status"], row


@pytest.mark.parametrize("mapper", [amr.by("status"), echo])
async def test_a_failure_has_its_place_and_can_be_skipped(table, local_executor, mapper):
    bad = table.derive(share=lambda n: 1 / (n % 1000 - 500))
    run = partial(amr.run, bad, mapper, amr.Count("share"), executor=local_executor)
    with pytest.raises(amr.TaskError, match=r"line \d*502: the step derive\(share=.*n=\d*500"):
        await run()
    result = await run(max_errors=3)
    assert result["paid"] == 1497
    assert sorted(error.line for error in result.stats.errors) == [502, 1502, 2502]
    assert result.stats.records == len(ROWS)


async def test_retries_and_timeout_hold(pool):
    tried = Counter()

    def flaky(n):
        tried[n] += 1
        return 1 / (tried[n] - 1)

    numbers, retry = amr.items(range(3)), amr.Retry(1, backoff=0)
    assert await records(numbers.where(flaky), retries=retry) == [0, 1, 2]
    slow = numbers.where(lambda n: time.sleep(60 * (n == 1)) or True)
    assert await records(slow, timeout=0.3, max_errors=1, executor=pool) == [0, 2]


async def test_an_error_over_a_bare_source_names_no_key(tmp_path):
    with pytest.raises(amr.TaskError, match=r"^the format failed"):
        await amr.write(amr.items([{"a": object()}]), to=tmp_path / "out.jsonl")


async def test_slips_are_reported(source):
    with pytest.raises(amr.InputError, match=r"'staus' \(is it '[Ss]tatus'\?\)"):
        await amr.run(source.where(lambda staus: True), amr.by("n"), amr.Count())
    with pytest.raises(amr.InputError, match=r"lambda price: price > 0"):
        await amr.run(source.where(lambda sale: sale["n"]), amr.by("n"), amr.Count())
    assert await amr.run(source.where(lambda n: n < 0), amr.by("n"), amr.Count()) == {}


def test_what_cannot_be_a_step_is_refused(table):
    for function in "n > 1", lambda *row: 1, lambda **row: 1:
        with pytest.raises(TypeError, match="parameters name fields"):
            table.where(function)
    with pytest.raises(ValueError, match="after them"):
        table.batched(2).head(1)


async def test_nothing_is_called_after_a_head(source, executor):
    calls = []
    first = source.where(lambda n: calls.append(n) or n % 100 == 0).head(3)
    assert [row["n"] for row in await records(first.derive(x=lambda n: n), executor=executor)] == [
        *(0, 100, 200)
    ]
    assert calls == list(range(201))


async def test_a_head_ends_input_that_has_no_end(file, tmp_path):
    numbers = itertools.count()
    assert await records(amr.items(numbers).head(4)) == [0, 1, 2, 3]
    assert next(numbers) == 4
    assert await records(amr.items(numbers).head(0)) == []
    followed = amr.jsonl(file('{"a": 1}\n{"a": 1}\nbad\n'), follow=True).head(2)
    assert await amr.run(followed, amr.by("a"), amr.Count()) == {1: 2}
    with pytest.raises(ValueError, match="prune=True"):
        saved = amr.Checkpoint(tmp_path / "saved", prune=True)
        await amr.run(followed, amr.by("a"), amr.Count(), checkpoint=saved)


async def test_a_checkpoint_sees_the_steps(table, tmp_path):
    async def count(source):
        saved = amr.Checkpoint(tmp_path / "saved")
        result = await amr.run(source, amr.by(), amr.Count(), checkpoint=saved)
        return result[()], bool(result.stats.reused)

    def below(most):
        return table.where(lambda n: n < most)

    assert await count(table) == (3000, False)
    assert await count(below(10)) == (10, False)
    assert await count(below(10)) == (10, True)
    assert await count(below(20)) == (20, False)
    assert await count(table.where(lambda n, most=30: n < most)) == (30, False)
    assert await count(table.where(lambda n, most=40: n < most)) == (40, False)
    assert await count(table.head(5)) == (5, False)
    assert await count(table) == (3000, True)


class Listed:
    def __init__(self, path):
        self.path = path

    def __enter__(self):
        self.statuses = Path(self.path).read_text().split()

    def __exit__(self, *_):
        del self.statuses

    def __call__(self, status):
        return status in self.statuses


async def test_a_function_is_entered_and_what_it_reads_counts(
    table, local_executor, file, tmp_path
):
    options = {"executor": local_executor, "checkpoint": amr.Checkpoint(tmp_path / "saved")}
    for status in "open", "gone":
        listed = table.where(Listed(file(status)))
        for source in listed, listed.head(750):
            assert await amr.run(source, amr.by("status"), amr.Count(), **options) == {status: 750}


async def test_a_window_takes_a_derived_time(table):
    timed = table.where(lambda n: n % 2).derive(at=lambda n: n / 10)
    result = await amr.run(timed, amr.by("at"), amr.Count(), window=amr.Window(100))
    assert result == {0: 500, 100: 500, 200: 500}


@compiled
async def test_explain_says_why_a_job_left_the_column_path(table):
    async def explained(source):
        result = await amr.run(source, amr.by("status"), amr.Count())
        return await asyncio.to_thread(result.stats.explain)

    assert "column path" not in await explained(table.where(lambda n: n))
    assert "column path: head(9) runs" in await explained(table.head(9))
    assert "column path: derive(x=<lambda>) often" in await explained(table.derive(x=lambda n: []))
