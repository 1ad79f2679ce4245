"""`amr.Tree`: reducing more values than one call can take."""

import asyncio
import hashlib
import random
import time
import tracemalloc
from functools import partial
from itertools import count

import pytest

import amr
from tests.support import first_time, itself, meet, settled, until


def awaited(function):
    async def on_loop(key, values):
        return function(key, values)

    return on_loop


@pytest.fixture(params=["plain", "async"])
def kind(request):
    return awaited if request.param == "async" else lambda function: function


def under_one_key(value):
    return [("k", value)]


async def awaited_mapper(value):
    return under_one_key(value)


def nested(key, values):
    amr.increment("calls")
    return values


def added(key, values):
    return sum(values)


def digest(key, values):
    """Any change below it shows. Its length varies, as a summary's does."""
    amr.increment("calls")
    text = hashlib.sha256(repr(values).encode()).hexdigest()
    return text[: 10 + int(text[-1], 16)]


async def test_levels_repeat_until_one_value_is_left(executor, kind):
    pairs = [(n, value) for n in (1, 3, 4, 10) for value in range(n)]
    tree = amr.Tree(kind(nested), limit=3)
    result = await amr.run(amr.items(pairs), itself, tree, executor=executor)
    assert result == {
        1: [0],
        3: [0, 1, 2],
        4: [[0, 1, 2], [3]],
        10: [[[0, 1, 2], [3, 4, 5], [6, 7, 8]], [9]],  # a result that is left over waits a level
    }
    assert result.stats.counters == {"calls": 1 + 1 + 3 + 6}


@pytest.mark.parametrize("seed", range(4))
async def test_groups_are_neighbours_within_the_limit(kind, seed):
    rng, limit = random.Random(seed), [10, 100, 100, 7.5][seed]

    def combine(key, spans):
        assert sum(size for _, _, size in spans) <= limit
        assert [span[1] for span in spans[:-1]] == [span[0] for span in spans[1:]]
        return spans[0][0], spans[-1][1], spans[0][2] / 2

    lengths = {key: rng.choice([1, 2, 30, 300]) for key in range(12)}
    sizes = [0, 1, 1, limit / 3, limit / 2, limit * (seed % 2)]
    pairs = [(key, (n, n + 1, rng.choice(sizes))) for key in lengths for n in range(lengths[key])]
    tree = amr.Tree(kind(combine), limit=limit, size=lambda span: span[2])
    result = await amr.run(amr.items(pairs), itself, tree, concurrency=3)
    assert {key: span[:2] for key, span in result.items()} == {
        key: (0, length) for key, length in lengths.items()
    }


async def test_sorted_values_and_a_chain():
    tree = amr.Tree(nested, limit=2)
    job = amr.Job(amr.items([3, 1, 2]), under_one_key, tree, sort_values=True)
    assert await amr.run(job, itself, amr.Collect()) == {"k": [[[1, 2], [3]]]}


async def test_one_keys_async_calls_run_side_by_side():
    barrier, running, peak = asyncio.Barrier(5), 0, 0

    async def combine(key, values):
        nonlocal running, peak
        peak = max(peak, running := running + 1)
        if values[0] == 1:
            await barrier.wait()
        running -= 1
        return sum(values)

    tree = amr.Tree(combine, limit=4)
    assert await amr.run(amr.items([1] * 80), under_one_key, tree, concurrency=5) == {"k": 80}
    assert peak == 5


async def test_one_keys_plain_calls_run_side_by_side(executor, tmp_path):
    def combine(key, values):
        meet(tmp_path, values[0])
        return sum(values)

    tree = amr.Tree(combine, limit=2)
    result = await amr.run(amr.items(range(4)), under_one_key, tree, executor=executor, workers=2)
    assert result == {"k": 6}


