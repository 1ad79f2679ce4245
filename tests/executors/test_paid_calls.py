"""Which errors are retried and when; finding a server's capacity; seeing calls as they go."""

import asyncio
import gc
import random
import socket
import time
import urllib.request
from contextlib import closing
from email.utils import formatdate
from functools import partial
from types import SimpleNamespace

import pytest

import amr
from tests.clock import now, simulate
from tests.servers import json_api
from tests.support import listed


class Refused(Exception):
    def __init__(self, status=429, headers=None):
        self.status, self.headers = status, headers


def as_async(function):
    async def on_loop(record):
        return function(record)

    return on_loop


@pytest.fixture(params=["plain", "async"])
def kind(request):
    return as_async if request.param == "async" else lambda function: function


async def test_a_predicate_picks_the_errors_to_retry(executor, kind):
    def mapper(status):
        if status != 200:
            raise Refused(status)

    retry = amr.Retry(2, on=lambda error: error.status >= 500)
    job = amr.Job(amr.items([404, 503, 200]), kind(mapper), listed, retries=retry, max_errors=2)
    stats = (await amr.run(job, executor=executor)).stats
    assert (stats.retried, stats.failed) == (2, 2)


async def test_a_predicate_that_fails_shows_both_errors(local_executor, kind):
    retry = amr.Retry(2, on=lambda error: error.status >= 500)
    job = amr.Job(amr.items([0]), kind(lambda n: 1 / n), listed, retries=retry, max_errors=None)
    with pytest.raises(amr.TaskError, match=r"retry predicate .* AttributeError") as caught:
        await amr.run(job, executor=local_executor)
    assert "division by zero" in caught.value.traceback


@pytest.mark.parametrize("on", [int, (OSError, bool), as_async(bool), 429])
def test_what_on_cannot_be(on):
    with pytest.raises(TypeError, match="on must be"):
        amr.Retry(1, on=on)


def wait_after(error):
    """The simulated seconds between a call that raises this and its retry."""
    times = []

    async def mapper(n):
        times.append(now())
        if len(times) == 1:
            raise error

    simulate(amr.run(amr.items([0]), mapper, listed, retries=1))
    return times[1] - times[0]


def by_aiohttp(aiohttp, url):
    async def get():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(url)

    asyncio.run(get())


def by_model_client(name, library, url):
    with getattr(library, name)(base_url=url, api_key="none", max_retries=0) as client:
        client.models.list()


def by_urllib(library, url):
    try:
        urllib.request.urlopen(url)
    except urllib.error.HTTPError as error:
        error.close()
        raise RuntimeError("wrapped") from error


def by_botocore(session, url):
    from botocore.config import Config

    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "none"}
    config = Config(retries={"total_max_attempts": 1})
    client = session.Session().create_client("lambda", endpoint_url=url, config=config, **keys)
    with closing(client):
        client.list_functions()


CLIENTS = {
    "botocore.session": by_botocore,
    "httpx": lambda httpx, url: httpx.get(url).raise_for_status(),
    "requests": lambda requests, url: requests.get(url).raise_for_status(),
    "aiohttp": by_aiohttp,
    "openai": partial(by_model_client, "OpenAI"),
    "anthropic": partial(by_model_client, "Anthropic"),
    "urllib": by_urllib,
}


@pytest.mark.parametrize("library", CLIENTS)
def test_retry_after_from_real_clients(library):
    module = pytest.importorskip(library)
    for header in lambda: "90", lambda: formatdate(time.time() + 90, usegmt=True):
        with (
            json_api(lambda *_, header=header: (429, {}, {"Retry-After": header()})) as url,
            pytest.raises(Exception, match=r"429|wrapped") as caught,
        ):
            CLIENTS[library](module, url)
        assert wait_after(caught.value) == pytest.approx(90, abs=2)


@pytest.fixture(autouse=True)
def no_cloud_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.mark.parametrize("library", CLIENTS)
def test_which_errors_of_real_clients_are_transient(library):
    def is_transient(url):
        with pytest.raises(Exception) as caught:
            CLIENTS[library](pytest.importorskip(library), url)
        return amr.is_transient(caught.value)

    statuses = [401, 429, 503]
    with json_api(lambda *_: (statuses.pop(0), {}, {})) as url:
        assert [is_transient(url) for _ in range(3)] == [False, True, True]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert is_transient(f"http://127.0.0.1:{deaf.getsockname()[1]}")


