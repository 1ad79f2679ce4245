"""`amr.Window`, against a sequential loop."""

import asyncio
import json
import math
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import chain
from statistics import quantiles
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import amr
from amr._fields.instants import instant_of
from amr._kernel import compiled_kernel
from tests.outputs.test_live import from_queue
from tests.support import itself, records_of, until


def sequential(records, size, step=None):
    """The values of each key. A record is a list of pairs, and a window has its panes in order."""
    groups, step = {}, step or size
    pane = math.gcd(round(size * 2), round(step * 2)) / 2
    for (time, key), value in sorted(chain(*records), key=lambda pair: pair[0][0] // pane):
        start = time // step * step
        while start + size > time:
            groups.setdefault((start, key), []).append(value)
            start -= step
    return sorted(groups.items())


def disordered(seed, count):
    rng, now = random.Random(seed), -40
    for n in range(count):
        now += rng.choice([0, 0, 0, 0.25, 0.5, 1, 30 * (n % 50 == 0)])
        yield [
            ((now - rng.choice([0, 0, 0, 3, 9, 25]), rng.choice("abc")), n)
            for _ in range(rng.choice([0, 1, 1, 1, 3]))
        ]


def decoded(record):
    if "fails" in record:  # after a pair that would close every window
        yield (10**9, "a"), 0
        raise ValueError
    yield from ((tuple(key), value) for key, value in record)


async def awaited(record):
    return list(decoded(record))


def batch_of(records):
    return [pair for record in records for pair in decoded(record)]


async def by_verb(verb, job):
    if verb == "stream":
        async with amr.stream(job) as stream:
            return [pair async for pair in stream], stream.stats
    if verb == "live":
        async with amr.live(job, buffer=1) as view:
            result = await view.result()
    else:
        result = await amr.run(*((job,) if verb == "run" else (job, itself, amr.Last())))
    return list(result.items()), result.stats


@pytest.mark.parametrize(
    ("verb", "source", "mapper", "options"),
    [
        ("run", "items", decoded, {"memory": "20KB"}),
        ("live", "file", decoded, {"max_errors": None}),
        ("stream", "iterator", awaited, {"max_errors": None}),
        ("chain", "file", decoded, {}),
    ],
)
@pytest.mark.parametrize(("size", "step"), [(2.5, None), (10, 4)])
async def test_windows_are_those_of_a_loop(
    executor, file, verb, source, mapper, options, size, step
):
    count = 200 if isinstance(executor, amr.DaskExecutor) else 600  # which spills in 20 KB
    records = list(disordered(verb, count))
    given = list(records)
    for at in range(7, count, 90) if "max_errors" in options else ():
        given.insert(at, ["fails"])
    path = file("".join(json.dumps(record) + "\n" for record in given))
    window = amr.Window(size, lateness=25 * (source == "iterator"), step=step)
    source = amr.jsonl(path) if source == "file" else amr.items(given)
    source = amr.items(iter(given)) if window.lateness else source
    job = amr.Job(source, mapper, amr.Collect(), window=window, executor=executor, **options)
    pairs, stats = await by_verb(verb, job)
    expected = sequential(records, size, step)
    assert (pairs, stats.late, stats.keys) == (expected, 0, len(expected))
    assert stats.failed == len(given) - count
    assert stats.spilled or "memory" not in options or isinstance(executor, amr.DaskExecutor)


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_the_size_of_batches_and_splits_does_not_matter(file, tmp_path, size):
    records, window = list(disordered(size, 300)), amr.Window(10, step=5)
    result = await amr.run(amr.items(records).batched(size), batch_of, amr.Collect(), window=window)
    assert list(result.items()) == sequential(records, 10, 5)

    source = amr.jsonl(file("".join(json.dumps(record) + "\n" for record in records)))
    options = {"split_size": 300 * size, "checkpoint": amr.Checkpoint(tmp_path / "saved")}
    for again in False, True:
        result = await amr.run(source, decoded, amr.Collect(), window=window, **options)
        assert list(result.items()) == sequential(records, 10, 5)
        assert bool(result.stats.reused) == again


async def test_p95_by_path_for_each_minute_is_one_call(file, tmp_path):
    rows = ["at,path,status,ms"] + [
        f"2024-05-01T14:{minute:02}:{n:02}+02:00,/{n % 2},200,{n + minute}"
        for minute in range(2)
        for n in range(41)
    ]
    report = amr.Agg(n=amr.Count(), p95=amr.Quantile(0.95, "ms"))
    source, window = amr.csv(file("\n".join(rows))), amr.Window(60)
    job = amr.Job(source, amr.by("at", "path", "status"), report, window=window)
    noon = datetime(2024, 5, 1, 12, tzinfo=UTC)
    result = await amr.run(job)
    assert len(result) == 4
    assert result.rows()[0] == {"at": noon, "path": "/0", "status": "200", "n": 21, "p95": 38}
    await amr.write(job, to=tmp_path / "out.csv")
    written = await asyncio.to_thread((tmp_path / "out.csv").read_text)
    assert written.splitlines()[3] == "2024-05-01T12:01:00+00:00,/0,200,21,39.0"
    totals = await amr.run(source, amr.by("at"), amr.Count(), window=window)
    assert totals == {noon: 41, noon + timedelta(minutes=1): 41}


@pytest.mark.parametrize(
    ("time", "size", "start"),
    [
        (119, 60, 60),
        (-0.5, 60, -60),
        (" 1.19e2", 60.0, 60),
        (0.3, 0.1, 0.3),
        (Decimal("61.5"), 60, 60),
        *((1_700_000_000_999 * 1000**n, 0.5, 1_700_000_000.5) for n in range(3)),
        ("1700000000123.5", 1000, 1_700_000_000),
        ("2016-12-31t23:59:60z", 60, datetime(2016, 12, 31, 23, 59, tzinfo=UTC)),
        ("2024-05-01 12:00:59,9999999", 60, datetime(2024, 5, 1, 12)),
        ("1969-12-31 23:59:59", 3600, datetime(1969, 12, 31, 23)),
        ("20240501T120059Z", 60, datetime(2024, 5, 1, 12, tzinfo=UTC)),
        (date(2024, 5, 1), 86400, datetime(2024, 5, 1)),
        (
            datetime(2024, 5, 1, 1, tzinfo=timezone(timedelta(hours=2))),
            86400,
            datetime(2024, 4, 30, tzinfo=UTC),
        ),
    ],
)
async def test_a_start_has_the_form_of_the_time(time, size, start):
    result = await amr.run(
        amr.items([((time, "k"), 1)]), itself, amr.Sum(), window=amr.Window(size)
    )
    assert repr(list(result)) == repr([(start, "k")])


NO_TIMES = "", "noon", True, math.nan, [1], 1e30, "2024-05-01+02:00", "2024-05-01T12:30.5Z"


@pytest.mark.parametrize("bad", ["", *(f'"t": {json.dumps(time)}' for time in NO_TIMES)])
async def test_what_is_no_time_is_an_error_with_its_line(file, bad):
    source = amr.jsonl(file(f'{{"t": 1}}\n{{{bad}}}\n{{"t": 2}}\n'))
    job = amr.Job(source, amr.by("t"), amr.Count(), window=amr.Window(5))
    with pytest.raises(amr.InputError, match=r"line 2: the field 't' is .* RFC 3339"):
        await amr.run(job)
    result = await amr.run(job, max_errors=1)
    assert (result, [error.line for error in result.stats.errors]) == ({0: 2}, [2])


@pytest.mark.parametrize("verb", ["run", "live", "endless"])
@pytest.mark.parametrize("step", [None, 1800])
async def test_a_fold_fails_for_the_windows_that_have_the_bad_value(verb, step):
    at = [datetime(2024, 1, 1, hour) for hour in range(3)]
    pairs = [((at[0], "k"), 1), ((at[1], "k"), 1), *[((at[1], "k"), "bad")] * 50, ((at[2], "k"), 1)]

    def outcome(**options):
        source = amr.items(iter(pairs) if verb == "endless" else pairs)
        job = amr.Job(source, itself, amr.Sum(), window=amr.Window(3600, step=step), **options)
        return by_verb("run" if verb == "run" else "live", job)

    with pytest.raises(amr.TaskError, match="'str'"):
        await outcome()
    results, stats = await outcome(max_errors=2)
    assert (len(results), stats.failed) == ((4, 2) if step else (2, 1))
    assert {error.key for error in stats.errors} == {(at[1], "k")}


async def passed_on(pair):
    return [pair]


@pytest.mark.parametrize("mapper", [itself, passed_on])
async def test_a_stream_yields_a_window_when_it_closes_or_the_input_falls_idle(mapper):
    queue, window = asyncio.Queue(), amr.Window(10, lateness=5, idle=0.3)
    for time in 1, 14, 2, 15:
        queue.put_nowait(((time, "k"), 1))
    async with amr.stream(amr.items(from_queue(queue)), mapper, amr.Sum(), window=window) as stream:
        assert [await anext(stream), await anext(stream)] == [((0, "k"), 2), ((10, "k"), 2)]
        for item in ((19, "k"), 1), ((20, "k"), 1), None:
            queue.put_nowait(item)
        assert ([pair async for pair in stream], stream.stats.late) == ([((20, "k"), 1)], 1)


@pytest.mark.parametrize("keep", [0, 2, None])
async def test_a_view_holds_the_open_windows_and_the_last_closed(keep):
    queue, seen = asyncio.Queue(), {}
    source, window = amr.items(from_queue(queue)), amr.Window(10, keep=keep)
    async with amr.live(source, itself, amr.Sum(), window=window) as view:
        changes = aiter(view)
        for times in range(3), range(3, 500), range(900, 905):
            for time in times:
                queue.put_nowait(((time, time % 2), 1))
            seen |= dict.fromkeys(times)
            whole = Counter((time // 10 * 10, time % 2) for time in seen)
            starts = sorted({start for start, _ in whole})[0 if keep is None else -keep - 1 :]
            expected, heard = {key: n for key, n in whole.items() if key[0] in starts}, {}
            while any(heard.get(key) != n for key, n in expected.items() if key[0] == starts[-1]):
                heard.update([await anext(changes)])
            async with asyncio.timeout(30):
                while await view.snapshot() != expected:
                    await asyncio.sleep(0.005)
        await until(lambda: view.stats.keys == 100)
        await changes.aclose()


async def test_a_time_whose_window_would_start_before_the_calendar_fails_alone(file):
    source = amr.csv(file("t\n0001-01-01T00:00:00Z\n1970-01-01T00:00:00Z\n"))
    options = {"window": amr.Window(120, step=60), "max_errors": 1}
    result = await amr.run(source, amr.by("t"), amr.Count(), **options)
    assert (list(result.values()), [it.line for it in result.stats.errors]) == ([1, 1], [2])


T0 = 1_700_000_040  # the start of a minute
BERLIN, KOLKATA = ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Kolkata")
WRITTEN = {
    "seconds": lambda time: time,
    "milliseconds": lambda time: time * 1000 + 0.5,
    "nanoseconds": lambda time: time * 10**9 + 7,
    "text": lambda time: datetime.fromtimestamp(time, BERLIN).isoformat(),
    "timestamps": lambda time: datetime.fromtimestamp(time, BERLIN),
}


def table(path, rows):
    """A source of these rows, in the format that the path names."""
    if path.suffix == ".parquet":
        parquet = pytest.importorskip("pyarrow.parquet")
        parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist(rows), path)
        return amr.parquet(path)
    types = {"t": datetime} if isinstance(rows[0]["t"], datetime) else None
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
        return amr.jsonl(path, types=types)
    lines = [rows[0], *(row.values() for row in rows)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return amr.csv(path, types=types)


def seconds(start):
    return start.timestamp() if isinstance(start, datetime) else start


@pytest.mark.parametrize("written", WRITTEN)
@pytest.mark.parametrize(
    ("kind", "verb"), [("csv", "run"), ("jsonl", "live"), ("parquet", "stream")]
)
def test_a_sliding_p95_needs_no_call_for_each_row(tmp_path, monkeypatch, kind, verb, written):
    rng = random.Random(0)
    drawn = [(T0 + n - rng.randrange(900), rng.choice("ab"), rng.random()) for n in range(3000)]
    rows = [{"t": WRITTEN[written](time), "path": path, "ms": ms} for time, path, ms in drawn]
    source, calls = table(tmp_path / f"log.{kind}", rows), []
    monkeypatch.setattr(type(amr.by()), "__call__", lambda *call: calls.append(call))
    p95 = amr.Agg(n=amr.Count(), p95=amr.Quantile(0.95, "ms"))
    job = amr.Job(source, amr.by("t", "path"), p95, window=amr.Window(300, step=60))
    if compiled_kernel is None:  # only it has the column path
        monkeypatch.undo()
    results, _ = asyncio.run(by_verb(verb, job))
    expected = sequential([[((time, path), ms) for time, path, ms in drawn]], 300, 60)
    assert not calls
    assert [((seconds(start), path), row) for (start, path), row in results] == [
        (
            key,
            {
                "n": len(ms),
                "p95": pytest.approx(
                    quantiles(ms if ms[1:] else ms * 2, n=20, method="inclusive")[-1]
                ),
            },
        )
        for key, ms in expected
    ]


@pytest.mark.parametrize(
    ("verb", "written"),
    [("run", "text"), ("stream", "iterator"), ("live", "seconds"), ("chain", "timestamps")],
)
@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "America/Santiago", "Asia/Kolkata", "Australia/Lord_Howe"]
)
def test_days_begin_at_local_midnight_all_year(tmp_path, verb, written, zone):
    """Each day has its first and last second, and one between."""
    first = datetime(2023, 11, 14, tzinfo=ZoneInfo(zone))
    midnights = [int((first + timedelta(days=n)).timestamp()) for n in range(370)]
    times = sorted(midnight + after for midnight in midnights for after in (-1, 0, 43_200))
    days = Counter(datetime.fromtimestamp(time, ZoneInfo(zone)).date() for time in times)
    rows = [{"t": WRITTEN.get(written, int)(time)} for time in times]
    source = amr.items(iter(rows)) if written == "iterator" else table(tmp_path / "log.csv", rows)
    job = amr.Job(source, amr.by("t"), amr.Count(), window=amr.Window(86_400, zone=zone))
    results, _ = asyncio.run(by_verb(verb, job))
    assert [(seconds(start), n) for start, n in results] == [
        (datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(zone)).timestamp(), n)
        for day, n in days.items()
    ]


