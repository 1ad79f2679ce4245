"""Stages that run side by side, each with its own options, and a job's rows as a source."""

import asyncio
import io
import json
import os
import threading
from itertools import count

import pytest

import amr
from tests.support import itself, listed


def numbered(n):
    yield n, n


async def on_loop(pair):
    yield pair


async def numbered_on_loop(n):
    yield n, n


FIRST = pytest.mark.parametrize("first", [numbered, numbered_on_loop])
SECOND = pytest.mark.parametrize("second", [itself, on_loop])


@FIRST
@SECOND
async def test_a_stalled_last_stage_holds_back_an_endless_first(executor, first, second, tmp_path):
    numbers = count()
    chain = amr.Job(amr.Job(amr.items(numbers), first), second)
    options = {"executor": executor, "workers": 2, "temp_dir": tmp_path, "memory": "1MB"}
    async with amr.stream(chain, itself, **options) as stream:
        assert [await anext(stream) for _ in range(300)] == [(n, n) for n in range(300)]
        before = None
        while before != (before := repr(numbers)):  # until it has stopped being read
            await asyncio.sleep(0.1)
    assert next(numbers) < 1_000_000
    assert await asyncio.to_thread(os.listdir, tmp_path) == []


@FIRST
@SECOND
async def test_a_stage_feeds_the_next_though_only_the_end_is_awaited(first, second):
    seen = threading.Event()

    async def numbers():
        yield 0
        assert await asyncio.to_thread(seen.wait, 20)
        yield 1

    def last(pair):
        seen.set()
        yield pair

    chain = amr.Job(amr.Job(amr.items(numbers()), first), second)
    assert await amr.run(chain, last, amr.Sum()) == {0: 0, 1: 1}


async def test_a_joins_sides_run_together():
    both = asyncio.Barrier(2)

    async def meet(n):
        await both.wait()
        yield 0, n

    sides = [amr.Job(amr.items([n]), meet) for n in (1, 2)]
    assert await amr.run(amr.join(*sides, reducer=lambda _, a, b: [*a, *b])) == {0: [1, 2]}


async def test_two_stages_cannot_read_one_open_file():
    side = amr.Job(io.BytesIO(b"a\n"), numbered)
    with pytest.raises(ValueError, match="one open file"):
        await amr.run(amr.join(side, side))


@pytest.mark.parametrize("fault", [0, 1, 2, "cancel"])
async def test_a_failure_or_a_cancel_stops_every_stage(fault, tmp_path):
    flying, under_way = set(), asyncio.Event()

    def stage(number):
        async def call(record):
            n = record[0] if number else record
            flying.add((number, n))
            try:
                if number == 2:
                    under_way.set()
                if n > 5 - number:
                    await under_way.wait()
                    await (asyncio.sleep(0) if number == fault else asyncio.Future())
                    raise KeyError(number)
                return [(n, n)]
            finally:
                flying.remove((number, n))

        return call

    chain = amr.Job(amr.Job(amr.items(count()), stage(0)), stage(1))
    job = asyncio.create_task(amr.run(chain, stage(2), amr.Sum(), temp_dir=tmp_path))
    await under_way.wait()
    if fault == "cancel":
        job.cancel()
    with pytest.raises(asyncio.CancelledError if fault == "cancel" else amr.TaskError):
        await job
    assert not flying and await asyncio.to_thread(os.listdir, tmp_path) == []


def with_pid(pair):
    yield pair[0], (*pair[1], os.getpid())


async def test_each_stage_runs_where_it_says_and_one_worker_serves_them_all():
    lock = threading.Lock()  # which cannot be sent to a process
    chain = amr.items([(n, ()) for n in range(3000)])
    chain = amr.Job(chain, with_pid, executor="processes")
    chain = amr.Job(chain, lambda pair: lock and with_pid(pair), executor="threads")
    chain = amr.Job(amr.Job(chain, with_pid), with_pid, executor="processes")
    result = await amr.run(chain, itself, amr.Last(), executor="processes", workers=1)
    ((first, second, third, fourth),) = set(result.values())
    assert len(result) == 3000 and second == os.getpid() != first == third == fourth


async def test_the_verbs_workers_are_shared_and_a_stages_own_are_not():
    busy, both = threading.Lock(), threading.Barrier(2, timeout=20)

    def alone(pair):
        assert busy.acquire(blocking=False)
        threading.Event().wait(0.001)
        busy.release()
        yield pair

    def meet(n):
        yield both.wait(), n

    chain = amr.Job(amr.items([(n, n) for n in range(50)]), alone)
    assert len(await amr.run(chain, alone, amr.Sum(), workers=1)) == 50
    sides = [amr.Job(amr.items([0]), meet, workers=1) for _ in "ab"]
    assert len(await amr.run(amr.join(*sides, how="outer"), workers=1)) == 2


@pytest.mark.parametrize("reducer", [None, amr.Sum()], ids=["pairs", "sums"])
@pytest.mark.parametrize("places", ["dask pool", "pool dask"])
def test_runs_pass_between_a_cluster_and_this_machine(request, places, reducer):
    first, second = map(request.getfixturevalue, places.split())
    parent = amr.Job(amr.items(range(30_000)), numbered, reducer, executor=first)
    expected = {n: n for n in range(30_000)}
    assert asyncio.run(amr.run(parent, itself, amr.Sum(), executor=second)) == expected
    sides = amr.Job(parent, itself, executor=first), amr.Job(amr.items([1]), numbered)
    joined = amr.join(*sides, reducer=lambda _, a, b: sum(a) + sum(b), executor=second)
    assert asyncio.run(amr.run(joined)) == expected | {1: 2}


