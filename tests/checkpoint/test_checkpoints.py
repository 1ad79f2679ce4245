"""Never the same work twice, and never anything stale."""

import asyncio
import os
import random
import re
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

import amr
from amr._checkpoint.archive import Archive
from tests.servers import json_api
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


def replaced(fold, **steps):
    vars(fold).update(steps)
    return fold


FOLDS = [
    *(kind(field) for kind in (amr.Sum, amr.Count, amr.Mean, amr.Stdev) for field in "ab"),
    *(kind(field) for kind in (amr.First, amr.Last, amr.Distinct, amr.Collect) for field in "ab"),
    *(kind(field) for kind in (amr.Min, amr.Max, amr.CountDistinct) for field in "ab"),
    *(amr.Max(key=key) for key in ("a", "b", len, str)),
    *(amr.TopK(*arguments) for arguments in ((1, "a"), (1, "b"), (2, "a"), (1, len))),
    *(amr.Quantile(*arguments) for arguments in ((0.5, "a"), (0.5, "b"), (0.9, "a"))),
    amr.CountDistinct("a", exact=False),
    amr.Agg(x=amr.Sum("a"), y=amr.Sum("b")),
    amr.Agg(x=amr.Sum("b"), y=amr.Sum("a")),
    replaced(amr.Count("a"), add=lambda n, row: n + 2),
]
CSV_OPTIONS = [
    *({"names": ["a", "c"]}, {"names": ["c", "a"]}, {"delimiter": ","}, {"quoting": False}),
    *({"quoting": True}, {"escape": "\\"}, {"ragged": True}, {"decimal": ","}, {"located": True}),
    *({"errors": "replace"}, {"max_record": 100}, {"skip": 1}),
]


async def test_each_fold_field_and_option_has_its_own_splits(run, file, tmp_path):
    import pyarrow.parquet

    path, table = file("a,b\n1,2\n3,4\n"), tmp_path / "table"
    await asyncio.to_thread(pyarrow.parquet.write_table, pyarrow.table({"a": [1], "b": [2]}), table)
    sources = [amr.csv(path, **options) for options in CSV_OPTIONS]
    sources += [amr.parquet(table, columns=columns) for columns in (None, ["a"], ["b", "a"])]
    sources += [amr.csv(path).batched(n) for n in (1, 2)] + [amr.lines(path)]
    jobs = [amr.Job(source, lambda it: [(0, it)], listed) for source in sources]
    jobs += [amr.Job(amr.csv(path), amr.by(), fold) for fold in FOLDS]
    jobs += [amr.Job(amr.csv(path), amr.by(*fields), amr.Count()) for fields in ("a", "ab", "ba")]
    windows = amr.Window(1), amr.Window(2), amr.Window(2, lateness=1)
    windows += amr.Window(2, step=1), await asyncio.to_thread(amr.Window, 2, zone="Asia/Tokyo")
    jobs += [amr.Job(path, lambda _: [((1, 0), 1)], amr.Sum(), window=it) for it in windows]
    with closing(await asyncio.to_thread(Archive, tmp_path / "saved")) as other_job:
        await asyncio.to_thread(other_job.open)  # so that nothing is tidied away
        first = [await run(job) for job in jobs]
        assert [result.stats.reused for result in first] == [0] * len(jobs)
        for job, expected in zip(jobs, first, strict=True):
            result = await run(job)
            assert (result, result.stats.reused) == (expected, 1)


