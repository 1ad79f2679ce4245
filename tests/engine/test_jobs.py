"""`run` and `stream`: results, order, scheduling, and the functions people really write."""

import pickle
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import partial
from pathlib import Path

import pytest

import amr
from tests.support import first_time, itself, listed, meet, records_of, run_script, same, words


async def test_a_result(executor, file):
    result = await amr.run(
        file("b a b\nc b a\n"), words, amr.Sum(), executor=executor, partitions=3
    )
    assert result == {"a": 2, "b": 3, "c": 1} == dict(result) == pickle.loads(pickle.dumps(result))
    assert (list(result), list(reversed(result)), list(result.values())) == (
        [*"abc"],
        [*"cba"],
        [2, 3, 1],
    )
    assert result.top(2) == [("b", 3), ("a", 2)]
    assert "z" not in result and 1j not in result
    assert repr(result) == "Result({'a': 2, 'b': 3, 'c': 1})"
    assert len(result.partitions) == 3
    assert sorted(pair for part in result.partitions for pair in part.items()) == list(
        result.items()
    )
    stats = result.stats
    assert (stats.records, stats.pairs, stats.keys, stats.bytes) == (2, 6, 3, 12)
    assert list(stats.seconds) == ["map", "reduce", "deliver"]
    with pytest.raises(TypeError):
        result["a"] = 1


async def test_a_result_of_many_batches(local_executor):
    result = await amr.run(
        amr.items(range(40_000)), lambda n: [(2 * n, n)], amr.Sum(), executor=local_executor
    )
    assert [result.get(key) for key in range(-1, 80_001, 997)] == [
        None if key % 2 else key // 2 for key in range(-1, 80_001, 997)
    ]
    assert result == dict(result) == {2 * n: n for n in range(40_000)}
    assert all(list(part) == sorted(part) for part in result.partitions)
    assert repr(result).endswith("6: 3, ... 39,996 more})")


async def test_a_result_of_many_megabytes(executor):
    """Without the GIL, several threads build it."""
    pairs = [(f"{n * 7919 % 6000:04}", str(n) * 300) for n in range(6000)]
    result = await amr.run(
        amr.items(pairs), lambda pair: [pair], listed, executor=executor, partitions=3
    )
    assert list(result.items()) == [(key, [value]) for key, value in sorted(pairs)]
    alone = await amr.run(amr.items(pairs), lambda pair: [pair], listed, partitions=3, workers=1)
    assert result.partitions == alone.partitions


async def test_no_input(executor, file):
    for source in file(""), [], amr.items([]):
        assert await amr.run(source, words, listed, executor=executor) == {}


async def test_equal_keys_from_three_files_are_one(executor, file):
    paths = [file("1", "a"), file("1.0   ", "b"), file("True     ", "c")]
    result = await amr.run(
        paths, lambda line: [(eval(line), line.strip())], listed, executor=executor
    )
    assert same(result.items(), [(1, ["1", "1.0", "True"])])


async def test_one_instant_is_one_key(executor):
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    there = noon.astimezone(timezone(timedelta(hours=3)))
    result = await amr.run(amr.items([(there, 1), (noon, 2)]), itself, amr.Sum(), executor=executor)
    assert same(result.items(), [(there, 3)])


async def test_keys_of_mixed_types_have_one_order(executor):
    keys = [("a", None), "b", None, 3]
    result = await amr.run(amr.items(keys), lambda key: [(key, 0)], amr.Count(), executor=executor)
    assert list(result) == [None, 3, "b", ("a", None)]


@pytest.mark.parametrize("reducer", [listed, amr.TopK(3, key=lambda value: -len(value))])
@pytest.mark.parametrize("retries", [0, 1])
async def test_a_value_is_copied_when_emitted(executor, reducer, retries):
    def mapper(_):
        growing = []
        for n in range(3):
            growing.append(n)
            yield "k", growing

    result = await amr.run(amr.items([0]), mapper, reducer, executor=executor, retries=retries)
    assert result == {"k": [[0], [0, 1], [0, 1, 2]]}


async def test_the_forms_of_mappers_and_reducers(executor):
    def mapper(n):
        return [None, [("a", n)], (("a", n), ("b", n)), {"c": n}.items(), iter([("a", n)])][n]

    def reducer(key, values):
        while values:
            yield next(values)
        yield next(values, "end")

    result = await amr.run(amr.items(range(5)), mapper, reducer, executor=executor)
    assert result == {"a": [1, 2, 4, "end"], "b": [2, "end"], "c": [3, "end"]}


async def test_sum_takes_what_can_be_added(executor):
    pairs = [("t", timedelta(1)), ("t", timedelta(2)), ("c", Counter("ab")), ("c", Counter("b"))]
    result = await amr.run(amr.items(pairs), itself, amr.Sum(), executor=executor)
    assert result == {"t": timedelta(3), "c": Counter("abb")}


async def test_a_reducer_that_reads_one_value_leaves_the_next_key_whole(executor):
    def mapper(key):
        return ((key, f"{key}{n:099}") for n in range(3000))

    result = await amr.run(
        amr.items("abc"), mapper, lambda key, values: next(values), executor=executor, partitions=1
    )
    assert result == {key: key + "0" * 99 for key in "abc"}


