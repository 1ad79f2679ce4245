"""Lost workers, retries, timeouts and tolerated errors."""

import asyncio
import os
import random
import re
import signal
import threading
import time
from collections import Counter

import pytest

import amr
from tests.support import first_time, itself, listed, records_of, reference, words


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("seed", range(3))
async def test_workers_killed_at_random(file, tmp_path, seed):
    rng = random.Random(seed)
    lines = [f"{n} {rng.randrange(50)}" for n in range(2000)]
    fatal = {*rng.sample(lines, 2), *map(str, rng.sample(range(50), 2))}

    def pairs(line):
        yield tuple(reversed(line.split()))

    def mapper(line):
        amr.increment("mapped")
        yield from pairs(line)
        if line in fatal and first_time(tmp_path, line):
            die()

    def reducer(key, values):
        amr.increment("reduced")
        if key in fatal and first_time(tmp_path, key):
            die()
        return list(values)

    path = file("\n".join(lines))
    result = await amr.run(path, mapper, reducer, executor="processes", memory="40KB")
    assert list(result.items()) == reference(lines, pairs, listed)
    assert (result.stats.counters, result.stats.retried) == ({"mapped": 2000, "reduced": 50}, 4)


@pytest.mark.parametrize(("end", "how"), [(die, "SIGKILL"), (lambda: os._exit(3), "code 3")])
async def test_a_task_that_keeps_killing_its_worker(file, tmp_path, end, how):
    def mapper(line):
        with open(tmp_path / "log", "a") as log:
            print(line, file=log)
        if line == "bad":
            end()

    paths = [file("harmless", "a"), file("bad", "b")]
    with pytest.raises(amr.TaskError, match=f"died 3 times.*{how}") as caught:
        await amr.run(paths, mapper, listed, executor="processes", workers=1)
    assert caught.value.path == paths[1]
    assert Counter((tmp_path / "log").read_text().split()) == {"harmless": 1, "bad": 3}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("reducer", [listed, amr.Count()])
async def test_a_failed_call_leaves_no_trace(executor, file, is_async, reducer):
    tries = Counter()

    def plain(line):
        tries[line] += 1
        amr.increment("calls")
        yield line, 1
        yield "all", 1
        if line == "bad" or (line == "flaky" and tries[line] < 3):
            raise OSError(line)

    async def on_loop(line):
        for pair in plain(line):
            yield pair

    path = file("good\nflaky\nbad\n")
    mapper = on_loop if is_async else plain
    result = await amr.run(path, mapper, reducer, executor=executor, retries=2, max_errors=1)
    assert list(result.items()) == reference(["good all flaky all"], words, reducer)
    stats, (error,) = result.stats, result.stats.errors
    assert (stats.counters, stats.retried, stats.pairs) == ({"calls": 2}, 4, 4)
    assert (error.path, error.line, repr(error.cause)) == (path, 3, "OSError('bad')")


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_retried_reducer_rereads_its_values(executor, is_async):
    tried = set()

    def plain(key, values):
        seen = sum(map(len, values))
        if key not in tried:
            tried.add(key)
            raise OSError
        return seen

    async def on_loop(key, values):
        return plain(key, [value async for value in values])

    pairs = amr.items([("hot", "x" * 1000)] * 600 + [("small", "x")])
    retry = amr.Retry(1, on=OSError, backoff=0.001)
    result = await amr.run(
        pairs, itself, on_loop if is_async else plain, executor=executor, retries=retry
    )
    assert (result, result.stats.retried) == ({"hot": 600_000, "small": 1}, 2)


async def test_only_the_named_errors_are_retried():
    calls = []
    with pytest.raises(amr.TaskError):
        retry = amr.Retry(5, on=(OSError, TimeoutError))
        await amr.run(amr.items([0]), lambda n: calls.append(n) or 1 / n, listed, retries=retry)
    assert calls == [0]


async def test_parser_mapper_and_reducer_failures_are_all_listed(executor, file):
    path = file('["a", 1]\nbroken\n["b", 0]\n7\n["c", 2]\n')
    job = amr.Job(amr.jsonl(path), lambda pair: [tuple(pair)], lambda key, values: 2 / next(values))
    result = await amr.run(job, executor=executor, max_errors=None, split_size=9)
    assert result == {"a": 2, "c": 1}
    assert [(type(e), e.line, e.key, type(e.cause).__name__) for e in result.stats.errors] == [
        (amr.InputError, 2, None, "JSONDecodeError"),
        (amr.TaskError, 4, None, "TypeError"),
        (amr.TaskError, None, "b", "ZeroDivisionError"),
    ]
    with pytest.raises(amr.TaskError, match="max_errors=2"):
        await amr.run(job, executor=executor, max_errors=2, split_size=9)