@pytest.mark.parametrize("seed", range(4))
async def test_a_file_that_grows_or_is_edited_gives_the_answer_of_a_full_run(run, tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "log"
    reader, end = [amr.lines, amr.csv][seed % 2], rng.choice(["\n", "\r\n"])
    rows = (rng.choice([f"{n},x", f'{n},"a{end}b"', f"{n},y", "bad"]) for n in range(2000))
    whole, size = bytearray(end.join(["n,text", *rows]).encode()), 0
    source = reader(path, located=seed % 4 > 1)
    job = amr.Job(source, lambda it: [(0, it)], listed, max_errors=None if seed != 0 else 0)
    for step in range(9):
        size += rng.randrange(1000, 2000) if step % 3 == 0 else rng.randrange(1, 30)
        while whole[:size].count(b'"') % 2:  # it may end anywhere else
            size += 1
        if edited := step in (4, 7):
            whole[whole.index(b"x", rng.randrange(20, 500))] = ord("z\n"[step % 2])
        path.write_bytes(whole[:size])
        os.utime(path, ns=(step, step))
        result, full = await run(job, split_size=600), await amr.run(job)
        assert result == full
        assert list(map(str, result.stats.errors)) == list(map(str, full.stats.errors))
        assert edited or step % 3 == 0 or result.stats.reused >= size // 600 - 2


async def test_to_tolerate_errors_keeps_the_splits_before_the_first(run, file):
    job = amr.Job(amr.jsonl(file("1\n" * 99 + "broken")), lambda n: [(n, n)], amr.Sum(), workers=1)
    with pytest.raises(amr.InputError):
        await run(job, split_size=20)
    result = await run(job, max_errors=1)
    assert result == {1: 99} and result.stats.reused >= 8


def blob(file):
    yield 0, file.path


async def test_a_web_file_goes_by_its_etag_and_its_secrets_are_not_stored(run, saved, caplog):
    served = {"ETag": "1"}
    with json_api(lambda *_: (200, served["ETag"], served)) as url:
        url = url.replace("://", "://me:hunter2@") + "/a.jsonl?sig=opensesame"
        for etag, reused in ("1", 0), ("1", 1), ("2", 0):
            served["ETag"] = etag
            result = await run(amr.jsonl(url, located=True), lambda it: [(0, it)], listed)
            assert (result[0][0].record, result.stats.reused) == (etag, reused)
        stored = b"".join(path.read_bytes() for path in saved.iterdir())

        async def ask(file):
            yield 0, file

        for mapper in blob, ask:
            assert len((await run(amr.files(url), mapper, listed))[0]) == 1
            stored += b"".join(path.read_bytes() for path in saved.iterdir())
    assert b"hunter2" not in stored and b"opensesame" not in stored
    assert sum("hold the credentials" in message for message in caplog.messages) == 2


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


calls = []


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


async def sample(n):
    yield n, random.random()


async def test_calls_go_only_with_prune_and_only_after_a_success(saved):
    async def reused(items, version=1, prune=False):
        checkpoint = amr.Checkpoint(saved, version=version, prune=prune)
        return (await amr.run(amr.items(items), sample, listed, checkpoint=checkpoint)).stats.reused

    everything = [*range(700), *[0] * 11]
    assert [await reused(everything), await reused([0], version=2)] == [0, 0]
    with pytest.raises(amr.TaskError):
        await reused([object], prune=True)
    assert [await reused([1]), await reused(everything)] == [1, 711]
    assert await reused([0] * 10 + [5], prune=True) == 11
    assert [await reused(everything), await reused([0], version=2)] == [11, 0]


async def test_equal_records_keep_their_own_answers(run):
    first = await run(amr.items([0] * 400), sample, listed)
    more = await run(amr.items([0] * 401), sample, listed, concurrency=3)
    assert (more[0][:400], more.stats.reused, len(set(more[0]))) == (first[0], 400, 401)


async def test_a_call_knows_a_file_by_its_content(run, file):
    async def ask(file):
        yield 0, await asyncio.to_thread(Path(file).read_text)

    for text, time, reused in ("old", 1, 0), ("old", 2, 1), ("new", 2, 0):
        os.utime(path := file(text), ns=(time, time))
        result = await run(amr.files(path), ask, listed)
        assert (result[0], result.stats.reused) == ([text], reused)


async def test_a_trial_with_stream_counts_for_the_run(run, saved):
    trial = amr.stream(amr.items([0, 1]), sample, checkpoint=amr.Checkpoint(saved))
    pairs = {key: value async for key, value in trial}
    assert await run(amr.items([0, 1]), sample, amr.Max()) == pairs


async def test_a_job_of_which_nothing_is_kept_says_so(run, caplog):
    await run(amr.items("a"), words, listed)
    assert "keeps nothing of this job" in caplog.text


def test_a_damaged_index_costs_work_and_a_later_format_is_refused(run, saved, caplog):
    def reused():
        return asyncio.run(run(amr.items(range(3)), sample, listed)).stats.reused

    def change(statement):
        with closing(sqlite3.connect(saved / "index.sqlite", isolation_level=None)) as index:
            index.execute(statement)

    reused()
    change("UPDATE calls SET answer = CAST(answer || 'x' AS BLOB) WHERE rowid = 1")
    assert [reused(), reused()] == [2, 3]
    (saved / "index.sqlite").write_bytes(b"not a database" * 100)
    assert [reused(), reused()] == [0, 3]
    assert "index is damaged" in caplog.text and len([*saved.glob("*.damaged")]) == 1
    change("PRAGMA user_version = 4")
    with pytest.raises(amr.Error, match=r"format 4.*upgrade amr"):
        reused()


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


def test_a_killed_driver_resumes_by_split(tmp_path, saved):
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
    for lines in (
        5,
        197,
        340,
    ):  # before any split is saved, within a later one, and at the end of one
        with subprocess.Popen(script(tmp_path, code), cwd=tmp_path) as driver:
            wait_until(lambda lines=lines: log.stat().st_size >= 4 * lines)
            driver.kill()
    run_script(tmp_path, code)
    mapped = Counter(log.read_text().split())
    assert mapped.total() <= 400 + 3 * 2 * 10  # each kill costs at most a split for each worker
    assert len([*saved.glob("*.split")]) == 40 and not [*saved.glob("*.tmp")]
