"""What holds on every route, for values, sources, stored runs and tolerated errors."""

import asyncio
import dataclasses
import os
import pickle
import sqlite3
import threading
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest

import amr
from tests.support import itself, listed, run_script


def keyed(value):
    yield "k", value


async def keyed_on_loop(value):
    yield "k", value


@pytest.mark.parametrize("width", [1, 150, 600], ids=["one page", "pages", "a file"])
async def test_tasks_that_share_async_values_each_get_different_ones(width):
    async def reducer(key, values):
        async def share():
            return [await asyncio.sleep(0, n) async for n, _ in values]

        return sorted(n for some in await asyncio.gather(share(), share(), share()) for n in some)

    values = amr.items((n, "." * width) for n in range(1500))
    assert await amr.run(values, keyed, reducer) == {"k": list(range(1500))}


def product(key, left, right):
    return [(a, b) for a in left for b in right]


async def product_on_loop(key, left, right):
    return [(a, b) async for a in left async for b in right]


@pytest.mark.parametrize("reducer", [product, product_on_loop])
async def test_rereading_spent_values_gets_one_warning(executor, caplog, reducer):
    side = amr.Job(amr.items([(key, n) for key in "abcdef" for n in range(3)]), itself)
    await amr.run(amr.join(side, side, reducer=reducer), executor=executor)
    (warning,) = [record.message for record in caplog.records if record.name == "amr"]
    assert reducer.__name__ in warning and "list(values)" in warning


async def test_batching_values_or_an_empty_side_gets_no_warning(caplog):
    def in_twos(key, values):
        while two := list(islice(values, 2)):
            yield two

    assert await amr.run(amr.items(range(3)), keyed, in_twos) == {"k": [[0, 1], [2]]}
    sides = amr.Job(amr.items(range(5)), keyed), amr.Job(amr.items([]), keyed)
    assert await amr.run(amr.join(*sides, reducer=product)) == {"k": []}
    assert not caplog.records


@pytest.mark.parametrize("mapper", [keyed, keyed_on_loop])
@pytest.mark.parametrize("options", [{}, {"retries": 2}, {"max_errors": 1}])
async def test_counting_needs_no_copy_of_a_value(mapper, options):
    locks = amr.items([threading.Lock()] * 3)
    result = await amr.run(locks, mapper, amr.Count(), **options)
    assert (result, result.stats.errors) == ({"k": 3}, [])


@pytest.mark.parametrize("mapper", [keyed, keyed_on_loop])
@pytest.mark.parametrize("options", [{}, {"max_errors": None}])
async def test_a_state_that_does_not_pickle_fails_the_job(mapper, options):
    fold = amr.Fold(start=threading.Lock, add=lambda lock, _: lock, merge=lambda lock, _: lock)
    with pytest.raises(amr.TaskError, match="cannot pickle"):
        await amr.run(amr.items(range(10)), mapper, fold, **options)


@pytest.mark.parametrize("mapper", [keyed, keyed_on_loop])
def test_an_iterable_is_read_on_one_thread(mapper):
    def rows():
        with closing(sqlite3.connect(":memory:")) as database:
            up_to = "with recursive t(n) as (select 1 union all select n + 1 from t where n < ?)"
            yield from database.execute(f"{up_to} select n from t", [5000])

    assert asyncio.run(amr.run(amr.items(rows()), mapper, amr.Count())) == {"k": 5000}


async def test_a_failed_batch_is_named_as_one(executor):
    job = amr.Job(amr.items(range(30)).batched(10), lambda ns: [(0, 1 / (n - 17)) for n in ns])
    with pytest.raises(amr.TaskError, match=r"item 11: .*the batch of 10 that starts") as caught:
        [pair async for pair in amr.stream(job, executor=executor)]
    assert caught.value.record == list(range(10, 20))


