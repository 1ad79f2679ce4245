"""On Dask: memory, a slow or frozen worker, and what a task, a byte and a shuffle cost."""

import asyncio
import os
import re
import signal
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks.engines import amr_job, inputs_of, is_installed
from benchmarks.local_cluster import LocalCluster, stay_on_loopback
from benchmarks.measure import Stopwatch, digest, fresh, in_turn, medians
from benchmarks.peers import dask_client


@contextmanager
def cluster_of(workers, **options):
    stay_on_loopback()
    from distributed import Client

    with LocalCluster(0) as cluster:
        for _ in range(workers):
            cluster.add_worker(**options)
        with Client(cluster.address, timeout=10) as client:
            client.wait_for_workers(workers)
            yield cluster, client


async def written(scale):
    import amr

    job = amr_job("sort", inputs_of("sort", scale))
    with dask_client(2) as client, tempfile.TemporaryDirectory() as folder, Stopwatch() as watch:
        await amr.write(job, to=f"{folder}/{{partition}}.tsv", executor=amr.DaskExecutor(client))
    return {"seconds": watch.seconds}


def wait_then_count(line):
    """Waits, not computes, so that workers do not slow each other where cores are few."""
    time.sleep(0.002 * float(os.environ.get("SLOWDOWN", 1)))
    yield len(line), 1


async def straggler(workers, slowdown, speculate, lines):
    import amr

    with cluster_of(workers - 1) as (cluster, client), tempfile.NamedTemporaryFile("w") as file:
        cluster.add_worker(SLOWDOWN=str(slowdown))
        file.writelines(f"{number:06}\n" for number in range(lines * workers))
        file.flush()
        client.wait_for_workers(workers)
        executor = amr.DaskExecutor(client)
        await amr.run(amr.items([""] * workers), wait_then_count, amr.Sum(), executor=executor)
        job = amr.Job(file.name, wait_then_count, amr.Sum(), speculate=speculate)
        with Stopwatch() as watch:
            result = await amr.run(job, executor=executor)
    return {"seconds": watch.seconds, "digest": digest(result.items())}


def spread(line):
    yield int(line), 1


def large_values(line):
    for part in range(100):
        yield (line, part), bytes(10_000)


def count(key, values):
    return sum(1 for _ in values)


async def costs(scale):
    """Jobs that do next to nothing, so that their time is that of tasks, or of bytes."""
    import amr

    maps = max(int(256 * scale), 8)
    with dask_client(2) as client, tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{number:07}\n" for number in range(maps * 64))
        file.flush()

        async def seconds(source, mapper, **options):
            with Stopwatch() as watch:
                await amr.run(source, mapper, count, executor=amr.DaskExecutor(client), **options)
            return watch.seconds

        few = await seconds(file.name, spread, partitions=1)
        few = await seconds(file.name, spread, partitions=1)  # now that workers have loaded amr
        many = await seconds(file.name, spread, partitions=1, split_size=8 * 64)
        parted = await seconds(file.name, spread, partitions=maps)
        moved = await seconds(amr.items(range(2 * maps)), large_values)
    return {
        "ms per map task": (many - few) / maps * 1000,
        "ms per partition": (parted - few) / maps * 1000,
        "MB shuffled per second and worker": 2 * maps / moved / 2,
    }


