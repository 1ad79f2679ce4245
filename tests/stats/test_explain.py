"""`Stats.explain` and `Stats.timeline`."""

import asyncio
import json
import os
import pickle
import random
import time
from collections import Counter
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from xml.etree import ElementTree

import pytest

import amr
from amr._observers.events import Began, Ended, Mishap, Worked
from amr._observers.ledger import Ledger
from amr._observers.recorder import Recorder
from amr._operators.tally import Tally
from amr._operators.task import MapChunks, MapFeed, Reduce, Task
from amr._plan import Wanted, compile_plan
from tests.support import ROOT, first_time, itself, words


def titles(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}title")]


def events_of(stats, folder):
    stats.timeline(folder / "trace.json")
    return json.loads((folder / "trace.json").read_text())["traceEvents"]


def total(key, values):
    return sum(values)


async def test_every_task_has_a_bar(executor, file, tmp_path):
    path = file("a b c d e f\n" * 10_000)
    job = amr.Job(path, words, total, split_size=20_000, partitions=1, workers=2)
    stats = (await amr.run(job, executor=executor)).stats
    lines = stats.explain().splitlines()
    assert lines[0].startswith("10,000 records (120.0 kB) → 6 keys in ")
    assert [line.split()[0] for line in lines[1:5]] == ["map", "reduce", "deliver", "largest"]
    assert "6 tasks; 2 workers" in lines[1] and "partition 0 of 1, with 100%" in lines[4]
    await asyncio.to_thread(stats.timeline, tmp_path / "job.svg")
    assert (svg := (tmp_path / "job.svg").read_text()) == stats._repr_svg_()
    assert Counter(title.split(":")[0] for title in titles(svg))["map"] == 6
    events = await asyncio.to_thread(events_of, stats, tmp_path)
    lanes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert list(lanes.values()) == ["phases", "worker 1", "worker 2"]
    for lane in lanes:
        spans = sorted((e["ts"], e["dur"]) for e in events if e["tid"] == lane and e["ph"] == "X")
        assert all(start + length <= later for (start, length), (later, _) in pairwise(spans))


def unlucky(folder, line):
    if line == "die" and first_time(folder, line):
        os._exit(1)
    if line == "raise" and first_time(folder, line):
        raise OSError
    yield line, "x" * 50_000


async def test_mishaps_are_shown(file, tmp_path):
    result = await amr.run(
        file("die\nraise\n"),
        partial(unlucky, tmp_path),
        amr.Collect(),
        executor="processes",
        workers=1,
        retries=1,
        memory="100KB",
    )
    text = result.stats.explain()
    assert "retried  1 call, 1 lost worker" in text and "\nspilled  " in text
    shown = {title.split(":")[0].split(",")[0] for title in titles(result.stats._repr_svg_())}
    assert shown >= {"call retried", "worker lost", "spill"}


async def test_a_chain_with_an_async_stage():
    async def passed_on(pair):
        return [pair]

    first = amr.Job(amr.items(["a b", "b"]), words, amr.Sum())
    stats = (await amr.run(first, passed_on, amr.Sum())).stats
    assert "\nreduce 1 " in stats.explain() and "async calls" in stats.explain()
    assert ">caller<" in stats._repr_svg_() and ">caller<" not in stats.stages[0]._repr_svg_()
    assert "async calls" not in stats.stages[0].explain()


async def test_names_stay_text(file):
    def mapper(line):
        yield line, 1

    mapper.__name__ = mapper.__qualname__ = "</title><script>\x00"
    stats = (await amr.run(file("a", "<b>&\x1b\udcff.txt"), mapper, amr.Sum())).stats
    shown = " ".join(titles(stats._repr_svg_().encode()))
    assert r"</title><script>\x00" in shown and r"<b>&\x1b\udcff.txt" in shown


async def test_pickles():
    stats = (await amr.run(amr.items([("a", 1)]), itself, amr.Sum())).stats
    copy = pickle.loads(pickle.dumps(stats))
    assert (copy, copy.explain(), copy._repr_svg_()) == (stats, stats.explain(), stats._repr_svg_())
    assert json.loads(json.dumps(asdict(stats)))["records"] == 1


def test_stats_without_a_history(tmp_path):
    old = pickle.loads((ROOT / "tests/stored/result.pickle").read_bytes()).stats
    assert old.explain().startswith(f"{old.records:,} record") and old._repr_svg_() is None
    with pytest.raises(ValueError, match="no timeline"):
        old.timeline(tmp_path / "old.svg")
    with pytest.raises(ValueError, match=r"must end in \.svg"):
        old.timeline(tmp_path / "old.png")