def test_a_group_of_errors():
    busy = [Refused(429, {"Retry-After": "3"}), Refused(503, {"Retry-After": "7"}), TimeoutError()]
    group = ExceptionGroup("", [ExceptionGroup("", busy)])
    assert (wait_after(group), amr.is_transient(group)) == (7, True)
    assert not amr.is_transient(ExceptionGroup("", [*busy, FileNotFoundError()]))


def test_the_delay_that_gemini_asks_for():
    details = [{"@type": "Help"}, {"@type": "RetryInfo", "retryDelay": "2.5s"}]
    error = pytest.importorskip("google.genai.errors").ClientError(
        429, {"error": {"details": details}}
    )
    assert (wait_after(error), amr.is_transient(error)) == (2.5, True)


SENT = "Sun, 06 Nov 1994 08:49:37 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": " 1.5 "}, 1.5),
        ({"Retry-After": "2", "Retry-After-Ms": "1200"}, 1.2),
        ({"Retry-After": "86400"}, 300),
        ({"Retry-After": "9" * 400}, 300),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:47 GMT", "Date": SENT}, 10),
        ({"Retry-After": "Sunday, 06-Nov-94 08:49:47 GMT", "Date": SENT}, 10),
        ({"Retry-After": "Sun Nov  6 08:49:47 1994", "Date": SENT}, 10),
        ({"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT", "Date": "today"}, 300),
        *(({"Retry-After": bad}, 0) for bad in (SENT, "-1", "nan", "soon", "", None)),
        ({"Retry-After": "Sun, 06 Nov 99999999999 08:49:47 GMT"}, 0),
        ("not headers", 0),
    ],
)
def test_retry_after_in_every_form(headers, seconds):
    assert wait_after(Refused(headers=headers)) == pytest.approx(seconds)


@pytest.mark.parametrize(("on", "held"), [(Refused, True), (OSError, False)])
def test_retry_after_holds_back_every_call_and_is_outside_timeout(on, held):
    started = []

    async def mapper(n):
        started.append(now())
        await asyncio.sleep(1 if n else 0.5)
        if n == 0 and now() < 1:
            raise Refused(headers={"Retry-After": "20"})

    options = {"retries": amr.Retry(1, on=on), "timeout": 2, "concurrency": 4, "max_errors": 1}
    stats = simulate(amr.run(amr.items(range(12)), mapper, amr.Sum(), **options)).stats
    assert (started[:5], stats.failed) == ([0, 0, 0, 0, 20.5 if held else 0.5], not held)


def test_retry_after_holds_back_calls_that_wait_for_a_rate_limit():
    limit, sent = amr.RateLimit(1, per=0.01), []

    async def mapper(n):
        await limit.acquire()
        sent.append(now())
        if len(sent) == 1:
            await asyncio.sleep(0.001)
            raise Refused(headers={"Retry-After": "20"})

    simulate(amr.run(amr.items(range(4)), mapper, listed, retries=1))
    assert len(sent) == 5 and min(sent[1:]) >= 20


async def test_a_plain_function_waits_for_retry_after(local_executor):
    times = []

    def mapper(n):
        times.append(time.monotonic())
        if len(times) == 1:
            raise Refused(headers={"Retry-After": "0.2"})
        yield "waited", times[1] - times[0]

    result = await amr.run(amr.items([0]), mapper, amr.Max(), retries=1, executor=local_executor)
    assert result["waited"] >= 0.2


async def against_a_server(capacity, later, calls, headers=None, strays=0.0):
    """The share of its capacity that was used, and the share of calls that it refused."""
    rng, server = random.Random(0), SimpleNamespace(busy=0, done=0, refused=0, work=0, midway=None)

    async def call(n):
        await asyncio.sleep(0.02)
        if server.busy >= (later if server.midway else capacity):
            server.refused += 1
            await asyncio.sleep(0.02)
            raise Refused(429, headers)
        server.busy += 1
        await asyncio.sleep(seconds := rng.uniform(0.5, 1.5))
        server.busy -= 1
        server.work += seconds
        if rng.random() < strays:
            raise Refused(500)
        server.done += 1
        if server.done == calls // 2:
            server.midway = now()

    await amr.run(amr.items(range(calls)), call, listed, concurrency="auto", retries=6)
    offered = server.midway * capacity + (now() - server.midway) * later
    return server.work / offered, server.refused / (calls + server.refused)


