"""Live views: their speed beside `run`, their delay, and their memory on input that goes on.

Also what a window adds to a job over finished files.
"""

import asyncio
import json
import os
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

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


async def many_logs(count, rest):
    """Each in a folder of its own, as under Kubernetes. All are rotated, and then are quiet."""
    import amr

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(n), "0.log") for n in range(count)]
        for path in paths:
            path.parent.mkdir()
            path.write_text(f"{path} first\n")
        async with amr.live(amr.lines(f"{folder}/*/0.log", follow=True), itself, amr.Sum()) as view:
            while view.stats.records < count:
                await asyncio.sleep(0.05)
            with Stopwatch() as watch:
                for path in paths:
                    with path.rename(f"{path}.1").open("a") as old:
                        old.write(f"{path} last\n")
                    path.write_text(f"{path} new\n")
                while view.stats.records < 3 * count:
                    await asyncio.sleep(0.05)
            await asyncio.sleep(rest / 4)
            idle = await share_of_a_core(rest)
            assert list((await view.snapshot()).values()) == [1] * 3 * count
    return {"rotation_seconds": watch.seconds, "idle_percent_of_a_core": idle * 100}


async def windows(verb, count):
    import amr

    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "log"), "w") as log:
            for n in range(count * KEYS_IN_A_WINDOW * 2):
                minute, page = divmod(n // 2, KEYS_IN_A_WINDOW)
                print(json.dumps({"t": 60 * minute, "page": f"/{page}", "ms": n % 997}), file=log)
        report = amr.Agg(n=amr.Count(), p95=amr.Quantile(0.95, "ms"))
        options = {"window": amr.Window(60, keep=10), "executor": "processes"}
        job = amr.Job(amr.jsonl(path, follow=True), amr.by("t", "page"), report, **options)
        closed = (count - 1) * KEYS_IN_A_WINDOW
        with Stopwatch() as watch:
            if verb == "stream":
                async with amr.stream(job) as results:
                    for _ in range(closed):
                        assert (await anext(results))[1]["n"] == 2
            else:
                async with amr.live(job) as view:
                    while view.stats.keys < closed:
                        await asyncio.sleep(0.01)
    return {"seconds": watch.seconds}


def requests(folder, rows):
    """Six hours of a service's log, in each format and with each form of time."""
    import pyarrow
    import pyarrow.csv
    import pyarrow.parquet

    rng, paths = random.Random(0), {}
    epoch = [1_700_000_000 + n * 21_600 // rows for n in range(rows)]
    texts = {at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}" for at in set(epoch)}
    rest = {
        "path": [f"/page/{rng.randrange(20)}" for _ in epoch],
        "status": rng.choices([200, 304, 404], [90, 8, 2], k=rows),
        "ms": [round(rng.lognormvariate(3, 1), 1) for _ in epoch],
    }
    for form, times in [
        ("epoch", pyarrow.array(epoch)),
        ("text", pyarrow.array([texts[at] for at in epoch])),
        ("timestamps", pyarrow.array(epoch, pyarrow.timestamp("s", "UTC"))),
    ]:
        table = pyarrow.table({"t": times, **rest})
        for kind in ("parquet",) if form == "timestamps" else ("parquet", "csv", "jsonl"):
            path = paths[f"{kind}, {form}"] = os.path.join(folder, f"{form}.{kind}")
            if kind == "parquet":
                pyarrow.parquet.write_table(table, path, row_group_size=2**17)
            elif kind == "csv":
                pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
            else:
                with open(path, "w") as file:
                    for batch in table.to_batches(2**16):
                        file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())
    return paths


async def report(path, window):
    import amr

    source = getattr(amr, path.rpartition(".")[2])(warm(path))
    fold = amr.Agg(n=amr.Count(), mean=amr.Mean("ms"), p95=amr.Quantile(0.95, "ms"))
    mapper = amr.by("t", "path") if window else amr.by("path")
    job = amr.Job(source, mapper, fold, window=window and amr.Window(**window))
    with Stopwatch() as watch:
        await amr.run(job)
    return {"seconds": watch.seconds}


def window_costs(run):
    """A window is measured against the job with none, and a step against that window."""
    windows = {"none": None, "window": {"size": 300}, "step": {"size": 300, "step": 60}}
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, path in requests(folder, max(int(4_000_000 * run.scale), 100)).items():
            took = in_turn({it: (report, path, windows[it]) for it in windows}, run.repeats)
            costs[name] = took | {
                "window_ratio": took["window"] / took["none"],
                "step_ratio": took["step"] / took["window"],
            }
    return {"a window over finished files": costs}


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
        "many followed logs": {
            f"{logs:,}": fresh(many_logs, logs, 12 * pace[1])
            for logs in [max(int(1000 * run.scale), 40)]
        },
        "windows": {
            f"{verb}, {count:,}": fresh(windows, verb, count, memory=True)
            for verb in ("live", "stream")
            for count in (many // 10, many)
        },
        "tolerated errors": {f"{million // 2:,}": fresh(tolerate, million // 2, memory=True)},
        **window_costs(run),
    }
