"""Never the same work twice, and never anything stale."""

import asyncio
import os
import random
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

import amr
from tests.support import listed, run_script, script, wait_until, words


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "saved"


@pytest.fixture
def run(saved):
    return partial(amr.run, checkpoint=amr.Checkpoint(saved), split_size="1MB")


def counted(line):
    amr.increment("lines")
    return [(word, line) for word in line.split()]


async def test_only_new_and_changed_files_are_mapped(local_executor, run, file, saved, tmp_path):
    for name in "bcd":
        file(f"{name} all", f"in/{name}")
    job = amr.Job(tmp_path / "in", counted, listed, executor=local_executor)
    assert (await run(job)).stats.reused == 0
    assert (await run(job, workers=3, split_size=2)).stats.reused == 3
    file("a all", "in/a")
    os.utime(file("C all", "in/c"), ns=(1, 1))
    (tmp_path / "in/d").unlink()
    result, full = await run(job), await amr.run(job)
    assert result == full and result["all"] == ["a all", "b all", "C all"]
    assert (result.stats.reused, result.stats.counters, result.stats.records) == (
        1,
        {"lines": 3},
        3,
    )
    assert len([*saved.glob("*.split")]) == 3, "outdated entries are removed"


@dataclass
class Scaled:
    factor: int

    def __call__(self, line):
        yield line, self.factor


def scaled(factor, line):
    yield line, factor


def closure(bound):
    return lambda line: [(line, str(bound))]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"mapper": lambda line: [(line, 1)]}, {"mapper": lambda line: [(line, 2)]}),
        ({"mapper": partial(scaled, 1)}, {"mapper": partial(scaled, 1.0)}),
        ({"mapper": Scaled(1)}, {"mapper": Scaled(2)}),
        ({"mapper": Scaled(1).__call__}, {"mapper": Scaled(2).__call__}),
        ({"mapper": closure({"a": [1]})}, {"mapper": closure({"a": [2]})}),
        ({"mapper": closure(re.compile("a"))}, {"mapper": closure(re.compile("a", re.I))}),
        ({"reducer": amr.Sum()}, {"reducer": amr.Count()}),
        ({"reducer": amr.Min()}, {"reducer": amr.Max()}),
        ({"reducer": amr.TopK(1)}, {"reducer": amr.TopK(2)}),
        ({}, {"partitions": 3}),
        ({}, {"sort_values": True}),
        ({"partitioner": lambda key, n: 0}, {"partitioner": lambda key, n: 1}),
        ({}, {"encoding": "latin-1"}),
        ({}, {"version": 2}),
    ],
)
async def test_nothing_stale_is_reused(file, saved, before, after):
    path = file("a")

    async def reused(mapper=words, reducer=listed, encoding="ascii", version=1, **options):
        source, checkpoint = (
            amr.lines(path, encoding=encoding),
            amr.Checkpoint(saved, version=version),
        )
        return (
            await amr.run(source, mapper, reducer, checkpoint=checkpoint, **options)
        ).stats.reused

    assert [await reused(**options) for options in (before, before, after)] == [0, 1, 0]


async def test_a_damaged_entry_is_recomputed(run, file, saved):
    job = amr.Job(file("a b a"), words, amr.Sum())
    await run(job)
    (entry,) = saved.glob("*.split")
    whole = entry.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 5)
    ]
    for damaged in b"", whole[:-1], whole + b"x", *flipped:
        entry.write_bytes(damaged)
        result = await run(job)
        assert (result, result.stats.reused) == ({"a": 2, "b": 1}, 0)
    assert (await run(job)).stats.reused == 1


async def test_other_files_in_the_folder_are_kept(run, file):
    mine = file("mine", "saved/notes.amr")
    await run(file("a"), words, listed)
    assert Path(mine).read_text() == "mine"