@pytest.mark.parametrize("name", ["out.csv", "{partition}.jsonl", "out.parquet"])
def test_overlapping_local_days_are_written(tmp_path, executor, name):
    times, spans = range(T0 - 30 * 86_400, T0, 1777), Counter()  # over the end of summer time
    for time in times:
        day = datetime.fromtimestamp(time, BERLIN).replace(hour=0, minute=0, second=0, fold=0)
        spans.update((day - timedelta(days=back)).timestamp() for back in range(2))
    source = table(tmp_path / "log.csv", [{"t": WRITTEN["text"](time)} for time in times])
    window, to = amr.Window(2 * 86_400, step=86_400, zone="Europe/Berlin"), tmp_path / "out" / name
    job = amr.Job(source, amr.by("t"), amr.Count(), window=window, executor=executor)
    asyncio.run(amr.write(job, to=to))
    typed = {} if to.suffix == ".parquet" else {"types": {"t": datetime, "value": int}}
    rows = asyncio.run(records_of(getattr(amr, to.suffix[1:])(to.parent, **typed)))
    assert sorted((row["t"].timestamp(), row["value"]) for row in rows) == sorted(spans.items())


async def test_an_hour_that_comes_twice_is_two_hours_and_a_naive_time_is_local():
    async def counts(times, size, **options):
        source, window = amr.items([{"t": time} for time in times]), amr.Window(size, **options)
        result = await amr.run(source, amr.by("t"), amr.Count(), window=window)
        return {start.isoformat(timespec="minutes")[5:]: n for start, n in dict(result).items()}

    twice = "2024-10-27T02:30:00+02:00", "2024-10-27T02:30:00+01:00"
    assert await counts(twice, 3600, zone=BERLIN) == {
        "10-27T02:00+02:00": 1,
        "10-27T02:00+01:00": 1,
    }
    assert await counts(twice[:1], 3600, zone=KOLKATA) == {"10-27T06:00+05:30": 1}
    assert await counts(
        ["2024-10-27 23:30", date(2024, 10, 28)], 2 * 86_400, step=86_400, zone=BERLIN
    ) == {
        "10-26T00:00+02:00": 1,
        "10-27T00:00+02:00": 2,
        "10-28T00:00+01:00": 1,
    }