# Below, events are made up, so that no test depends on how fast or how busy the machine is.


def listening(job, workers=2):
    plan = compile_plan(job, Wanted.AT_THE_END).for_workers(workers, 0)
    ledger = Ledger(plan)
    recorder = Recorder(plan, [workers] * len(plan.stages), ledger.stats)
    return ledger, lambda event: (ledger.notify(event), recorder.notify(event))


def many_tasks(count, workers):
    ledger, emit = listening(amr.Job("in", words, amr.Sum()), workers)
    rng, clocks = random.Random(1), [time.perf_counter()] * workers
    emit(Began(0, "map", clocks[0], None, None))
    for number in range(count):
        worker, seconds = number % workers, rng.uniform(0.01, 0.05)
        began, clocks[worker] = clocks[worker], clocks[worker] + seconds
        tally = Tally(records=10, retried=number % 100 == 0)
        emit(Worked(0, tally, Task(0, MapChunks([])), worker, began, clocks[worker], seconds))
        if number % 10_000 == 5000:
            emit(Mishap(0, "backup", worker, began))
    return ledger.stats


@pytest.mark.parametrize(("count", "workers"), [(20_000, 4), (10_000, 500)])
def test_any_job_takes_the_same_room(tmp_path, count, workers):
    """Bars are merged past 2,000. With a bar for each of these tasks, both sizes would be over."""
    stats = many_tasks(count, workers)
    assert len(pickle.dumps(stats)) < 200_000 and len(stats._repr_svg_().encode()) < 1_000_000
    counts = Counter()
    for event in events_of(stats, tmp_path):
        counts[event["name"]] += event["args"].get("count", 0)
    assert +counts == {"map": count, "retry": count // 100, "backup": count // 10_000}


async def asks(record):
    return []


def advice(job, *, cpu=10, runs=4, reducing=0.01, pairs=10**7, crowded=0, retried=0):
    """For a map phase of ten seconds, in which two workers were busy with two tasks each."""
    ledger, emit = listening(job)
    now = time.perf_counter()
    emit(Began(0, "map", now, None, None))
    task = Task(0, MapFeed(None, None) if job.mapper is asks else MapChunks([]))
    for worker, began in (0, now), (1, now), (0, now + 5), (1, now + 5):
        tally = Tally(10**7 // 4, pairs // 4, spilled=1, retried=retried, crowded=crowded / 4)
        emit(Worked(0, tally, task, worker, began, began + 5, 5, cpu / 4, runs))
    emit(Ended(0, "map", now := now + 10, True))
    emit(Began(0, "reduce", now, None, None))
    task = Task(0, Reduce(0), size=1)
    emit(Worked(0, Tally(keys=1000), task, 0, now, now + reducing, reducing, reducing))
    return ledger.stats.explain().partition("\nadvice ")[2].strip()


def test_advice(monkeypatch):
    monkeypatch.setattr("amr._observers.recorder.cores", lambda: 2)
    monkeypatch.setattr("amr._observers.recorder.has_gil", lambda: True)
    on_threads = amr.Job("in", words, amr.Sum())
    assert advice(on_threads).startswith('use executor="processes": tasks spent 50% ')
    assert not advice(on_threads, cpu=19) and not advice(on_threads, cpu=0.1)
    folded = amr.Job("in", words, amr.Sum(), executor="processes")
    assert not advice(folded) and not advice(folded, reducing=3) and not advice(folded, runs=400)
    assert advice(folded, runs=400, reducing=3).startswith("raise memory=")
    reduced = amr.Job("in", words, total, executor="processes")
    assert "use a fold" in advice(reduced, reducing=3)
    assert not advice(reduced) and not advice(reduced, reducing=3, pairs=2000)
    rows = amr.Job(amr.csv("in"), words, amr.Sum())
    assert "use amr.by" in advice(rows) and "use amr.by" not in advice(rows, pairs=10**6)
    assert not advice(amr.Job(amr.csv("in"), amr.by("a"), amr.Count()))
    calls = amr.Job("in", asks, amr.Sum())
    assert advice(calls, crowded=9).startswith("raise concurrency=")
    assert not advice(calls) and not advice(calls, crowded=9, retried=1)