@pytest.mark.parametrize(
    ("capacity", "later", "calls", "faults"),
    [
        (8, 8, 400, {}),
        (40, 40, 1600, {}),
        (200, 200, 8000, {}),
        (40, 20, 1600, {}),
        (20, 40, 1600, {}),
        (40, 40, 1600, {"headers": {"Retry-After": "1"}}),
        (40, 40, 1600, {"strays": 0.05}),
    ],
    ids=str,
)
def test_auto_finds_a_servers_capacity(capacity, later, calls, faults):
    used, refused = simulate(against_a_server(capacity, later, calls, **faults))
    assert used >= 0.8 and refused <= 0.05


def test_auto_has_a_ceiling_and_ignores_errors_that_are_not_retried():
    flying = peak = 0

    async def call(n):
        nonlocal flying, peak
        peak = max(peak, flying := flying + 1)
        await asyncio.sleep(1)
        flying -= 1
        if n % 100 == 0:
            raise ValueError

    options = {"retries": amr.Retry(1, on=OSError), "max_errors": None}
    simulate(amr.run(amr.items(range(2500)), call, listed, concurrency="auto", **options))
    assert peak == 512


async def test_progress_shows_calls_and_counters_behind_a_slow_call(tmp_path):
    gate, seen, tried = asyncio.Event(), [], set()

    async def mapper(n):
        amr.increment("tokens", 10)
        if n in (0, 1):
            await gate.wait()
        if n == 4 or (n == 5 and n not in tried):
            tried.add(n)
            raise OSError
        yield n, n

    async def reducer(key, values):
        amr.increment("tokens")

    def watch(it):
        seen.append((it.in_flight, it.reused, it.retried, it.failed, it.counters))
        if seen[-1] == (2, 2, 2, 1, {"tokens": 30}):
            gate.set()

    checkpoint = amr.Checkpoint(tmp_path, ignore=["tried"])
    run = partial(amr.run, retries=1, max_errors=1, checkpoint=checkpoint)
    await run(amr.items([2, 3]), mapper, listed)
    async with asyncio.timeout(30):
        await run(amr.items(range(6)), mapper, reducer, progress=watch)
    assert seen[-1] == (0, 2, 2, 1, {"tokens": 55})


