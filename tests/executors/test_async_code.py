"""Async mappers, reducers and sources; rate limits; context managers; progress."""

import asyncio
import os
import threading
import time
from functools import partial
from itertools import count

import pytest

import amr
from tests.support import itself, listed, records_of, settled, until, wait_until, words


async def total(key, values):
    return sum([value async for value in values])


async def test_async_functions_run_on_the_callers_loop(executor, file):
    loops = set()

    async def coroutine(line):
        loops.add(asyncio.get_running_loop())
        return words(line)

    async def generator(prefix, line):
        for word in line.split():
            yield prefix + word, 1

    async def yielding(key, values):
        loops.add(asyncio.get_running_loop())
        while values:
            yield await anext(values)

    run = partial(amr.run, file("a b\na\n"), executor=executor)
    assert await run(coroutine, amr.Sum()) == await run(words, total) == {"a": 2, "b": 1}
    assert await run(partial(generator, "x"), yielding) == {"xa": [1, 1], "xb": [1]}
    assert loops == {asyncio.get_running_loop()}


async def test_an_async_reducer_reads_a_key_larger_than_memory(executor):
    async def check(key, values):
        numbers = count()
        async for value in values:
            assert int(value) == next(numbers)
        return next(numbers), bool(values)

    def mapper(key):
        return ((key, f"{n:0200}") for n in range(5000))

    result = await amr.run(amr.items("ab"), mapper, check, executor=executor, memory="1MB")
    assert result == {"a": (5000, False), "b": (5000, False)}


async def test_a_plain_loop_over_async_values_is_explained():
    async def reducer(key, values):
        return sum(values)

    with pytest.raises(amr.TaskError, match="async for value in values"):
        await amr.run(amr.items("a"), words, reducer)


@pytest.mark.parametrize("role", ["mapper", "reducer"])
async def test_concurrency_is_reached_and_not_passed(role):
    running, peak, barrier = set(), 0, asyncio.Barrier(7)

    async def call(n, values=None):
        nonlocal peak
        running.add(n)
        peak = max(peak, len(running))
        await barrier.wait()
        running.remove(n)
        return [(n, 1)]

    functions = {"mapper": lambda n: [(n, 1)], "reducer": listed, role: call}
    assert len(await amr.run(amr.items(range(70)), **functions, concurrency=7)) == 70
    assert peak == 7


async def test_one_slow_call_does_not_idle_the_rest():
    others = []

    async def mapper(n):
        if n == 0:
            await until(lambda: len(others) == 199)
        others.append(n)
        yield "order", n

    result = await amr.run(amr.items(range(200)), mapper, listed, concurrency=4)
    assert result == {"order": list(range(200))}


@pytest.mark.parametrize("ordered", [True, False])
async def test_an_async_reducers_results_stream_out_as_they_finish(executor, ordered):
    gate, late = asyncio.Event(), "c" if ordered else "a"

    async def reducer(key, values):
        if key == late:
            await gate.wait()
        return key

    stream = amr.stream(amr.items("abc"), words, reducer, executor=executor, ordered=ordered)
    early = [(await anext(stream))[0], (await anext(stream))[0]]
    gate.set()
    assert sorted(early) == sorted({*"abc"} - {late})
    assert [key async for key, _ in stream] == [late]


async def test_an_async_mappers_error_has_its_line(file):
    async def mapper(row):
        if row["n"] == "2":
            raise asyncio.CancelledError  # as when it awaits something that another task cancelled

    with pytest.raises(amr.TaskError, match="line 4: the mapper mapper failed: CancelledError"):
        await amr.run(amr.csv(file("n\n1\n\n2\n")), mapper, listed)


@pytest.mark.parametrize("is_async", [False, True])
async def test_batches(executor, file, is_async):
    async def on_loop(batch):
        return [(0, batch)]

    mapper = on_loop if is_async else lambda batch: [(0, batch)]
    run = partial(amr.run, mapper=mapper, reducer=listed, executor=executor, workers=1)
    result = await run(amr.items(iter(range(7))).batched(3))
    assert result == {0: [[0, 1, 2], [3, 4, 5], [6]]}
    assert result.stats.records == 7
    assert await run(amr.lines(file("a\nb\nc\n")).batched(2)) == {0: [["a", "b"], ["c"]]}


async def test_a_map_only_stream_keeps_input_order_and_takes_any_key(executor, file):
    def mapper(line):
        time.sleep(0.02 * (line == "1"))
        yield [line], 0
        yield line, 1

    path = file("".join(f"{n}\n" for n in range(3000)))
    pairs = [pair async for pair in amr.stream(path, mapper, executor=executor)]
    assert pairs == [pair for n in range(3000) for pair in (([str(n)], 0), (str(n), 1))]