async def planned_tasks(size, files, workers):
    """The tasks of a written sort of sparse files, on workers that only say that they ran them."""
    import amr
    from amr._executors.dask.executor import DaskJob
    from amr._operators.tally import Tally
    from amr._operators.task import Outcome
    from amr._runs.runs import Remote, Run

    tasks = Counter()

    class Pretending(DaskJob):
        async def default_workers(self):
            self._link.memory = {"anywhere": 10**9}
            return workers

        async def open(self, program):
            pass

        async def run(self, task, report):
            is_write = isinstance(task.action, partial)  # since nothing is surveyed or sorted
            tasks["Write" if is_write else type(task.action).__name__] += 1
            if is_write:
                Path(task.action.args[0].folder, name := str(tasks.total())).touch()
                return Outcome(Tally(), [], name)
            partition = getattr(task.action, "partition", 0)
            return Outcome(Tally(), [Run(partition, Remote(None, None), [task.size], [])])

        async def by_partition(self, runs, partitions):
            return [runs[0]._replace(partition=at) for at in range(partitions)]

    pretending = patch("amr._executors.dask.executor.DaskJob", Pretending)
    with tempfile.TemporaryDirectory() as folder, pretending:
        for number in range(files):
            with open(f"{folder}/{number}.txt", "wb") as file:
                file.truncate(size // files)
        executor = amr.DaskExecutor(SimpleNamespace(scheduler_info=None))
        job = amr.Job(f"{folder}/*.txt", spread, count, executor=executor)
        await amr.write(job, to=f"{folder}/out/{{partition}}.tsv")
    return tasks


def peak_mb():
    """Not from `getrusage`, which starts at the size of the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def reduced_within(limit, **environment):
    """Workers' RSS, when one partition, or one key, holds five times their memory limit."""
    import amr

    def reduce_all(values_of_a_line, key_of):
        def mapper(line):
            return ((key_of(line, n), os.urandom(8) * 1250) for n in range(values_of_a_line))

        job = amr.Job(file.name, mapper, lambda key, values: sum(map(len, values)), partitions=1)
        result = asyncio.run(amr.run(job, executor=amr.DaskExecutor(client)))
        assert sum(result.values()) == 10 * values_of_a_line * 10_000
        return max(client.run(peak_mb).values())

    keys = {"a partition": lambda line, n: n, "a hot key": lambda line, n: "hot"}
    with (
        cluster_of(2, memory_limit=limit, **environment) as (_, client),
        tempfile.NamedTemporaryFile("w") as file,
    ):
        print(*range(10), sep="\n", file=file, flush=True)
        sizes = {"limit MB": limit / 1e6, "idle MB": reduce_all(1, keys["a hot key"])}
        return {
            name: sizes | {"peak MB": reduce_all(5 * limit // 100_000, key_of)}
            for name, key_of in keys.items()
        }


async def cancel(victim, signal_name):
    import amr

    with cluster_of(2) as (cluster, client), tempfile.TemporaryDirectory() as folder:

        def mapper(name):
            Path(folder, name).touch()
            time.sleep(60)

        job = amr.run(amr.items("abcdefgh"), mapper, count, executor=amr.DaskExecutor(client))
        task = asyncio.create_task(job)
        while not os.listdir(folder):
            await asyncio.sleep(0.01)
        process = cluster.scheduler if victim == "scheduler" else cluster.workers[0]
        process.send_signal(signal.Signals[signal_name])
        task.cancel()
        with Stopwatch() as watch, suppress(asyncio.CancelledError):
            await task
        process.send_signal(signal.SIGCONT)
    return {"seconds": watch.seconds}


def count_traffic(dask_worker):
    """From now on, the requests that this worker answers for other workers, and their bytes."""
    dask_worker.traffic = Counter()

    class Handlers(dict):
        def __getitem__(self, name):
            async def counted(request):
                reply = await self.get(name)(request=request)
                dask_worker.traffic.update(requests=1, bytes=len(request) + len(reply))
                return reply

            return counted if name == "amr" else super().__getitem__(name)

    dask_worker.handlers = Handlers(dask_worker.handlers)


def shuffles(workers, maps, partitions, size):
    """What it takes to move `size` bytes from each map to each partition, both ways."""
    from s3fs import S3FileSystem

    import amr
    from tests.servers import s3_server

    def mapper(line):
        return ((partition, bytes(size)) for partition in range(partitions))

    def put(number):
        """Like `get`, it gives the bytes of each request."""
        S3FileSystem(**s3).pipe_file(f"data/{number}", data := bytes(size * partitions))
        return [len(data)]

    def get(partition):
        span = {"start": partition * size, "end": (partition + 1) * size}
        return [len(S3FileSystem(**s3).cat_file(f"data/{n}", **span)) for n in range(maps)]

    def tasks():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    with (
        cluster_of(workers) as (_, client),
        tempfile.TemporaryDirectory() as folder,
        s3_server(folder) as s3,
    ):
        client.run(count_traffic)
        Path(folder, "input").write_text("a\n" * maps)
        options = {"partitions": partitions, "partitioner": lambda key, n: key, "split_size": 2}
        job = amr.Job(f"{folder}/input", mapper, count, **options)
        asyncio.run(amr.run(job, executor=amr.DaskExecutor(client)))
        traffic = sum(client.run(lambda dask_worker: dask_worker.traffic).values(), Counter())
        gathered = tasks(), traffic["requests"], traffic["bytes"] / 1e6
        sizes = client.gather(client.map(put, range(maps)))
        sizes += client.gather(client.map(get, range(partitions)))
        stored = tasks() - gathered[0], sum(map(len, sizes)), sum(map(sum, sizes)) / 1e6
    return {
        name: dict(zip(["tasks", "requests", "MB sent"], counts, strict=True))
        for name, counts in [("gathered by worker", gathered), ("through S3", stored)]
    }


def suite(run):
    if not is_installed("amr-dask"):
        return {"on Dask": {"distributed": {"not run": "not installed"}}}
    memory = {}
    for scale in run.scale / 4, run.scale * 2.5:
        megabytes = sum(map(os.path.getsize, inputs_of("sort", scale)[0])) / 1e6
        memory[f"sort of {megabytes:.0f} MB"] = fresh(written, scale, memory=True)
    slow, lines = {}, max(int(2000 * run.scale), 20)
    for workers in 2, 8:
        trials = {
            "healthy": (straggler, workers, 1, False, lines),
            "one slow": (straggler, workers, 10, False, lines),
            "one slow, speculate": (straggler, workers, 10, True, lines),
        }
        if workers == 2 or run.scale >= 0.1:
            row = slow[f"{workers} workers"] = in_turn(trials, 1)
            row["speculate / healthy"] = row["one slow, speculate"] / row["healthy"]
    tables = {
        "written on Dask": memory,
        "a worker ten times slower, seconds": slow,
        "costs on Dask": {"two workers": medians(run.repeats, costs, run.scale)},
    }
    if run.scale >= 0.1:  # these have only one size
        tables |= {
            "tasks for 1 TB": {"100 workers": fresh(planned_tasks, 10**12, 1000, 100)},
            "five times a worker's memory": fresh(reduced_within, 200_000_000),
            "a cancel": {
                "frozen worker": fresh(cancel, "worker", "SIGSTOP"),
                "frozen scheduler": fresh(cancel, "scheduler", "SIGSTOP"),
                "lost scheduler": fresh(cancel, "scheduler", "SIGKILL"),
            },
            "a shuffle of 160 maps and 8 partitions on 4 workers": fresh(
                shuffles, 4, 160, 8, 250_000
            ),
        }
    return tables