async def test_the_bar_shows_calls_and_counters_as_text(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")

    async def mapper(n):
        amr.increment("[bold]tokens", 1234 // n)
        amr.increment("\x1b]0;title\a", 0.25)

    await amr.run(amr.items([0, 1]), mapper, listed, retries=1, max_errors=1, progress=True)
    shown = capsys.readouterr().err
    assert r"1 retried  1 failed  [bold]tokens: 1,234  '\x1b]0;title\x07': 0.25" in shown


@pytest.mark.parametrize("paced", [False, True])
async def test_more_concurrency_is_advised_only_if_it_is_the_limit(paced):
    limit = amr.RateLimit(1 if paced else 1000, per=0.05)

    async def mapper(n):
        await limit.acquire()
        await asyncio.sleep(0 if paced else 0.1)

    result = await amr.run(amr.items(range(24)), mapper, listed, concurrency=2)
    assert ("raise concurrency=" in result.stats.explain()) is not paced


async def test_an_error_has_the_whole_record_though_only_fields_are_read(executor, file):
    path = file('{"k": 1, "v": 1}\n{"k": {}, "v": 2, "note": "x"}\nbroken\n')
    job = amr.Job(amr.jsonl(path), amr.by("k"), amr.Sum("v"), executor=executor)
    stats = (await amr.run(job, max_errors=None)).stats
    assert [error.record for error in stats.errors] == [{"k": {}, "v": 2, "note": "x"}, "broken"]
    file('{"k": {}, "v": 2, "note": "x"}\n')
    with pytest.raises(amr.Error) as caught:
        await amr.run(job)
    assert caught.value.record == stats.errors[0].record


async def test_an_error_has_its_record_after_a_timeout_or_a_refused_pair(pool):
    def plain(n):
        time.sleep(60 * (n == 0))
        yield {} if n == 1 else n, n

    async def on_loop(n):
        await asyncio.sleep(60 * (n == 0))
        yield {} if n == 1 else n, n

    for mapper in plain, on_loop:
        job = amr.Job(amr.items([0, 1, 2]), mapper, amr.Sum(), timeout=0.2, max_errors=2)
        assert [error.record for error in (await amr.run(job, executor=pool)).stats.errors] == [
            0,
            1,
        ]


async def test_a_budget_stops_every_stage_and_raising_it_repeats_no_call(tmp_path):
    paid = asyncio.Queue()

    async def ask(record):
        paid.put_nowait(record)
        amr.increment("tokens", 10)
        await asyncio.sleep(0.002)
        yield record, 1

    job = amr.Job(amr.Job(amr.items(range(30)), ask, concurrency=3), ask, amr.Sum(), concurrency=3)
    options = {"checkpoint": amr.Checkpoint(tmp_path), "max_errors": None}
    with pytest.raises(amr.BudgetError, match="400 for 'tokens'"):
        await amr.run(job, budget={"tokens": 400}, **options)
    first = paid.qsize()
    assert 40 <= first < 40 + 6
    stats = (await amr.run(job, budget={"tokens": 600 - 10 * first}, **options)).stats
    assert (paid.qsize(), stats.counters) == (60, {"tokens": 600})
    assert stats.spent == {"tokens": 600 - 10 * first}


async def test_failed_attempts_are_spent(executor, kind):
    def mapper(n):
        amr.increment("tokens")
        yield 1 / n, n

    def listing(n):
        return list(mapper(n))

    job = amr.Job(amr.items([0, 1]), kind(listing), listed, retries=2, max_errors=1)
    stats = (await amr.run(job, executor=executor)).stats
    assert (stats.spent, stats.counters) == ({"tokens": 4}, {"tokens": 1})


async def test_a_budget_refuses_plain_functions(local_executor):
    def count(record):
        amr.increment("tokens")

    options = {"budget": {"tokens": 5}, "max_errors": None, "executor": local_executor}
    with pytest.raises(ValueError, match="only hold back async calls"):
        await amr.run(amr.items([1]), count, listed, **options)
    with pytest.raises(amr.Error, match="a plain function counts 'tokens'"):
        await amr.run(amr.Job(amr.items([1]), count), as_async(count), listed, **options)


async def test_jobs_that_share_a_rate_limit_take_turns():
    limit, order = amr.RateLimit(1, per=0.01), []

    async def call(name):
        await limit.acquire()
        order.append(name)

    large = asyncio.create_task(amr.run(amr.items("L" * 500), call, listed, concurrency=100))
    while not order:
        await asyncio.sleep(0.01)
    await amr.run(amr.items("sssss"), call, listed)
    large.cancel()
    await asyncio.wait([large])
    assert "sLsLsLsLs" in "".join(order)


async def test_an_unordered_stream_does_not_wait_for_a_slow_call():
    others_came = asyncio.Event()

    async def ask(n):
        if n == 0:
            await others_came.wait()
        yield n, n

    async with asyncio.timeout(20):
        stream = amr.stream(amr.items(range(50)), ask, ordered=False)
        keys = [others_came.set() or n async for n, _ in stream]
    assert keys[0] != 0 and sorted(keys) == list(range(50))


async def test_batches_are_full_whatever_the_lines_of_a_record(local_executor, kind, file):
    path = file("n,text\n" + "".join(f'{n},"a{chr(10) * (n % 3)}"\n' for n in range(2000)))
    source = amr.csv(path).where(lambda n: n != "7").batched(32)
    stream = amr.stream(source, kind(lambda batch: [(0, len(batch))]), executor=local_executor)
    assert [size async for _, size in stream] == [32] * 62 + [15]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_slips_get_the_right_call():
    async def forgets(n):
        yield n, asyncio.sleep(0)

    async def counts(key, values):
        return len(values)

    for mapper, reducer, right in [
        (forgets, listed, r"write `await call"),
        (lambda n: [(n, n)], counts, r"\[value async for value in values\]"),
        (lambda n: [(n, n)], lambda key, values: len(values), r"list\(values\)"),
    ]:
        with pytest.raises(amr.TaskError, match=right):
            await amr.run(amr.items([1]), mapper, reducer)
    with pytest.raises(TypeError, match=r"write `await run\(\.\.\.\)`"):
        await amr.run(amr.run(amr.items([]), forgets, listed), forgets, listed)
    gc.collect()