async def test_failures_are_listed_by_place_whichever_task_ends_first(executor, file):
    def mapper(line):
        time.sleep(0.2 if line == "slow" else 0)
        return [(int(line), 1)]

    path = file("slow\n" + "fast\n" * 11 + "1")
    options = {"executor": executor, "max_errors": None, "split_size": 5}
    result = await amr.run(path, mapper, listed, **options)
    assert [error.line for error in result.stats.errors] == list(range(1, 13))


async def test_bad_rows_can_be_skipped_but_an_open_quote_cannot(file):
    def run(text):
        return amr.run(amr.csv(file(text)), lambda row: [(row["a"], 1)], listed, max_errors=None)

    result = await run('a,b\n1,2,3\n"4"x,5\n6,7\n')
    assert (result, [error.line for error in result.stats.errors]) == ({"6": [1]}, [2, 3])
    with pytest.raises(amr.InputError, match="line 2"):
        await run('a,b\n1,"2\n3,4\n')


@pytest.mark.parametrize("split_size", [2, 100])
async def test_a_fold_that_fails_fails_its_key(executor, file, split_size):
    def mapper(line):
        yield from [("good", 1), ("bad", "text" if line == "2" else 1)]

    job = amr.Job(file("1\n2\n3\n"), mapper, amr.Sum(), split_size=split_size, max_errors=1)
    result = await amr.run(job, executor=executor)
    assert (result, [error.key for error in result.stats.errors]) == ({"good": 3}, ["bad"])


async def test_a_timeout_kills_even_a_call_that_holds_the_gil(pool, file, tmp_path):
    def mapper(line):
        amr.increment("calls")
        yield line, 1
        if line == "stuck" or (line == "once" and first_time(tmp_path, line)):
            re.match("(a+)+$", "a" * 99 + "b")

    def reducer(key, values):
        return threading.Event().wait() if key == "late" else sum(values)

    path = file("fine\nonce\nstuck\nlate\n")
    result = await amr.run(path, mapper, reducer, executor=pool, timeout=1, retries=1, max_errors=2)
    assert (result, result.stats.counters) == ({"fine": 1, "once": 1}, {"calls": 3})
    assert [(e.line, e.key, type(e.cause)) for e in result.stats.errors] == [
        (3, None, TimeoutError),
        (None, "late", TimeoutError),
    ]


async def test_a_timeout_cancels_an_async_call():
    async def mapper(n):
        if n:  # a call that never waits cannot time out, however busy the machine
            await asyncio.sleep(n)

    with pytest.raises(amr.TaskError, match=r"item 2: .*longer than timeout=0\.05"):
        await amr.run(amr.items([0, 99]), mapper, amr.Sum(), timeout=0.05)


@pytest.mark.parametrize("place", ["pool", "dask"])
def test_a_backup_overtakes_a_straggler(request, file, tmp_path, place):
    def mapper(line):
        amr.increment("calls")
        yield line, 1
        if line == "0" and first_time(tmp_path, line):
            while True:
                yield "never counted", 1

    job = amr.Job(file("0\n1\n2\n3\n"), mapper, amr.Sum(), split_size=2, speculate=True)
    result = asyncio.run(amr.run(job, executor=request.getfixturevalue(place)))
    assert (result, result.stats.counters) == (dict.fromkeys("0123", 1), {"calls": 4})


async def test_a_job_in_which_everything_failed_is_an_error(executor, file):
    def refuse(*_):
        raise PermissionError("the key has expired")

    async def refuse_later(*_):
        refuse()

    async def streamed(job):
        async with amr.stream(job) as results:
            return [pair async for pair in results]

    async def watched(job):
        async with amr.live(job) as view:
            await view.result()

    def written(job):
        return amr.write(job, to=path, overwrite=True)

    path, letters = file("earlier", "out.jsonl"), amr.items("abc")
    options = {"max_errors": None, "executor": executor}
    for what, verbs, *job in [
        ("record", [amr.run, streamed, watched], letters, refuse, amr.Sum()),
        ("record", [written, streamed], letters.batched(2), refuse_later),
        ("record", [written], amr.jsonl(file("{\n}\n", "bad")), amr.by(), amr.Count()),
        ("record", [written], amr.jsonl(file('{"n": "a"}\n{\n', "n")), amr.by(), amr.Sum("n")),
        ("record", [written], amr.Job(letters, refuse, max_errors=3), itself),
        ("key", [written], letters, words, refuse),
        ("key", [streamed], letters, words, refuse_later),
    ]:
        for verb in verbs:
            with pytest.raises(amr.Error) as caught:
                await verb(amr.Job(*job, **options))
            assert f"Every {what} failed" in caught.value.__notes__[-1]
    assert await records_of(path) == ["earlier"]
    filtered = await amr.run(amr.jsonl(file("{\n{\n1\n")), lambda _: [], amr.Sum(), **options)
    assert (filtered, filtered.stats.failed) == ({}, 2)
