"""Saving and replaying async calls, and coming back to a log that has grown."""

import shutil
import tempfile
import time

from benchmarks import data
from benchmarks.jobs import words
from benchmarks.measure import Stopwatch, fresh, medians


async def ask(n):
    return [(n, f"answer {n} " * 20)]


async def calls(folder, count, reused, concurrency=32):
    import amr

    job = amr.Job(amr.items(range(count)), ask, concurrency=concurrency)
    stream, times = amr.stream(job, checkpoint=amr.Checkpoint(folder)), []
    began = time.perf_counter()
    async for _ in stream:
        times.append(time.perf_counter() - began)
    assert (len(times), stream.stats.reused) == (count, reused)
    return {"first answer, s": times[0], "calls a second": count / times[-1]}


async def count_words(path, folder):
    import amr

    checkpoint = folder and amr.Checkpoint(folder)
    with Stopwatch() as watch:
        result = await amr.run(path, words, amr.Sum(), executor="processes", checkpoint=checkpoint)
    return {"seconds": watch.seconds, "splits reused": result.stats.reused}


def suite(run):
    count = int(100_000 * run.scale)
    with tempfile.TemporaryDirectory() as folder:
        answers = {
            "saved": fresh(calls, folder, count, 0),
            "replayed": medians(run.repeats, calls, folder, count, count),
            "replayed, concurrency=1": medians(run.repeats, calls, folder, count, count, 1),
        }
        log = shutil.copy(data.paths("text", run.scale, [100])[0], folder)
        grown = {"no checkpoint": fresh(count_words, log, None)}
        grown["first run"] = fresh(count_words, log, folder)
        with open(log, "a") as file:
            file.write("one more line\n" * count)
        grown["after an append"] = fresh(count_words, log, folder)
    return {f"{count:,} calls": answers, "a log that grows": grown}