async def test_small_keys_go_to_workers_in_batches(executor):
    tree = amr.Tree(lambda key, values: sum(values), limit=4)
    source = amr.items(range(6000))
    result = await amr.run(source, lambda n: [(n // 2, n)], tree, executor=executor)
    assert result == {key: 4 * key + 1 for key in range(3000)}
    assert result.stats._histories()[0].phase("reduce").tasks < 200


async def test_a_key_and_its_levels_may_be_larger_than_memory():
    def mapper(n):
        yield "k", (n, n + 1, b"." * 100_000)

    def combine(key, spans):
        assert spans[0][1] == spans[1][0]
        return spans[0][0], spans[1][1], spans[0][2]

    job = amr.Job(amr.items(range(512)), mapper, amr.Tree(awaited(combine), limit=2))
    tracemalloc.start()
    try:
        result = await amr.run(job, memory="4MB", concurrency=4, workers=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["k"][:2] == (0, 512)
    assert peak < 15e6  # of 51 MB of values


async def test_each_call_is_retried_alone_with_fresh_values(executor, kind):
    tried = set()  # a call is tried again in the process where it failed

    def combine(key, values):
        amr.increment("calls")
        total = sum(values.pop() for _ in list(values))
        if total == 5 and not tried:
            tried.add(total)
            raise OSError
        return total

    tree = amr.Tree(kind(combine), limit=2)
    job = amr.Job(amr.items(range(8)), under_one_key, tree, retries=1, executor=executor)
    result = await amr.run(job)
    assert (result, result.stats.retried, result.stats.counters) == ({"k": 28}, 1, {"calls": 7})


async def test_a_timeout_is_for_each_call(pool, tmp_path):
    def combine(key, values):
        if values == [2, 3] and first_time(tmp_path, "slow"):
            time.sleep(60)
        return sum(values)

    job = amr.Job(amr.items(range(8)), under_one_key, amr.Tree(combine, limit=2), timeout=1)
    result = await amr.run(job, executor=pool, retries=1)
    assert (result, result.stats.retried) == ({"k": 28}, 1)
    with pytest.raises(ValueError, match="timeout cannot stop the reducer combine"):
        await amr.run(job.source, awaited_mapper, job.reducer, timeout=1)


async def test_a_key_fails_once_and_its_other_calls_stop(executor, kind):
    def combine(key, values):
        amr.increment(key)
        if key == "b" and values[0] < 6:
            raise OSError("no")
        return sum(values)

    pairs = [("a", 1), *(("b", n) for n in range(2000)), ("c", 2)]
    job = amr.Job(amr.items(pairs), itself, amr.Tree(kind(combine), limit=2), executor=executor)
    result = await amr.run(job, max_errors=1)
    (error,) = result.stats.errors
    assert (result, error.key, type(error.cause)) == ({"a": 1, "c": 2}, "b", OSError)
    assert result.stats.counters.get("b", 0) < 500
    with pytest.raises(amr.TaskError, match=r"key 'b': the reducer .* failed: OSError: no"):
        await amr.run(job)


@pytest.mark.parametrize(
    ("values", "answer", "size", "message", "paid"),
    [
        (["x" * 6] * 4, "y" * 6, len, "level 1 cannot shrink: no two neighbours among 4", 4),
        (["x" * 6] * 2, "y" * 11, len, "level 1 cannot shrink: one has size 11", 2),
        (["x"] * 50 + ["x" * 11], "", len, "value 51 has size 11, which is over", 0),
        ([1], "", len, "the size function len failed: TypeError", 0),
        ([-1], "", float, "it gave -1.0, which is not a size", 0),
        (["nan"], "", float, "it gave nan, which is not a size", 0),
    ],
)
async def test_a_tree_that_cannot_be_finished(values, answer, size, message, paid):
    calls = []
    tree = amr.Tree(awaited(lambda *_: calls.append(1) or answer), limit=10, size=size)
    with pytest.raises(amr.TaskError, match=f"key 'k': .*{message}"):
        await amr.run(amr.items(values), under_one_key, tree)
    assert len(calls) == paid
    with pytest.raises(amr.TaskError, match="Every key failed"):
        await amr.run(amr.items(values), under_one_key, tree, max_errors=1)


@pytest.mark.parametrize("ordered", [True, False])
async def test_keys_stream_out_as_they_finish(ordered):
    gate, late = asyncio.Event(), "c" if ordered else "a"

    async def combine(key, values):
        if key == late:
            await gate.wait()
        return sum(values)

    pairs = amr.items([(key, 1) for key in "abc" * 5])
    stream = amr.stream(pairs, itself, amr.Tree(combine, limit=2), ordered=ordered)
    assert {await anext(stream), await anext(stream)} == {(k, 5) for k in "abc" if k != late}
    gate.set()
    assert [pair async for pair in stream] == [(late, 5)]


async def test_a_stalled_consumer_stops_the_calls():
    calls = []
    tree = amr.Tree(awaited(lambda key, values: calls.append(key)), limit=2)
    job = amr.Job(amr.items(range(5000)), lambda n: [(n, n)], tree, concurrency=2)
    async with amr.stream(job) as stream:
        await anext(stream)
        assert await settled(lambda: len(calls)) <= 2 * 64 * 2


async def test_cancelling_leaves_nothing(kind):
    calls, tasks = count(), asyncio.all_tasks()
    tree = amr.Tree(kind(lambda key, values: next(calls)), limit=2)
    job = amr.Job(amr.items([30_000]), lambda n: [("k", "." * 20)] * n, tree, memory="1MB")
    running = asyncio.create_task(amr.run(job))
    await until(lambda: next(calls) > 100)
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled() and asyncio.all_tasks() == tasks


async def test_a_function_that_is_a_context_manager(executor):
    class Adder:
        def __enter__(self):
            self.add = sum

        def __exit__(self, *error):
            del self.add

        def __call__(self, key, values):
            return self.add(values)

    tree = amr.Tree(Adder(), limit=2)
    assert await amr.run(amr.items(range(5)), under_one_key, tree, executor=executor) == {"k": 10}


async def calls_made(values, tree, folder, **options):
    job = amr.Job(amr.items(values), under_one_key, tree)
    result = await amr.run(job, checkpoint=amr.Checkpoint(folder), **options)
    assert result == await amr.run(job)
    return result.stats.counters["calls"] - result.stats.reused


@pytest.mark.parametrize("route", ["async", "threads", "pool"])
async def test_a_change_repeats_only_the_calls_above_it(request, tmp_path, route):
    tree = amr.Tree(awaited(digest) if route == "async" else digest, limit=10)
    executor = "threads" if route == "async" else request.getfixturevalue(route)
    made = partial(calls_made, tree=tree, folder=tmp_path, executor=executor)
    values = list(range(1000))
    assert [await made(values), await made(values)] == [111, 0]
    values[123] = -1
    assert await made(values) == 3


@pytest.mark.parametrize("alike", [False, True], ids=["mixed sizes", "one size"])
async def test_groups_fall_back_into_step_after_a_change_of_size(tmp_path, alike):
    rng, tree = random.Random(0), amr.Tree(awaited(digest), limit=200, size=len)
    values = [f"{n:.<{20 if alike else rng.randrange(5, 35)}}" for n in range(1000)]
    first = await calls_made(values, tree, tmp_path)
    assert first <= 1.5 * 111
    changes = [["x"], ["x" * 90]] + ([] if alike else [[], ["new", "values"]])
    repeated = [
        await calls_made([*values[:at], *change, *values[at + 1 :]], tree, tmp_path)
        for at in (0, 333)
        for change in changes
    ]
    assert max(repeated) <= 15 and sum(repeated) / len(repeated) <= 8


async def test_a_new_limit_keeps_the_calls_that_are_the_same(tmp_path):
    assert await calls_made([1, 2], amr.Tree(digest, limit=2), tmp_path) == 1
    assert await calls_made([1, 2], amr.Tree(digest, limit=3), tmp_path) == 0


def test_what_is_refused():
    side, tree = amr.Job(amr.items([1]), under_one_key), amr.Tree(added, limit=2)
    for make, message in [
        (lambda: amr.Tree(added, limit=1), "limit must be at least 2"),
        (lambda: amr.Tree(added, limit=0, size=len), "limit must be above 0"),
        (lambda: amr.Tree(added, limit=2, size=3), "size must be a plain function"),
        (lambda: amr.Tree(amr.Count(), limit=2), "pass it without amr.Tree"),
        (lambda: amr.Tree(lambda key, values: (yield), limit=2), "not yield"),
        (lambda: amr.Job("-", itself, amr.Tree(itself, limit=2)), r"function of \(key, values\)"),
        (lambda: amr.join(side, side, reducer=tree), "a tree takes one side's values"),
        (lambda: amr.live(side.source, itself, tree), "amr.live takes a fold"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            make()
