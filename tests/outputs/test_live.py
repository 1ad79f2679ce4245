"""`amr.live`: producers and consumers at once."""

import asyncio
import operator
import threading
from datetime import timedelta
from itertools import count

import pytest

import amr
from tests.support import itself, listed, reference, settled, until, words


async def from_queue(queue):
    while (item := await queue.get()) is not None:
        yield item


@pytest.mark.parametrize("buffer", [1, 10])
async def test_the_result_is_that_of_a_run(executor, file, buffer):
    lines = [f"{n % 7} {n % 300}" for n in range(5000)]

    def mapper(line):
        yield tuple(line.split())

    job = amr.Job(file("\n".join(lines)), mapper, amr.Collect(), partitions=3, memory="50KB")
    async with amr.live(job, executor=executor, buffer=buffer) as view:
        result = await view.result()
    assert list(result.items()) == reference(lines, mapper, listed)
    assert result.partitions == (await amr.run(job)).partitions
    assert (result.stats.records, result.stats.keys) == (5000, 7)


async def test_snapshots_and_changes_over_an_endless_source(executor):
    queue = asyncio.Queue()
    async with amr.live(
        amr.items(from_queue(queue)), words, amr.Collect(), executor=executor
    ) as view:
        changes = aiter(view)
        assert await view.snapshot() == {}
        queue.put_nowait("b")
        assert await anext(changes) == ("b", [1])
        before = await view.snapshot()
        for line, change in ("a", ("a", [1])), ("b b", ("b", [1, 1, 1])):
            queue.put_nowait(line)
            assert await anext(changes) == change
        assert list((await view.snapshot()).items()) == [("a", [1]), ("b", [1, 1, 1])]
        assert before == {"b": [1]}
        await changes.aclose()
    with pytest.raises(amr.Error, match="stopped before its end"):
        await view.result()


async def test_changes_are_coalesced_and_an_unread_view_does_not_block():
    async def mapper(n):
        yield n % 3, 1

    async with amr.live(amr.items(range(3000)), mapper, amr.Sum(), buffer=1) as view:
        await view.result()
        assert sorted([change async for change in view]) == [(0, 1000), (1, 1000), (2, 1000)]


async def test_following_to_the_end_gives_the_final_values():
    async with amr.live(amr.items(range(20_000)), lambda n: [(n % 5, 1)], amr.Sum()) as view:
        assert {key: value async for key, value in view} == dict.fromkeys(range(5), 4000)


async def test_a_slow_fold_slows_the_mappers():
    gate, pulled = threading.Event(), 0

    def endless():
        nonlocal pulled
        for pulled in count(1):  # noqa: B007
            yield "k", 1

    fold = amr.Fold(start=int, add=int.__add__, merge=lambda a, b: gate.wait() and a + b)
    async with amr.live(amr.items(endless()), itself, fold, buffer=2, workers=2) as view:
        stalled = await settled(lambda: pulled)
        assert stalled <= (2 + 2 * 2 + 3) * 10_000
        gate.set()
        async for _, value in view:
            if value > stalled:
                break


async def test_a_failure_reaches_whoever_looks_or_else_the_exit():
    job = amr.Job(amr.items([1, 0]), lambda n: [(1 / n, n)], amr.Sum())
    async with amr.live(job) as view:
        with pytest.raises(amr.TaskError, match="item 2"):
            await view.result()
        with pytest.raises(amr.TaskError, match="item 2"):
            [change async for change in view]
    with pytest.raises(amr.TaskError, match="item 2"):
        async with amr.live(job):
            await settled(lambda: len(asyncio.all_tasks()))


async def test_a_failed_key_is_left_out_under_max_errors():
    pairs = [("bad", 1), ("good", 1), *[("bad", "x"), ("bad", 1)] * 50, ("good", 1)]
    async with amr.live(amr.items(pairs), itself, amr.Sum(), max_errors=1) as view:
        result = await view.result()
    assert result == {"good": 2}
    assert [error.key for error in result.stats.errors] == ["bad"]


async def test_keys_and_failed_keys_are_counted_once_and_without_a_look():
    queue = asyncio.Queue()
    async with amr.live(amr.items(from_queue(queue)), itself, amr.Sum(), max_errors=2) as view:
        for pair, keys, failed in [
            (("a", 1), 1, 0),
            (("b", 1), 2, 0),
            (("a", timedelta(1)), 1, 1),  # which fails only when the two states meet
            (("c", "text"), 1, 2),
            (("a", "text"), 1, 2),
            (("d", 1), 2, 2),
        ]:
            queue.put_nowait(pair)
            await until(lambda k=keys, f=failed: (view.stats.keys, view.stats.failed) == (k, f))
        assert await view.snapshot() == {"b": 1, "d": 1}
        queue.put_nowait(None)
        result = await view.result()
    assert (result.stats.keys, [error.key for error in result.stats.errors]) == (2, ["a", "c"])


async def test_a_finish_that_fails_for_now_costs_nothing_until_the_end():
    fold = amr.Fold(start=int, add=operator.add, merge=operator.add, finish=lambda n: 1 / n)
    queue = asyncio.Queue()
    async with amr.live(amr.items(from_queue(queue)), itself, fold, max_errors=1) as view:
        for pair in ("a", 0), ("b", 0), ("c", 1):
            queue.put_nowait(pair)
        await until(lambda: view.stats.keys == 3)
        assert (await view.snapshot(), view.stats.failed) == ({"c": 1}, 0)
        queue.put_nowait(("a", 2))
        queue.put_nowait(None)
        assert (await view.result(), view.stats.failed) == ({"a": 0.5, "c": 1}, 1)


async def test_a_reader_that_falls_behind_hears_once_of_just_the_keys_that_changed():
    def spread(keys):
        return [(f"{key:040}", 1) for key in keys]

    queue = asyncio.Queue()
    async with amr.live(amr.items(from_queue(queue)), spread, amr.Sum(), partitions=1) as view:
        changes = aiter(view)
        queue.put_nowait(range(20_000))  # many pages
        assert [await anext(changes) for _ in range(20_000)] == spread(range(20_000))
        for n in range(40):
            queue.put_nowait([0, n * 499 + 1])
            await until(lambda n=n: view.stats.records == n + 2)
        queue.put_nowait(None)
        await view.result()
        expected = [(f"{0:040}", 41), *((f"{n * 499 + 1:040}", 2) for n in range(40))]
        assert [change async for change in changes] == expected


async def test_only_the_latest_errors_of_an_endless_source_are_kept():
    queue = asyncio.Queue()
    source = amr.items(from_queue(queue))
    async with amr.live(source, lambda n: 1 / 0, amr.Sum(), max_errors=None) as view:
        for n in range(12_000):
            queue.put_nowait(n)
        await until(lambda: view.stats.failed == 12_000)
    lines = [error.line for error in view.stats.errors]
    assert 10_000 <= len(lines) < 11_000
    assert lines == list(range(12_001 - len(lines), 12_001))