async def test_bad_records_are_remembered_but_failed_calls_are_tried_again(run, file):
    paths = [file("1\nbroken", "a"), file("0", "b")]
    job = amr.Job(amr.jsonl(paths), lambda n: [(1 / n, 1)], listed)
    first, second = [(await run(job, max_errors=2)).stats for _ in range(2)]
    assert (second.reused, set(map(str, second.errors))) == (1, set(map(str, first.errors)))
    with pytest.raises(amr.InputError, match="line 2"):
        await run(amr.jsonl(paths[0]), job.mapper, listed)


calls = []  # a global, since what is bound to a function is part of its identity


async def paid_mapper(n):
    calls.append(n)
    amr.increment("paid")
    if n == 5 and calls.count(5) == 1:
        raise OSError
    yield n % 2, n


async def paid_reducer(key, values):
    calls.append(f"key {key}")
    return [value async for value in values]


async def test_async_calls_are_paid_for_once(run):
    calls.clear()
    job = partial(run, mapper=paid_mapper, reducer=paid_reducer, concurrency=1)
    with pytest.raises(amr.TaskError):
        await job(amr.items(range(8)))
    await job(amr.items(range(8)))
    result = await job(amr.items([8, *range(8)]))
    assert result == {0: [8, 0, 2, 4, 6], 1: [1, 3, 5, 7]}
    assert calls == [0, 1, 2, 3, 4, 5, 5, 6, 7, "key 0", "key 1", 8, "key 0"]
    assert (result.stats.counters, result.stats.reused) == ({"paid": 9}, 9)


async def test_streams_chains_and_live_views_reuse_map_output(file, saved):
    job = amr.Job(file("b a b"), words, checkpoint=amr.Checkpoint(saved), workers=1)
    for reused in 0, 1:
        stream = amr.stream(job)
        assert ([key async for key, _ in stream], stream.stats.reused) == ([*"bab"], reused)
    for reused in 0, 1:
        async with amr.live(job.source, words, amr.Sum(), **job.options) as view:
            assert (await view.result(), view.stats.reused) == ({"a": 1, "b": 2}, reused)
    counts = amr.Job(job.source, words, amr.Sum())
    result = await amr.run(counts, lambda pair: [pair[::-1]], listed, **job.options)
    assert (result, result.stats.reused) == ({1: ["a"], 2: ["b"]}, 1)


async def test_two_jobs_on_one_folder(local_executor, run, file):
    paths = [file(f"{n} all", f"in/{n}") for n in range(20)]
    jobs = [amr.Job(paths, mapper, listed) for mapper in (words, words, counted)]
    expected = [await amr.run(job) for job in jobs]
    for _ in range(3):
        assert (
            await asyncio.gather(*(run(job, executor=local_executor) for job in jobs)) == expected
        )


@pytest.mark.parametrize("seed", range(2))
def test_a_killed_driver_resumes_by_split(tmp_path, saved, seed):
    (tmp_path / "in").write_text("".join(f"{n:03}\n" for n in range(400)))
    code = """
        import asyncio, dataclasses, time, amr

        @dataclasses.dataclass
        class Box:
            n: int

        def mapper(line):
            with open("log", "a") as log:
                print(line, file=log)
            time.sleep(0.004)
            amr.increment("lines")
            yield int(line) % 3, Box(int(line))

        job = amr.Job("in", mapper, amr.Collect(), split_size=40, workers=2, temp_dir=".")
        result = asyncio.run(amr.run(job, executor="processes", checkpoint=amr.Checkpoint("saved")))
        assert result == {key: [Box(n) for n in range(key, 400, 3)] for key in range(3)}
        assert result.stats.counters == {"lines": 400}
    """
    (log := tmp_path / "log").touch()
    for lines in sorted(random.Random(seed).sample(range(350), 3)):
        with subprocess.Popen(script(tmp_path, code), cwd=tmp_path) as driver:
            wait_until(lambda lines=lines: log.stat().st_size >= 4 * lines)
            driver.kill()
    run_script(tmp_path, code)
    mapped = Counter(log.read_text().split())
    assert mapped.total() <= 400 + 3 * 2 * 10  # each kill costs at most a split for each worker
    assert len([*saved.glob("*.split")]) == 40 and not [*saved.glob("*.tmp")]
