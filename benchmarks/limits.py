"""Larger than memory, through a crash, and from a checkpoint."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from benchmarks import data
from benchmarks.engines import amr_job, inputs_of
from benchmarks.measure import Stopwatch, digest, fresh, in_turn, medians


def under_one_key(line):
    yield "hot", line


def total_length(key, values):
    return sum(map(len, values))


async def hot_key(scale):
    import amr

    paths = data.paths("sort_records", scale)
    with Stopwatch() as watch:
        result = await amr.run(
            paths, under_one_key, total_length, executor="processes", memory="128MB"
        )
    assert result == {"hot": 98 * result.stats.records}
    return {"seconds": watch.seconds}


async def sort_to_files(scale):
    import amr

    job = amr_job("sort", inputs_of("sort", scale))
    with tempfile.TemporaryDirectory() as folder, Stopwatch() as watch:
        to = f"{folder}/{{partition}}.tsv"
        stats = await amr.write(job, to=to, executor="processes", memory="256MB")
    assert stats.keys > 0.999 * stats.records
    return {"seconds": watch.seconds}


def write_numbers(path, count):
    """Whole numbers in a scrambled order, whose quantiles are known: each block has them all."""
    block = "".join(f"{n % 100},{n * 7919 % 10_000}\n" for n in range(10_000))
    with open(path, "w") as file:
        file.writelines(["k,n\n", *[block] * (count // 10_000)])


async def quantiles(path, fields, memory=None, exact=True):
    import amr

    fold = amr.Agg(**{f"p{n}": amr.Quantile(n / 100, "n", exact) for n in (0, 50, 99)})
    with Stopwatch() as watch:
        result = await amr.run(amr.csv(path), amr.by(*fields), fold, memory=memory)
    assert fields or not exact or (result[()]["p0"], result[()]["p50"]) == (0, 4999.5)
    return {"seconds": watch.seconds, "spilled_mb": result.stats.spilled / 1e6}


def exact_quantiles(scale):
    count = max(round(5000 * scale), 1) * 10_000
    with tempfile.TemporaryDirectory() as folder:
        write_numbers(path := f"{folder}/numbers.csv", count)
        trials = {
            "one key": [[]],
            "100 keys": [["k"]],
            "one key, memory=100MB": [[], "100MB"],
            "one key, sketched": [[], None, False],
        }
        rows = {name: fresh(quantiles, path, *rest, memory=True) for name, rest in trials.items()}
    return {
        f"{count:,} values, {name}": {**row, "bytes a value": row["tree_mb"] * 1e6 / count}
        for name, row in rows.items()
    }


async def word_count(scale, kill_at):
    import psutil

    import amr

    job = amr_job("wordcount", inputs_of("wordcount", scale))
    if kill_at:
        kill = lambda: [child.kill() for child in psutil.Process().children()[:1]]  # noqa: E731
        asyncio.get_running_loop().call_later(kill_at, kill)
    with Stopwatch() as watch:
        result = await amr.run(job, executor="processes")
    assert not kill_at or scale < 0.5 or result.stats.retried == 1
    return {"seconds": watch.seconds, "digest": digest(result.items())}


async def count_files(paths, saved):
    """With `saved`, on a copy of that checkpoint, so that each repeat finds the same."""
    import amr

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = saved and amr.Checkpoint(shutil.copytree(saved, f"{folder}/copy"))
        with Stopwatch() as watch:
            job = amr_job("wordcount", [paths])
            result = await amr.run(job, executor="processes", checkpoint=checkpoint)
    return {"seconds": watch.seconds, "digest": digest(result.items())}


async def fill_checkpoint(paths, folder):
    import amr

    job = amr_job("wordcount", [paths])
    await amr.run(job, executor="processes", checkpoint=amr.Checkpoint(folder))
    return {}


def incremental(scale, repeats):
    paths = data.paths("text", scale, [1] * 101)
    with tempfile.TemporaryDirectory() as saved:
        fresh(fill_checkpoint, paths[:100], saved)
        trials = {"full": (count_files, paths, None), "resumed": (count_files, paths, saved)}
        row = in_turn(trials, repeats)
    name = f"one file added to 100 of {Path(paths[0]).stat().st_size / 1e6:.1f} MB"
    return {name: {**row, "full / resumed": row["full"] / row["resumed"]}}


def suite(run):
    for scale in run.scale, 10 * run.scale:
        inputs_of("sort", scale)
    inputs_of("wordcount", run.scale)
    memory = {
        "one key, 1.5 GB of values, memory=128MB": fresh(hot_key, 10 * run.scale, memory=True),
        "sort to files, memory=256MB": medians(run.repeats, sort_to_files, run.scale, memory=True),
        "the same, ten times the size": fresh(sort_to_files, 10 * run.scale, memory=True),
    }
    half = fresh(word_count, run.scale, 0)["seconds"] / 2
    trials = {"healthy": (word_count, run.scale, 0), "one killed": (word_count, run.scale, half)}
    crash = in_turn(trials, 2 * run.repeats - 1)
    return {
        "within a budget": memory,
        "three quantiles of a field": exact_quantiles(run.scale),
        "a crash, seconds": {
            "word count": {**crash, "ratio": crash["one killed"] / crash["healthy"]}
        },
        "a checkpoint, seconds": incremental(run.scale, run.repeats)
        | incremental(10 * run.scale, 1),
    }
