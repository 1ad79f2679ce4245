"""For each piece of advice, a job that is given it, before and after; and what recording costs."""

import asyncio
import statistics
import time
from unittest.mock import patch

from benchmarks import data, everyday
from benchmarks.jobs import words
from benchmarks.measure import Stopwatch, digest, fresh, warm


def total(word, counts):
    return sum(counts)


def station(row):
    yield row["station"], float(row["degrees"])


async def look_up(number):
    await asyncio.sleep(0.05)
    return [(number % 10, 1)]


def cases(scale):
    """Each is a job as a user might first write it, and the same with the advice taken."""
    import amr

    def text():
        return [warm(path) for path in data.paths("text", scale)]

    def stations():
        return amr.csv(warm(everyday.path_of("stations.csv", scale)))

    def on_processes(*job, **options):
        return amr.Job(*job, executor="processes", **options)

    calls = amr.items(range(int(2000 * scale)))
    return {
        "processes": lambda taken: amr.Job(
            text(), words, amr.Sum(), executor="processes" if taken else "threads"
        ),
        "fold": lambda taken: on_processes(text(), words, amr.Sum() if taken else total),
        "amr.by": lambda taken: on_processes(
            stations(), *(amr.by("station"), amr.Max("degrees")) if taken else (station, amr.Max())
        ),
        "memory": lambda taken: on_processes(
            text(), words, amr.Sum(), memory="1GB" if taken else "2MB"
        ),
        "concurrency": lambda taken: amr.Job(
            calls, look_up, amr.Sum(), concurrency=256 if taken else 32
        ),
    }


async def attempt(case, scale, taken):
    import amr

    job = cases(scale)[case](taken)
    with Stopwatch() as watch:
        result = await amr.run(job)
    change = result.stats.explain().partition("\nadvice ")[2].partition(":")[0]
    given = min((name for name in cases(scale) if name in change), key=change.index, default="none")
    return {"seconds": watch.seconds, "advice": given, "digest": digest(result.items())}


def before_and_after(case, run):
    rounds = [
        [fresh(attempt, case, run.scale, taken) for taken in (False, True)]
        for _ in range(run.repeats)
    ]
    if len({result["digest"] for round in rounds for result in round}) > 1:
        raise RuntimeError(f"the results differ: {rounds}")
    row = {}
    for name, results in zip(["before", "after"], zip(*rounds, strict=True), strict=True):
        row[f"seconds {name}"] = statistics.median(result["seconds"] for result in results)
        row[f"advice {name}"] = ", ".join(sorted({result["advice"] for result in results}))
    return row | {"before / after": row["seconds before"] / row["seconds after"]}


async def recording(scale, split_size):
    """The recorder's own time, since a difference of two runs is lost in their noise."""
    import amr
    from amr._observers.recorder import Recorder

    notify, spent = Recorder.notify, []

    def timed(self, event):
        began = time.thread_time()
        notify(self, event)
        spent.append(time.thread_time() - began)

    paths = [warm(path) for path in data.paths("text", scale)]
    with patch.object(Recorder, "notify", timed), Stopwatch() as watch:
        await amr.run(paths, words, amr.Sum(), executor="processes", split_size=split_size)
    share = 100 * sum(spent) / watch.seconds
    return {"events": len(spent), "µs each": 1e6 * statistics.mean(spent), "% of the job": share}


def suite(run):
    sizes = {"word count": None, "in splits of 16 KB": "16KB"}
    return {
        "advice": {case: before_and_after(case, run) for case in cases(run.scale)},
        "recording": {name: fresh(recording, run.scale, size) for name, size in sizes.items()},
    }
