"""How amr behaves in an event loop: cancelling, many calls, small jobs and importing."""

import asyncio
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import by_hand, data
from benchmarks.engines import amr_job, inputs_of, trial
from benchmarks.jobs import SUM, words
from benchmarks.measure import Stopwatch, medians

CONCURRENCY, LATENCY = 500, 0.05


async def cancel(executor, scale):
    """The longest time from a cancel to the end of the await, at which no work is left."""
    import amr

    job = amr_job("index", inputs_of("index", scale))
    with Stopwatch() as whole:
        await amr.run(job, executor=executor)
    slowest = 0.0
    for tenth in range(1, 10):
        task = asyncio.create_task(amr.run(job, executor=executor))
        await asyncio.sleep(whole.seconds * tenth / 10)
        with Stopwatch() as stopping, suppress(asyncio.CancelledError):
            task.cancel()
            await task
        slowest = max(slowest, stopping.seconds)
    return {"ms": slowest * 1000}


async def many_calls(count, uneven):
    import amr

    rng = random.Random(0)
    waits = [LATENCY * (rng.uniform(0.2, 1.8) if uneven else 1) for _ in range(count)]
    if uneven:
        waits[0] = 0.75 * count * LATENCY / CONCURRENCY

    async def call(wait):
        await asyncio.sleep(wait)
        return [("calls", 1)]

    with Stopwatch() as watch:
        result = await amr.run(amr.items(waits), call, amr.Sum(), concurrency=CONCURRENCY)
    assert result == {"calls": count}
    return {"times the ideal": watch.seconds / (sum(waits) / CONCURRENCY)}


async def on_warm_pool(pool, paths):
    send = partial(asyncio.get_running_loop().run_in_executor, pool, by_hand.group, words, SUM)
    totals = Counter()
    for part in await asyncio.gather(*(send([path]) for path in paths)):
        totals.update(part)
    return sorted(totals.items())


async def on_bare_threads(paths):
    totals = Counter()
    calls = (asyncio.to_thread(by_hand.group, words, SUM, [path]) for path in paths)
    for part in await asyncio.gather(*calls):
        totals.update(part)
    return sorted(totals.items())


async def small_job(executor):
    import amr

    paths, times = data.paths("text", 48 / 2_000_000, [100 / 3] * 3), []
    async with AsyncExitStack() as stack:
        if executor == "pool":
            executor = await stack.enter_async_context(amr.ProcessPool())
        job = partial(amr.run, paths, words, amr.Sum(), executor=executor)
        if executor == "by hand":
            job = partial(on_warm_pool, stack.enter_context(ProcessPoolExecutor()), paths)
        if executor == "to_thread":
            job = partial(on_bare_threads, paths)
        for _ in range(100):
            with Stopwatch() as watch:
                await job()
            times.append(watch.seconds)
    return {"ms": statistics.median(times) * 1000}


async def behind_a_large_job():
    """A small job's whole time on a pool whose workers all have long tasks: first, and later."""
    import amr

    def slowly(line):
        time.sleep(0.01)
        return words(line)

    small, times = data.paths("text", 48 / 2_000_000, [100 / 3] * 3), []
    with TemporaryDirectory() as folder:
        large = Path(folder, "large.txt")
        await asyncio.to_thread(large.write_text, "a few words\n" * 1_000_000)
        async with amr.ProcessPool() as pool:
            await amr.run(small, words, amr.Sum(), executor=pool)
            task = asyncio.create_task(amr.run(large, slowly, amr.Sum(), executor=pool))
            for _ in range(6):
                await asyncio.sleep(0.3)
                with Stopwatch() as watch:
                    await amr.run(small, words, amr.Sum(), executor=pool)
                times.append(watch.seconds * 1000)
            assert task.cancel()
            with suppress(asyncio.CancelledError):
                await task
    return {"ms": times[0], "later_ms": statistics.median(times[1:])}


def importing(module, after):
    code = f"import time, {after}; began = time.perf_counter(); import {module}; "
    code += "print(time.perf_counter() - began)"
    return {"ms": float(subprocess.check_output([sys.executable, "-c", code])) * 1000}


def suite(run):
    for name in "index", "sort", "wordcount":
        inputs_of(name, run.scale)
    calls = int(20_000 * max(run.scale, 0.05))

    def median(*call):
        figures = medians(run.repeats, *call)
        return {name: value for name, value in figures.items() if not name.endswith("seconds")}

    return {
        "in an event loop": {
            "index job, processes": median(trial, "amr-processes", "index", run.scale, True),
            "sort job, processes": median(trial, "amr-processes", "sort", run.scale, True),
            "index job, threads": median(trial, "amr-threads", "index", run.scale, True),
            "word count, threads": median(trial, "amr-threads", "wordcount", run.scale, True),
            "slowest cancel, processes": median(cancel, "processes", run.scale),
            "slowest cancel, threads": median(cancel, "threads", run.scale),
            f"{calls:,} calls of 50 ms": median(many_calls, calls, False),
            "the same, uneven, the first very slow": median(many_calls, calls, True),
            "three 1 KB files, threads": median(small_job, "threads"),
            "three 1 KB files, by hand with to_thread": median(small_job, "to_thread"),
            "three 1 KB files, warm pool": median(small_job, "pool"),
            "three 1 KB files, by hand on a warm pool": median(small_job, "by hand"),
            "three 1 KB files, behind a large job on a pool": median(behind_a_large_job),
            "import asyncio": median(importing, "asyncio", "sys"),
            "import amr, after asyncio": median(importing, "amr", "asyncio"),
        }
    }
