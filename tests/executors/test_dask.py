"""What is particular to a cluster. The other files run on Dask too, through `executor`."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from itertools import groupby
from pathlib import Path

import pytest

import amr
from benchmarks.cluster import planned_tasks, reduced_within
from benchmarks.local_cluster import LocalCluster, stay_on_loopback
from tests.support import (
    ROOT,
    first_time,
    listed,
    records_of,
    reference,
    script,
    until,
    wait_until,
    words,
)

distributed = pytest.importorskip("distributed")


@pytest.fixture
def own_cluster():
    stay_on_loopback()
    with LocalCluster(0) as cluster:
        yield cluster


def task_count(dask):
    return dask.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def held(dask):
    """Results and folders, on all workers."""

    def count(dask_worker):
        return len(dask_worker.data) + len(list(Path(dask_worker.local_directory).glob("amr-*")))

    return sum(dask.client.run(count).values())


def test_s3_to_s3_with_a_worker_killed_in_each_phase(own_cluster, s3, tmp_path):
    import s3fs

    lines = [f"{n % 40} {n}" for n in range(4000)]
    s3fs.S3FileSystem(**s3).pipe("data/cluster/in.txt", "\n".join(lines).encode())

    def count_and_die_once(phase, now):
        amr.increment(phase)
        if now and first_time(tmp_path, phase):
            os.kill(os.getpid(), signal.SIGKILL)

    def mapper(line):
        count_and_die_once("map", line == lines[3000])
        yield tuple(line.split())

    def reducer(key, values):
        count_and_die_once("reduce", key == "7")
        return list(values)

    for _ in range(4):
        own_cluster.add_worker()
    with distributed.Client(own_cluster.address) as client:
        client.wait_for_workers(4)
        source = amr.lines("s3://data/cluster/in.txt", storage_options=s3)
        job = amr.Job(source, mapper, reducer, executor=amr.DaskExecutor(client), split_size=3000)
        to = "s3://data/cluster/out/{partition}.jsonl"
        stats = asyncio.run(amr.write(job, to=to, storage_options=s3))
    assert sum(worker.poll() is not None for worker in own_cluster.workers) == 2
    assert stats.counters == {"map": 4000, "reduce": 40}
    rows = asyncio.run(records_of(amr.jsonl("s3://data/cluster/out", storage_options=s3)))
    expected = reference(lines, lambda line: [tuple(line.split())], listed)
    assert sorted((row["key"], row["value"]) for row in rows) == expected


def test_a_report_from_s3_to_s3_in_parquet_shards(dask, s3):
    import s3fs

    rows = [{"shop": f"s{n % 7}", "cents": n, "user": n % 11} for n in range(2000)]
    s3fs.S3FileSystem(**s3).pipe("data/report/in.jsonl", "\n".join(map(json.dumps, rows)).encode())
    options = {"executor": dask, "storage_options": s3, "split_size": 20_000}

    source = amr.jsonl("s3://data/report/in.jsonl", storage_options=s3)
    copy = amr.Job(source, amr.by("shop"), partitions=3)
    asyncio.run(amr.write(copy, to="s3://data/report/rows/{partition}.parquet", **options))
    source = amr.parquet("s3://data/report/rows", storage_options=s3)
    folds = amr.Agg(total=amr.Sum("cents"), last=amr.Last("cents"), users=amr.CountDistinct("user"))
    report = amr.Job(source, amr.by("shop"), folds)
    asyncio.run(amr.write(report, to="s3://data/report/out/{partition}.parquet", **options))

    found = asyncio.run(records_of(amr.parquet("s3://data/report/out", storage_options=s3)))
    assert sorted(found, key=lambda row: row["shop"]) == [
        {"shop": f"s{n}", "total": sum(cents), "last": cents[-1], "users": 11}
        for n in range(7)
        for cents in [range(n, 2000, 7)]
    ]


async def test_a_terabyte_on_a_hundred_workers_takes_few_tasks(no_blocking):
    no_blocking.deactivate()
    tasks = await planned_tasks(size=10**12, files=1000, workers=100)
    assert tasks == {"MapFiles": 4000, "Reduce": 1000, "Write": 1000}


@pytest.mark.parametrize(("maps", "partitions"), [(4, 3), (24, 20)])
def test_dask_runs_one_task_for_each_map_and_partition(dask, file, maps, partitions):
    def submitted():
        return dask.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before, options = submitted(), {"executor": dask, "split_size": 2, "partitions": partitions}
    job = amr.Job(file("a\n" * maps), lambda _: [(key, 1) for key in range(300)], amr.Sum())
    assert asyncio.run(amr.run(job, **options)) == dict.fromkeys(range(300), maps)
    assert submitted() - before == maps + partitions + 1  # and one that holds the code


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_partition_and_a_hot_key_five_times_a_workers_memory():
    """An idle worker is already larger than this limit, so it is held to what a job adds."""
    unpaused = {f"DASK_DISTRIBUTED__WORKER__MEMORY__{n}": "False" for n in ("PAUSE", "SPILL")}
    for peaks in reduced_within(40_000_000, **unpaused).values():
        assert peaks["peak MB"] - peaks["idle MB"] < 40


@pytest.fixture
def own_dask(own_cluster):
    for _ in range(3):
        own_cluster.add_worker()
    with distributed.Client(own_cluster.address, timeout=10) as client:
        client.wait_for_workers(3)
        yield amr.DaskExecutor(client)


def test_a_lost_workers_output_is_made_again_or_refused(own_cluster, own_dask, file, tmp_path):
    def dying(name):
        def reducer(key, values):
            if key == 0 and first_time(tmp_path, name):
                os.kill(os.getpid(), signal.SIGKILL)
            return sum(values)

        return reducer

    def spread(line):
        amr.increment("calls")
        return [(key, int(line)) for key in range(50)]

    # The loss comes in the last phase of a chain, whose first has by then been dropped.
    path, options = file("1\n2\n3\n4\n5\n6\n"), {"executor": own_dask, "split_size": 2}
    sums = amr.Job(path, spread, amr.Sum(), split_size=2)
    chain = amr.Job(sums, lambda pair: [(pair[0] % 5, pair[1])], dying("chain"))
    result = asyncio.run(amr.run(chain, **options))
    assert (result, result.stats.counters) == (dict.fromkeys(range(5), 210), {"calls": 6})

    job = amr.Job(path, lambda line: spread(time.time_ns()), dying("clock"))
    with pytest.raises(amr.Error, match=r"worker was lost.*other output"):
        asyncio.run(amr.run(job, **options))
    assert sum(worker.poll() is not None for worker in own_cluster.workers) == 2


def test_a_frozen_worker_and_a_lost_scheduler(own_cluster, own_dask, tmp_path):
    async def started(name):
        def mapper(_):
            (tmp_path / name).touch()
            wait_until(lambda: not (tmp_path / name).exists(), 100)

        job = amr.run(amr.items("abc"), mapper, listed, executor=own_dask, workers=1)
        task = asyncio.create_task(job)
        await until((tmp_path / name).exists)
        return task

    async def cancel_with(frozen, name):
        task = await started(name)
        frozen.send_signal(signal.SIGSTOP)
        task.cancel()
        await asyncio.wait([task], timeout=20)
        assert task.cancelled()
        frozen.send_signal(signal.SIGCONT)
        (tmp_path / name).unlink()
        await until(lambda: not held(own_dask))

    async def main():
        await cancel_with(own_cluster.workers[0], "worker")
        await cancel_with(own_cluster.scheduler, "scheduler")
        task = await started("lost")
        own_cluster.scheduler.kill()
        with pytest.raises(amr.Error, match="scheduler was lost"):
            await task

    asyncio.run(main())


def test_an_async_mappers_hot_key_goes_through_disk(dask):
    async def mapper(n):
        return (("hot", bytes([n]) * 10_000) for _ in range(1000))

    def reducer(key, values):
        tracemalloc.start()
        order = [(byte, sum(1 for _ in run)) for byte, run in groupby(value[0] for value in values)]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return order, peak < 10_000_000

    job = amr.Job(amr.items(range(4)), mapper, reducer, memory="16MB")
    assert asyncio.run(amr.run(job, executor=dask)) == {
        "hot": ([(n, 1000) for n in range(4)], True)
    }


def test_large_results_are_cut_by_key_and_fetched(dask):
    first = amr.Job(amr.items(range(3)), lambda n: [(k, n) for k in range(700)], padded)
    chain = amr.Job(first, lambda pair: [(0, pair[0])], amr.Collect(), split_size="3MB")
    assert asyncio.run(amr.run(chain, executor=dask, partitions=1)) == {0: list(range(700))}
    result = asyncio.run(amr.run(first, executor=dask, partitions=1))
    assert result == {key: padded(key, range(3)) for key in range(700)}


def padded(key, values):
    return f"{key} {list(values)}".ljust(30_000)


def test_shuffle_data_stays_on_the_cluster(dask, tmp_path):
    def mapper(n):
        return ((key, os.urandom(10_000)) for key in range(1000))

    job = amr.Job(amr.items(range(6)), mapper, lambda key, values: sum(map(len, values)))
    tracemalloc.start()
    try:
        result = asyncio.run(amr.run(job, executor=dask))
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    assert sum(result.values()) == 60_000_000


async def test_cancelling_releases_everything(dask, tmp_path):
    def reducer(key, values):
        (tmp_path / "reducing").touch()
        wait_until((tmp_path / "cancelled").exists)

    task = asyncio.create_task(amr.run(amr.items("abcdefgh"), words, reducer, executor=dask))
    await until((tmp_path / "reducing").exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    (tmp_path / "cancelled").touch()
    await until(lambda: task_count(dask) == 0)
    await until(lambda: not held(dask))


def test_workers_clean_up_after_a_caller_that_dies(dask, tmp_path):
    code = f"""
        import asyncio, os, distributed, amr
        from benchmarks.local_cluster import stay_on_loopback
        stay_on_loopback()
        async def reducer(key, values):
            print("reducing", flush=True)
            await asyncio.Event().wait()
        executor = amr.DaskExecutor(distributed.Client("{dask.client.scheduler.address}"))
        asyncio.run(amr.run(amr.items("ab"), lambda text: [(0, text)], reducer, executor=executor))
    """
    path = os.pathsep.join([str(ROOT), *sys.path])
    env = os.environ | {"PYTHONPATH": path, "TMPDIR": str(tmp_path)}
    wait_until(lambda: not held(dask))
    with subprocess.Popen(script(tmp_path, code), env=env, stdout=subprocess.PIPE) as caller:
        try:
            assert caller.stdout.readline() == b"reducing\n" and held(dask)
        finally:
            caller.kill()
    wait_until(lambda: not held(dask))


def test_a_chain_drops_what_it_has_read(dask):
    def on_disk(key, values):
        files = Path(distributed.get_worker().local_directory).glob("amr-*/*/*")
        return sum(file.stat().st_size for file in files)

    job = amr.Job(amr.items(range(8)), lambda n: [(n, os.urandom(100_000))], listed)
    job = amr.Job(job, lambda pair: [(0, 1)], on_disk)
    assert asyncio.run(amr.run(job, executor=dask))[0] < 100_000


def test_the_clients_own_futures_outlive_jobs(dask, file):
    mine = dask.client.scatter("mine")
    for partitions in range(1, 9):
        job = amr.Job(file("a b\nc d\n" * 4), words, amr.Sum(), partitions=partitions)
        assert asyncio.run(amr.run(job, executor=dask)) == dict.fromkeys("abcd", 4)
    assert mine.result() == "mine"


async def test_an_async_client(dask):
    async with distributed.Client(dask.client.scheduler.address, asynchronous=True) as client:
        result = await amr.run(
            amr.items("aba"), words, amr.Sum(), executor=amr.DaskExecutor(client)
        )
    assert result == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    ("version", "message"),
    [("raise ImportError", "has no amr"), ("__version__ = '0.0'", "has amr 0.0")],
)
def test_a_worker_with_the_wrong_amr(own_cluster, file, tmp_path, version, message):
    file(version, "other/amr/_base/version.py")
    file("", "other/amr/__init__.py")
    own_cluster.add_worker(PYTHONPATH=os.pathsep.join([str(tmp_path / "other"), os.getcwd()]))
    with distributed.Client(own_cluster.address) as client:
        client.wait_for_workers(1)
        with pytest.raises(amr.Error, match=f"the worker at tcp://127.0.0.1.* {message}; install"):
            asyncio.run(amr.run(amr.items("a"), words, listed, executor=amr.DaskExecutor(client)))


def test_no_workers_and_no_scheduler(own_cluster, caplog):
    with distributed.Client(own_cluster.address, timeout=10) as client:
        job = amr.Job(amr.items("a"), words, listed, executor=amr.DaskExecutor(client))
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(amr.run(job), 1))
        assert "has no workers; waiting" in caplog.text
        own_cluster.scheduler.kill()
        with pytest.raises(amr.Error, match="scheduler"):
            asyncio.run(amr.run(job))


def test_an_adaptive_cluster_may_start_with_no_workers(tmp_path):
    local = {"host": "127.0.0.1", "protocol": "tcp", "local_directory": str(tmp_path)}
    local |= {"dashboard_address": None, "processes": False, "threads_per_worker": 1}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, scheduler_kwargs=scheduler, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        job = amr.Job(amr.items([{}]), amr.by(), amr.Count(), executor=amr.DaskExecutor(client))
        assert asyncio.run(amr.run(job)) == {(): 1}


@pytest.mark.parametrize("option", [{"timeout": 1}, {"checkpoint": amr.Checkpoint("saved")}])
async def test_options_that_cannot_work_there(dask, option):
    with pytest.raises(ValueError, match="Dask"):
        await amr.run(amr.items("a"), words, listed, executor=dask, **option)
