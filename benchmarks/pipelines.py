"""A chain of one CPU stage on processes and two async stages, beside SPDL and plain asyncio.

Each engine is timed from before it starts its processes, and gives its results in input order.
"""

import asyncio
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec

from benchmarks.measure import Stopwatch, digest, fresh, in_turn

DOCUMENTS, CONCURRENCY = 2000, 32
CPU_SECONDS, ASYNC_SECONDS = 2.7, 2.4  # of each stage alone
CALL_SECONDS = ASYNC_SECONDS * CONCURRENCY / DOCUMENTS
CORES = os.cpu_count()


def parse(rounds, n):
    total = n
    for step in range(rounds):
        total = (total * 31 + step) % 1_000_003
    return [(n, total)]


async def embed(pair):
    await asyncio.sleep(CALL_SECONDS)
    return [(pair[0], pair[1] + 1)]


async def store(pair):
    await asyncio.sleep(CALL_SECONDS)
    return [(pair[0], pair[1] * 2)]


def calibrate():
    with Stopwatch() as watch:
        parse(3_000_000, 0)
    return {"rounds": int(3_000_000 / watch.seconds * CPU_SECONDS * CORES / DOCUMENTS)}


def processes():
    return ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"))


async def with_amr(stages, documents, rounds):
    import amr

    source = amr.items(
        range(documents) if "parse" in stages else [(n, n) for n in range(documents)]
    )
    for name in stages:
        if name == "parse":
            source = amr.Job(source, partial(parse, rounds), executor="processes")
        else:
            source = amr.Job(source, globals()[name], concurrency=CONCURRENCY)
    with Stopwatch() as watch:
        pairs = [pair async for pair in amr.stream(source)]
    return {"seconds": watch.seconds, "digest": digest(pairs) if stages[1:] else None}


def with_spdl(documents, rounds):
    from spdl.pipeline import PipelineBuilder

    async def embed_one(pairs):
        return await embed(*pairs)

    async def store_one(pairs):
        return await store(*pairs)

    in_order = {"output_order": "input"}
    with Stopwatch() as watch, processes() as pool:
        pipeline = (
            PipelineBuilder()
            .add_source(range(documents))
            .pipe(partial(parse, rounds), concurrency=4 * CORES, executor=pool, **in_order)
            .pipe(embed_one, concurrency=CONCURRENCY, **in_order)
            .pipe(store_one, concurrency=CONCURRENCY, **in_order)
            .add_sink(CONCURRENCY)
            .build(num_threads=2)
        )
        with pipeline.auto_stop():
            pairs = [pair for (pair,) in pipeline]
    return {"seconds": watch.seconds, "digest": digest(pairs)}


async def by_hand(documents, rounds):
    """A task for each document, and a semaphore for each stage."""
    loop = asyncio.get_running_loop()
    embedding, storing = asyncio.Semaphore(CONCURRENCY), asyncio.Semaphore(CONCURRENCY)

    async def index(pool, n):
        (pair,) = await loop.run_in_executor(pool, parse, rounds, n)
        async with embedding:
            (pair,) = await embed(pair)
        async with storing:
            (pair,) = await store(pair)
        return pair

    with Stopwatch() as watch, processes() as pool:
        pairs = await asyncio.gather(*(index(pool, n) for n in range(documents)))
    return {"seconds": watch.seconds, "digest": digest(pairs)}


def suite(run):
    size = max(int(DOCUMENTS * run.scale), 10), fresh(calibrate)["rounds"]
    stages = ["parse", "embed", "store"]
    trials = {f"amr, {name} alone": (with_amr, [name], *size) for name in stages}
    alone = list(trials)
    trials |= {"amr": (with_amr, stages, *size), "asyncio by hand": (by_hand, *size)}
    if find_spec("spdl"):
        trials["SPDL"] = with_spdl, *size
    times = in_turn(trials, run.repeats)
    slowest = max(times[name] for name in alone)
    return {
        "a chain of three stages": {
            name: {"seconds": seconds, "times the slowest stage": seconds / slowest}
            for name, seconds in times.items()
        }
    }
