"""One job on one engine, timed until its results are in the caller in key order."""

import asyncio
from contextlib import ExitStack, nullcontext
from importlib.util import find_spec
from itertools import chain

from benchmarks import by_hand, data, peers
from benchmarks.jobs import JOBS, SUM
from benchmarks.measure import Stopwatch, digest, loop_lag, warm

HAND_WRITTEN = {"floor": by_hand.floor, "loop": by_hand.loop, "pool": by_hand.pool}
PEERS = {  # how to start it, and what it needs
    "pyspark": (peers.pyspark, "pyspark"),
    "dask.bag": (peers.dask_bag, "distributed"),
    "daft": (peers.daft, "daft"),
    "duckdb": (peers.duckdb, "duckdb"),
}


def is_installed(engine):
    needs = "distributed" if engine == "amr-dask" else PEERS.get(engine, (None, "amr"))[1]
    return find_spec(needs) is not None


def inputs_of(name, scale):
    return [data.paths(shape, scale) for shape, _ in JOBS[name].sides]


def amr_job(name, inputs):
    import amr

    job = JOBS[name]
    sides = [(paths, mapper) for (_, mapper), paths in zip(job.sides, inputs, strict=True)]
    if len(sides) > 1:
        return amr.join(*(amr.Job(*side) for side in sides), reducer=job.reducer)
    fold = amr.Sum() if job.fold == SUM else job.fold and amr.Fold(**job.fold._asdict())
    return amr.Job(*sides[0], fold or job.reducer)


async def trial(engine, name, scale, watch_loop=False, options=None):
    """Process pools start inside the timing. A peer's or a cluster's start is shown apart."""
    job, inputs, figures = JOBS[name], inputs_of(name, scale), {}
    for path in chain(*inputs):
        warm(path)
    with ExitStack() as stack:
        with Stopwatch() as starting:
            run = HAND_WRITTEN.get(engine)
            if engine in PEERS:
                run = stack.enter_context(PEERS[engine][0]())
            elif run is None:
                import amr

                executor = engine.removeprefix("amr-")
                if executor == "dask":
                    executor = amr.DaskExecutor(stack.enter_context(peers.dask_client()))
        async with loop_lag(figures) if watch_loop else nullcontext():
            with Stopwatch() as running:
                if run is None:
                    result = await amr.run(
                        amr_job(name, inputs), executor=executor, **options or {}
                    )
                    pairs = result.items()
                elif watch_loop:  # as an async program would call it
                    pairs = await asyncio.to_thread(run, job, inputs)
                else:
                    pairs = run(job, inputs)
    figures.update(seconds=running.seconds, start_seconds=starting.seconds)
    return figures | {"digest": pairs and digest(pairs)}