def test_output_stays_as_it_was_if_a_function_fails_on_exit(executor, tmp_path):
    class Mapper:
        def __enter__(self):
            pass

        def __exit__(self, *exception):
            raise OSError("no commit")

        def __call__(self, n):
            return [(n, n)]

    (to := tmp_path / "out.tsv").write_text("before")
    job = amr.Job(amr.items([1]), Mapper(), listed, executor=executor)
    with pytest.raises(amr.TaskError, match="no commit"):
        asyncio.run(amr.write(job, to=to, overwrite=True))
    assert (os.listdir(tmp_path), to.read_text()) == (["out.tsv"], "before")


@pytest.mark.parametrize("per_record", [1, 200], ids=["by a partition", "by a task"])
def test_a_damaged_temporary_file_is_named(local_executor, tmp_path, per_record):
    def damage(progress):
        if progress.phase == "map" and progress.records == 1000 // per_record:
            for path in tmp_path.glob("*/*"):
                with open(path, "r+b") as file:
                    file.seek(path.stat().st_size // 2)
                    file.write(b"\xff\xfe")

    async def callback(progress):
        await asyncio.to_thread(damage, progress)

    job = amr.Job(amr.items(range(1000 // per_record)), lambda n: [(n, "." * 99)] * per_record)
    options = {"memory": "100KB", "temp_dir": tmp_path, "progress": callback}
    with pytest.raises(amr.Error, match="damaged") as caught:
        asyncio.run(amr.run(job.source, job.mapper, listed, executor=local_executor, **options))
    assert Path(caught.value.path).parent.parent == tmp_path


async def test_results_that_go_missing_fail_the_job(monkeypatch):
    from amr._outputs import decoding

    take = decoding.take
    monkeypatch.setattr(decoding, "take", lambda merge: [part[:-1] for part in take(merge)])
    with pytest.raises(amr.Error, match="made 9 results but delivered 8"):
        await amr.run(amr.items(range(9)), lambda n: [(n, n)], amr.Sum())


async def test_too_many_splits_are_refused(tmp_path):
    with open(path := tmp_path / "sparse", "wb") as file:
        file.truncate(10**9)
    with pytest.raises(amr.InputError, match="over 10,000,000 splits"):
        await amr.run(path, keyed, listed, split_size=32)


class Local(Exception):
    pass


async def test_many_tolerated_errors_come_back_whole(executor):
    def picky(n):
        if n == 700:
            return []
        error = Local(n)
        error.held = threading.Lock() if n == 500 else None
        raise error

    result = await amr.run(amr.items(range(701)), picky, listed, executor=executor, max_errors=None)
    stats = result.stats
    assert stats.failed == 700
    assert [(error.line, error.record) for error in stats.errors] == [
        (n + 1, n) for n in range(700)
    ]
    for error in stats.errors[:500:99]:
        assert (type(error), type(error.cause)) == (amr.TaskError, Local)
        assert error.cause.args == (error.record,)
        assert error.cause.__traceback__.tb_frame.f_code.co_name == "picky"
        assert "raise error" in error.traceback and f"Local: {error.record}" in error.traceback
    assert "500" in str(stats.errors[500].cause)


async def test_stats_with_errors_are_still_a_plain_dataclass():
    result = await amr.run(amr.items("1x"), lambda n: [(int(n), 1)], amr.Sum(), max_errors=1)
    copy = pickle.loads(pickle.dumps(result.stats))
    assert [error.line for error in copy.errors + copy.stages[0].errors] == [2, 2]
    assert len(dataclasses.replace(result.stats).errors) == 1


@pytest.mark.parametrize("place", ["threads", "processes"])
def test_tolerated_errors_take_little_memory(tmp_path, place):
    code = """
        import asyncio, sys, psutil, amr

        def size_after(count):
            job = amr.Job(amr.items("?" * count + "1"), lambda text: [(int(text), 1)], amr.Sum())
            result = asyncio.run(amr.run(job, max_errors=None, executor=sys.argv[1]))
            assert result.stats.failed == count
            return psutil.Process().memory_info().rss

        before = size_after(1000)
        print((size_after(15_000) - before) // 15_000)
    """
    assert int(run_script(tmp_path, code, place).stdout) < 300
