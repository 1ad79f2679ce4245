"""On Dask: the caller's memory, a slow worker, and what a task and a byte cost."""

import os
import tempfile
import time

from benchmarks.engines import amr_job, inputs_of, is_installed
from benchmarks.local_cluster import LocalCluster, stay_on_loopback
from benchmarks.measure import Stopwatch, digest, fresh, in_turn, medians
from benchmarks.peers import dask_client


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
    stay_on_loopback()
    from distributed import Client

    import amr

    with LocalCluster(workers - 1) as cluster, tempfile.NamedTemporaryFile("w") as file:
        cluster.add_worker(SLOWDOWN=str(slowdown))
        file.writelines(f"{number:06}\n" for number in range(lines * workers))
        file.flush()
        with Client(cluster.address) as client:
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
        routed = await seconds(file.name, spread, partitions=4, split_size=8 * 64)
        moved = await seconds(amr.items(range(2 * maps)), large_values)
    return {
        "ms per map task": (many - few) / maps * 1000,
        "ms per routing task": (routed - many) / (4 * maps) * 1000,
        "MB shuffled per second and worker": 2 * maps / moved / 2,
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
    return {
        "written on Dask": memory,
        "a worker ten times slower, seconds": slow,
        "costs on Dask": {"two workers": medians(run.repeats, costs, run.scale)},
    }