@pytest.mark.parametrize("kind", ["async", "sync", "pipe"])
async def test_a_quiet_source_is_not_waited_for(local_executor, kind):
    quiet, (read_end, write_end) = threading.Event(), os.pipe()
    lines = [str(n) for n in range(100)]

    async def from_loop():
        for line in lines:
            yield line
        await asyncio.Event().wait()

    def from_thread():
        yield from lines
        quiet.wait()

    with open(read_end, "rb") as pipe, open(write_end, "w") as writer:
        print(*lines, sep="\n", file=writer, flush=True)
        source = {"async": amr.items(from_loop()), "sync": amr.items(from_thread()), "pipe": pipe}
        async with amr.stream(source[kind], words, executor=local_executor) as stream:
            assert [(await anext(stream))[0] for _ in lines] == lines
            quiet.set()


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_stalled_consumer_stops_the_source(executor, is_async):
    pulled = 0

    async def endless():
        nonlocal pulled
        for pulled in count(1):
            yield pulled, 0

    async def on_loop(pair):
        yield pair

    mapper = on_loop if is_async else itself
    options = {"executor": executor, "workers": 2, "concurrency": 4}
    async with amr.stream(amr.items(endless()), mapper, **options) as stream:
        taken = 2000 if is_async else 30_000
        for n in range(1, taken + 1):
            assert await anext(stream) == (n, 0)
        bound = 2 * 64 * 4 if is_async else (2 * 2 + 2) * 10_000
        assert await settled(lambda: pulled) - taken <= bound


async def test_a_stalled_consumer_stops_the_reducers():
    reduced = []

    def reducer(key, values):
        reduced.append(key)

    job = amr.Job(amr.items(range(100)), lambda n: [(n, n)], reducer, partitioner=lambda n, _: n)
    async with amr.stream(job, partitions=100, workers=2, ordered=False) as stream:
        await anext(stream)
        assert await settled(lambda: len(reduced)) <= 4


async def test_a_rate_limit_is_shared_and_weighted():
    limit, granted = amr.RateLimit(10, per=0.1), []

    async def mapper(cost):
        await limit.acquire(cost)
        granted.append((time.monotonic(), cost))

    job = amr.Job(amr.items([1, 4, 5] * 3), mapper, amr.Sum(), timeout=0.2)  # less than the waits
    began = time.monotonic()
    await asyncio.gather(amr.run(job), amr.run(job))
    spent = 0
    for at, cost in granted:
        spent += cost
        assert spent <= 10 * (1 + (at - began) // 0.1)
    assert spent == 60
    with pytest.raises(ValueError, match="never fit"):
        await limit.acquire(11)


class Logged:
    def __init__(self, log):
        self.log = log

    def note(self, event):
        descriptor = os.open(self.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, f"{os.getpid()} {event}\n".encode())
        os.close(descriptor)

    def __call__(self, n, values=None):
        assert self.lock
        return [(n, 1)]


class Managed(Logged):
    def __enter__(self):
        self.lock = threading.Lock()  # which could not have been sent
        self.note("enter")

    def __exit__(self, *error):
        self.note("exit")


class AsyncManaged(Logged):
    async def __aenter__(self):
        await asyncio.to_thread(Managed.__enter__, self)

    async def __aexit__(self, *error):
        await asyncio.to_thread(self.note, "exit")


class AsyncManagedAndCalled(AsyncManaged):
    async def __call__(self, n, values=None):
        return super().__call__(n)


@pytest.mark.parametrize("kind", [Managed, AsyncManaged, AsyncManagedAndCalled])
async def test_a_context_manager_is_entered_once_per_process_and_job(executor, tmp_path, kind):
    logs = tmp_path / "mapper", tmp_path / "reducer"
    assert len(await amr.run(amr.items(range(50)), *map(kind, logs), executor=executor)) == 50
    for log in logs:
        by_process = {}
        for pid, event in map(str.split, log.read_text().splitlines()):
            by_process.setdefault(pid, []).append(event)
        assert set(map(tuple, by_process.values())) == {("enter", "exit")}


@pytest.mark.parametrize("method", ["__enter__", "__exit__"])
async def test_a_failing_context_manager(executor, tmp_path, method):
    broken = type("Broken", (Managed,), {method: lambda *arguments: 1 / 0})
    with pytest.raises(amr.TaskError, match="the mapper Broken failed: ZeroDivisionError"):
        await amr.run(amr.items([1]), broken(tmp_path / "log"), listed, executor=executor)


@pytest.mark.parametrize("is_async", [False, True])
async def test_progress(executor, file, is_async):
    seen = []

    async def on_loop(progress):
        seen.append(progress)

    callback = on_loop if is_async else seen.append
    await amr.run(file("a b\n" * 100), words, listed, executor=executor, progress=callback)
    last = {progress.phase: progress for progress in seen}
    assert list(last) == ["map", "reduce"]
    assert (last["map"].records, last["map"].bytes, last["map"].total_bytes) == (100, 400, 400)
    assert (last["reduce"].records, last["reduce"].fraction) == (2, 1)
    await records_of(amr.items("abc"), executor=executor, progress=callback)
    assert [p.total_records for p in seen if p.phase == "map"][-1] == 3


async def test_progress_comes_from_within_a_long_task(local_executor, file, tmp_path):
    def mapper(line):
        if line == "wait":
            wait_until((tmp_path / "seen").exists)

    async def callback(progress):
        if progress.records == 2:
            await asyncio.to_thread((tmp_path / "seen").touch)

    path = file("a\nb\nwait\n")
    result = await amr.run(
        path, mapper, listed, executor=local_executor, workers=1, progress=callback
    )
    assert result.stats.records == 3


async def test_the_bar_goes_to_stderr(file, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    await amr.run(file("a\n"), words, listed, progress=True)
    out, err = capsys.readouterr()
    assert not out and "reduce" in err and "100%" in err