async def test_a_stage_has_its_own_checkpoint_or_none_or_the_verbs(tmp_path):
    async def counted(pair):
        yield pair

    own, verbs = amr.Checkpoint(tmp_path / "own"), amr.Checkpoint(tmp_path / "verbs")
    chain = amr.Job(amr.items([(1, 1), (2, 2)]), on_loop, checkpoint=own)
    chain = amr.Job(amr.Job(chain, counted), on_loop, checkpoint=None)
    for checkpoint, reused in (None, [0, 0, 0]), (verbs, [2, 0, 0]), (verbs, [2, 2, 0]):
        result = await amr.run(chain, itself, amr.Sum(), checkpoint=checkpoint)
        assert [stage.reused for stage in result.stats.stages[:3]] == reused


@FIRST
async def test_batches_are_full_however_the_stage_before_is_cut(local_executor, first):
    async def on_loop(batch):
        yield batch[0][0], len(batch)

    batches = amr.Job(amr.items(range(1000)), first).batched(64)
    for mapper in on_loop, lambda batch: [(batch[0][0], len(batch))]:
        sizes = [pair async for pair in amr.stream(batches, mapper, executor=local_executor)]
        assert sizes == [(n, min(64, 1000 - n)) for n in range(0, 1000, 64)]


async def test_a_head_stops_the_stages_before_it():
    chain = amr.Job(amr.Job(amr.items(count()), numbered_on_loop), itself)
    result = await amr.run(chain.rows().head(3), amr.by("key"), amr.Count(), progress=id)
    assert result == {0: 1, 1: 1, 2: 1}


async def test_a_chain_over_a_followed_log(file, tmp_path):
    async def timed(line):
        yield (int(line), "seen"), 1

    log = file("1\n2\n11\n")
    chain = amr.Job(amr.lines(log, follow=True), timed)
    async with amr.stream(chain, itself, amr.Sum(), window=amr.Window(10)) as windows:
        assert await anext(windows) == ((0, "seen"), 2)
    with pytest.raises(ValueError, match="never ends"):
        await amr.run(chain, itself, amr.Sum())
    several = amr.Job(amr.lines(tmp_path, follow=True), timed)
    with pytest.raises(amr.InputError, match="a clock for each"):
        await anext(amr.stream(several, itself, amr.Sum(), window=amr.Window(10)))


async def test_progress_and_the_timeline_name_each_stage(tmp_path):
    seen = []
    chain = amr.Job(amr.Job(amr.items(range(9)), numbered), on_loop)
    stats = (await amr.run(chain, itself, listed, progress=seen.append)).stats
    last = {(it.stage, it.phase, it.function): it.records for it in seen}
    names = [(1, "map", "numbered"), (2, "map", "on_loop"), (3, "map", "itself")]
    assert last == dict.fromkeys([*names, (3, "reduce", "listed")], 9)
    picture = await asyncio.to_thread(stats._repr_svg_)
    assert all(f">{name}</text>" in picture for _, _, name in names)
    await asyncio.to_thread(stats.timeline, tmp_path / "trace.json")
    events = json.loads(await asyncio.to_thread((tmp_path / "trace.json").read_text))["traceEvents"]
    named = [it["args"]["name"] for it in events if it["name"] == "process_name"]
    assert named == ["numbered", "on_loop", "itself, listed"]


async def test_a_stage_goes_by_the_name_of_its_async_step():
    async def embed(x):
        return x

    seen, rows = [], amr.items([{"x": 1}]).derive(y=amr.Batch(embed, limit=2))
    await amr.run(rows, amr.by("y"), amr.Count(), progress=seen.append)
    assert (seen[0].phase, seen[0].function) == ("map", "embed")


def each(key, rows):
    yield from rows


def renamed(key, rows):
    return {"k": "other" if key == 6 else key}


ORDERS = amr.items([{"k": n % 7, "x": n} for n in range(50)])
SHAPES = {
    "sums": (amr.Job(ORDERS, amr.by("k"), amr.Agg(n=amr.Count(), x=amr.Sum("x"))), None),
    "named": (amr.Job(ORDERS, lambda row: [((row["k"], 0), 1)], amr.Sum()), ["k", "zero"]),
    "yielded": (amr.Job(ORDERS, amr.by("k"), each), None),
    "clashing": (amr.Job(ORDERS, amr.by("k"), renamed), None),
    "joined": (amr.join(*[amr.Job(ORDERS, amr.by("k"))] * 2), None),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_jobs_rows_are_those_of_its_result(executor, shape):
    async def on_loop(row):
        yield 0, row

    job, names = SHAPES[shape]
    expected = (await amr.run(job)).rows(names)
    for mapper in on_loop, lambda row: [(0, row)]:
        stream = amr.stream(job.rows(names), mapper, executor=executor)
        assert [row async for _, row in stream] == expected


async def test_steps_follow_the_rows_of_a_job_with_no_reducer(local_executor):
    rows = amr.Job(ORDERS, amr.by("k")).rows().where(lambda x: x < 9).derive(y=lambda k: 6 // k)
    result = await amr.run(rows, amr.by("y"), amr.Count(), executor=local_executor, max_errors=2)
    assert result == {6: 2, 3: 1, 2: 1, 1: 3}
    assert [error.key for error in result.stats.errors] == [0, 0]
