"""Live views: their speed beside `run`, their delay, and their memory on input that goes on."""

import asyncio
import json
import os
import random
import statistics
import tempfile
import time

from benchmarks import data
from benchmarks.jobs import words
from benchmarks.measure import Stopwatch, digest, fresh, in_turn, loop_lag, warm

KEYS_IN_A_WINDOW = 100


async def count(verb, paths, executor):
    import amr

    job, figures = amr.Job(list(map(warm, paths)), words, amr.Sum(), executor=executor), {}
    async with loop_lag(figures):
        with Stopwatch() as watch:
            if verb == "run":
                result = await amr.run(job)
            else:
                async with amr.live(job) as view:
                    result = await view.result()
    return {"seconds": watch.seconds, "digest": digest(result.items()), **figures}


def itself(line):
    yield line, 1


async def share_of_a_core(seconds):
    import psutil

    workers = psutil.Process().children(recursive=True)

    def used():
        return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)

    before = used()
    await asyncio.sleep(seconds)
    return (used() - before) / seconds


async def follow(executor, keys, appends, rest):
    """A log with this many different lines: a snapshot, lines added one by one, then quiet."""
    import amr

    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "ab", buffering=0) as log:
        log.write("".join(f"key {n}\n" for n in range(keys)).encode())
        source, lag, delays = amr.lines(log.name, follow=True), {}, []
        async with amr.live(source, itself, amr.Sum(), executor=executor) as view:
            while view.stats.keys < keys:
                await asyncio.sleep(0.05)
            async with loop_lag(lag):
                with Stopwatch() as snapshot:
                    result = await view.snapshot()
            assert len(result) == keys
            changes, rng = aiter(view), random.Random(0)
            for _ in range(keys):
                await anext(changes)
            for n in range(appends):
                await asyncio.sleep(rng.uniform(0.05, 0.15))
                with Stopwatch() as watch:
                    log.write(b"new %d\n" % n)
                    assert await anext(changes) == (f"new {n}", 1)
                delays.append(watch.seconds * 1000)
            await asyncio.sleep(rest / 2)
            idle = await share_of_a_core(rest)
            await changes.aclose()
    return {
        "snapshot_ms": snapshot.seconds * 1000,
        "its_lag_max_ms": lag["lag_max_ms"],
        "delay_median_ms": statistics.median(delays),
        "delay_max_ms": max(delays),
        "idle_percent_of_a_core": idle * 100,
    }


async def windows(verb, count):
    import amr

    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "log"), "w") as log:
            for n in range(count * KEYS_IN_A_WINDOW * 2):
                minute, page = divmod(n // 2, KEYS_IN_A_WINDOW)
                print(json.dumps({"t": 60 * minute, "page": f"/{page}", "ms": n % 997}), file=log)
        report = amr.Agg(n=amr.Count(), p95=amr.Quantile(0.95, "ms"))
        options = {"window": amr.Window(60, keep=10), "executor": "processes"}
        job = amr.Job(amr.jsonl(path), amr.by("t", "page"), report, **options)
        with Stopwatch() as watch:
            if verb == "stream":
                async with amr.stream(job) as source:
                    async for _, row in source:
                        assert row["n"] == 2
            else:
                async with amr.live(job) as source:
                    assert len(await source.result()) == min(count, 10) * KEYS_IN_A_WINDOW
    assert source.stats.keys == count * KEYS_IN_A_WINDOW
    return {"seconds": watch.seconds}


async def tolerate(lines):
    import amr

    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "log"), "wb") as log:
            log.write(b"n/a\n" * lines)
        job = amr.Job(amr.lines(path, follow=True), lambda line: [(int(line), 1)], amr.Sum())
        with Stopwatch() as watch:
            async with amr.live(job, max_errors=None, executor="processes") as view:
                while view.stats.failed < lines:
                    await asyncio.sleep(0.01)
    return {"seconds": watch.seconds}


def suite(run):
    paths, speed = data.paths("text", run.scale), {}
    for executor in "processes", "threads":
        trials = {verb: (count, verb, paths, executor) for verb in ("run", "live")}
        seconds, lag = in_turn(trials, run.repeats), fresh(*trials["live"])
        speed[executor] = seconds | {"ratio": seconds["live"] / seconds["run"]}
        speed[executor] |= {name: lag[name] for name in ("lag_p99_ms", "lag_max_ms")}
    million, many = int(1_000_000 * run.scale), max(int(10_000 * run.scale), 10)
    pace = (40, 5) if run.scale >= 0.1 else (2, 0.1)
    return {
        "word count": speed,
        "a followed log": {
            f"{keys:,} keys, {executor}": fresh(follow, executor, keys, *pace)
            for keys, executor in [(100, "threads"), (100, "processes"), (million, "processes")]
        },
        "windows": {
            f"{verb}, {count:,}": fresh(windows, verb, count, memory=True)
            for verb in ("live", "stream")
            for count in (many // 10, many)
        },
        "tolerated errors": {f"{million // 2:,}": fresh(tolerate, million // 2, memory=True)},
    }