@pytest.mark.skipif(compiled_kernel is None, reason="only it has the column path")
@given(
    st.lists(
        st.integers(-(10**20), 10**20)
        | st.floats()
        | st.builds(pow, st.just(10), st.integers(9, 19))
        | st.floats(-1e12, 1e18).map(str)
        | st.dates()
        | st.datetimes(timezones=st.none() | st.timezones())
        | st.from_regex(
            r"[12]9\d\d-0[1-3]-[0-3]\d([T t][0-2]\d:[0-6]0(:[0-6]0([.,]\d{1,10})?)? ?"
            r"(Z|z|UTC|[+-][0-2]\d(:?[03]0)?)?)?".replace(r"\d", "[0-9]"),
            fullmatch=True,
        ),
        min_size=10,
    ),
    st.lists(
        st.sampled_from(
            [
                "05",
                "59",
                "60",
                "5x",
                "07Z",
                "08z",
                "09.5",
                "09.x",
                "1012",
                "11.25+01:00",
                "12,50+01:00",
                "13.75+02:00",
                "14.1234567",
                "15.123456Z",
            ]
        ),
        min_size=40,
    ),
)
def test_the_kernel_reads_a_time_as_python_does_or_declines(times, endings):
    times += [f"2024-05-01T12:00:{end}" for end in endings]  # which the kernel has a short cut for
    instants, spans, forms, declined = compiled_kernel.read_times(times, len(times), ".", 7_000_000)
    taken = {row: instant_of(time, ".") for row, time in enumerate(times) if row not in declined}
    assert forms == {form for _, form in taken.values()}
    for row, (instant, _) in taken.items():
        assert (instants[row], spans[row]) == (instant, instant // 7_000_000)


class Logs:
    """Followed logs of times, each of which is counted before the next is written."""

    def __init__(self, folder, mapper, names, **window):
        self.paths, self.records = {name: folder / f"{name}.jsonl" for name in names}, 0
        for path in self.paths.values():
            path.touch()
        self.job = amr.Job(
            amr.jsonl(folder / "*.jsonl", follow=True),
            mapper,
            amr.Count(),
            window=amr.Window(60, **window),
            checkpoint=amr.Checkpoint(folder / "saved"),
        )

    def append(self, name, times):
        with self.paths[name].open("a") as file:
            file.writelines(json.dumps({"t": T0 + time, "none": None}) + "\n" for time in times)
        self.records += len(times)

    async def write(self, view, name, *times):
        await asyncio.to_thread(self.append, name, times)
        await until(lambda: view.stats.records == self.records)


async def shows(view, expected):
    """By each window's start, counted from `T0`."""
    async with asyncio.timeout(20):
        while {key[0] - T0: n for key, n in (await view.snapshot()).items()} != expected:
            await asyncio.sleep(0.01)


def timed(record):
    return [((record["t"], None), 1)]


async def timed_on_the_loop(record):
    return timed(record)


@pytest.fixture(
    params=[amr.by("t", "none"), timed, timed_on_the_loop], ids=["by", "plain", "async"]
)
def logs_of(request, tmp_path):
    return lambda names, **window: asyncio.to_thread(Logs, tmp_path, request.param, names, **window)


async def test_a_window_waits_for_every_log_and_is_then_final(logs_of, caplog):
    logs = await logs_of(["good", "fast"], lateness=10)
    async with amr.live(logs.job) as view:
        await logs.write(view, "fast", *range(180, 240))
        await logs.write(view, "good", *range(60))
        assert view.stats.keys == 0
        await logs.write(view, "good", 70)
        await until(lambda: view.stats.keys == 1)
        for _ in range(2):
            await logs.write(view, "good", 59)
        await shows(view, {0: 60, 60: 1, 180: 60})
    assert view.stats.late == 2 and "2 pairs came after" in str(view.stats.explain())
    assert caplog.text.count(f"the window that starts at {T0}") == 1


async def test_backlogs_lose_nothing(logs_of):
    logs = await logs_of("abc")
    for name, step in zip("abc", (1, 3, 60), strict=True):
        await asyncio.to_thread(logs.append, name, range(0, 6000, step))
    async with amr.live(logs.job) as view:
        await shows(view, dict.fromkeys(range(0, 6000, 60), 81))
        await until(lambda: view.stats.keys == 99)


async def test_a_leap_counts_once_it_is_borne_out_and_a_clock_may_come_back(logs_of):
    logs, far = await logs_of("a", keep=2), 60 * 10**7
    async with amr.live(logs.job) as view:
        for time in far, 1, 2, 3, 4, far, far, 5, 6, 7, 8:
            await logs.write(view, "a", time)
        await shows(view, {0: 8, far: 3})
        assert view.stats.keys == 0
        await logs.write(view, "a", *range(far + 1, far + 200))
        await until(lambda: view.stats.keys == 4)
        await logs.write(view, "a", *range(60, 300))
        await shows(view, {120: 60, 180: 60, 240: 60, far + 180: 20})
    assert view.stats.late == 0


async def test_an_idle_log_holds_nothing_back_and_a_restart_reopens_nothing(logs_of, tmp_path):
    logs = await logs_of(["busy", "silent"], idle=0.3)

    def is_saved():
        written = logs.paths["busy"].stat().st_mtime
        return any(path.stat().st_mtime > written for path in tmp_path.glob("saved/*.state"))

    async with amr.live(logs.job) as view:
        await logs.write(view, "busy", 1, 2, 61)
        await until(lambda: view.stats.keys == 2)
        await logs.write(view, "busy", 121)  # any save after this has those closings
        while not await asyncio.to_thread(is_saved):
            await asyncio.sleep(0.01)
    await asyncio.to_thread(logs.append, "busy", [62])
    async with amr.live(logs.job) as view:
        await until(lambda: view.stats.records == 5 and view.stats.late == 1)
        await shows(view, {0: 2, 60: 1, 120: 1})


async def test_a_follower_hears_of_each_window_that_a_pair_changes():
    queue, window = asyncio.Queue(), amr.Window(20, step=10, lateness=100)
    async with amr.live(amr.items(from_queue(queue)), itself, amr.Sum(), window=window) as view:
        changes = aiter(view)
        for pair, expected in [
            (((5, "a"), 1), {(-10, "a"): 1, (0, "a"): 1}),
            (((5, "b"), 2), {(-10, "b"): 2, (0, "b"): 2}),
            (((15, "a"), 4), {(0, "a"): 5, (10, "a"): 4}),
        ]:
            queue.put_nowait(pair)
            assert dict([await anext(changes), await anext(changes)]) == expected
        await changes.aclose()


def test_slips_are_refused_before_any_work():
    source, window = amr.items([]), amr.Window(1)
    for arguments, problem in [
        ((0,), "size must be above 0"),
        ((1e-9,), "microsecond"),
        ((timedelta(minutes=1),), "write size=60"),
        ((1, -1), "lateness"),
        ((1, 0, 0), "idle"),
        ((1, 0, None, -1), "keep"),
    ]:
        with pytest.raises((TypeError, ValueError), match=problem):
            amr.Window(*arguments)
    for options, problem in [
        ({"step": 0}, "step must be above 0"),
        ({"step": 6000}, "would leave records out"),
        ({"step": 0.001}, "over 10,000 panes"),
        ({"zone": "Berlin"}, "no time zone 'Berlin'"),
        ({"zone": "Europe"}, "no time zone"),
        ({"zone": 2}, "zone must be a name"),
        ({"zone": "Europe/Berlin"}, "whole hours"),
    ]:
        with pytest.raises((TypeError, ValueError), match=problem):
            amr.Window(5400, **options)
    with pytest.raises(TypeError, match=r"amr.Window\(seconds\)"):
        amr.stream(source, itself, amr.Sum(), window=60)
    for reducer in None, lambda key, values: 0:
        with pytest.raises(TypeError, match="takes a fold"):
            amr.stream(source, itself, reducer, window=window)
    with pytest.raises(ValueError, match="sort_values"):
        amr.stream(source, itself, amr.Sum(), window=window, sort_values=True)
    with pytest.raises(amr.TaskError, match=r"item 1: .* a key is \(time, key\)"):
        asyncio.run(amr.run(amr.items([("k", 1)]), itself, amr.Sum(), window=window))