async def test_a_partitioner(executor):
    job = amr.Job(amr.items(range(9)), lambda n: [(n, n)], amr.Sum(), partitions=4)
    result = await amr.run(job, partitioner=lambda key, count: key // 3 % count, executor=executor)
    assert [list(part) for part in result.partitions] == [[0, 1, 2], [3, 4, 5], [6, 7, 8], []]


@pytest.mark.parametrize("ordered", [True, False])
async def test_a_stream(executor, ordered):
    job = amr.Job(amr.items(range(3000)), lambda n: [(n % 1500, n)], amr.Sum(), partitions=9)
    stream = amr.stream(job, executor=executor, ordered=ordered, workers=2)
    pairs = [pair async for pair in stream]
    assert (pairs if ordered else sorted(pairs)) == [(n, 2 * n + 1500) for n in range(1500)]
    assert stream.stats.keys == 1500


async def test_unordered_results_do_not_wait_for_a_slow_partition(executor, tmp_path):
    def reducer(key, values):
        if key == 0:
            meet(tmp_path / "gate", "reducer")
        return key

    job = amr.Job(amr.items([(0, 0), (1, 1)]), itself, reducer, partitioner=lambda key, n: key)
    stream = amr.stream(job, executor=executor, ordered=False, workers=2)
    assert await anext(stream) == (1, 1)
    (tmp_path / "gate").mkdir(exist_ok=True)
    (tmp_path / "gate" / "consumer").touch()
    assert [pair async for pair in stream] == [(0, 0)]


async def test_with_one_worker_larger_files_start_first(executor, file, tmp_path):
    paths = [
        file("x" * size + "\n", f"{at}.txt") for at, size in enumerate([10, 20, 3000, 400, 30])
    ]
    log = tmp_path / "log"

    def mapper(line):
        with log.open("a") as started:
            print(len(line), file=started)

    await amr.run(paths, mapper, listed, workers=1, executor=executor)
    assert log.read_text().split() == ["3000", "400", "30", "20", "10"]


async def test_two_mappers_and_two_reducers_run_at_once(executor, file, tmp_path):
    def mapper(line):
        meet(tmp_path / "mappers", line)
        yield int(line), 1

    def reducer(key, values):
        meet(tmp_path / "reducers", key)
        return sum(values)

    job = amr.Job(file("0\n1\n"), mapper, reducer, partitioner=lambda key, n: key)
    assert await amr.run(job, workers=2, executor=executor) == {0: 1, 1: 1}


async def test_a_local_class_comes_back_as_itself_and_unchanged(executor):
    @dataclass
    class Box:
        n: int

        def double(self):
            return Box(2 * self.n)

    method = Box.double
    source = amr.items([Box(1), Box(2)])
    result = await amr.run(source, lambda box: [(0, box.double())], listed, executor=executor)
    assert result == {0: [Box(2), Box(4)]}
    assert Box.double is method


def test_a_script_without_a_main_guard(tmp_path):
    code = """
        import asyncio, dataclasses, enum, os, typing, amr

        @dataclasses.dataclass
        class Box:
            n: int

        class Pair(typing.NamedTuple):
            left: int
            right: Box

        class Kind(enum.StrEnum):
            ODD = "odd"

        def mapper(n):
            print("printed", n)
            os.write(1, b"written\\n")
            amr.increment("calls")
            yield Kind.ODD, Pair(n, Box(n * factor))

        factor = 10
        print("started", flush=True)
        job = amr.Job(amr.items([1]), mapper, lambda key, values: list(values))
        result = asyncio.run(amr.run(job, executor="processes"))
        [(key, [pair])] = result.items()
        assert key is Kind.ODD and type(pair) is Pair and pair == Pair(1, Box(10))
        assert result.stats.counters == {"calls": 1}
    """
    assert sorted(run_script(tmp_path, code).stdout.splitlines()) == [
        "printed 1",
        "started",
        "written",
    ]


async def test_a_warm_pool_follows_the_working_folder(pool, file, tmp_path, monkeypatch):
    file("x", "deep/a.txt")
    await records_of(amr.items([0, 1]), executor=pool)
    monkeypatch.chdir(tmp_path / "deep")
    result = await amr.run(
        amr.files("a.txt"), lambda f: [(f.path, Path(f).read_text())], listed, executor=pool
    )
    assert result == {"a.txt": ["x"]}


async def test_a_job_is_immutable_and_recomputed(tmp_path):
    job = amr.Job(amr.items([0]), lambda n: [(first_time(tmp_path, n), 1)], amr.Sum())
    assert [await amr.run(job), await amr.run(job)] == [{True: 1}, {False: 1}]
    with pytest.raises(AttributeError):
        job.mapper = words


def book_words(found):
    book = found.path.rpartition("/")[2]
    for word in re.findall(r"[^\W\d_]+", found.record):
        yield word, book


async def test_the_published_answers_for_the_books(executor, shared):
    run = partial(amr.run, amr.lines(shared / "books", located=True), book_words, executor=executor)
    both = await run(amr.Agg(n=amr.Count(), books=amr.Distinct()))
    expected = shared / "books-expected"
    top = [f"{word}: {it['n']}" for word, it in reversed(both.top(10, by="n"))]
    assert top == (expected / "top-ten.txt").read_text().splitlines()
    assert (both.stats.pairs, len(both)) == (623_948, 22_107)
    index = {word: it["books"] for word, it in both.items()}
    last = sorted(index.items(), key=lambda entry: len(entry[1]))[-10:]
    tail = [f"{word}: {len(books)} {','.join(books)}" for word, books in last]
    assert tail == (expected / "index-tail.txt").read_text().splitlines()


async def test_one_call_with_many_batches_of_pairs_loses_none(executor):
    def numbers(n):
        return ((i, i) for i in range(n))

    stream = amr.stream(amr.items([50_000]), numbers, executor=executor)
    assert [pair async for pair in stream] == list(numbers(50_000))
