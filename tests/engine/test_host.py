"""Cancelling stops the work, and the host is left alone."""

import asyncio
import gc
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from itertools import cycle, product, repeat

import anyio
import psutil
import pytest

import amr
from tests.support import (
    is_gone,
    listed,
    run_script,
    script,
    settled,
    until,
    wait_until,
    words,
)


def busy(log, *arguments):
    """One of endlessly many short calls."""
    with open(log, "a") as file:
        file.write(".")
    time.sleep(0.005)


async def busy_on_loop(log, *arguments):
    call = asyncio.ensure_future(asyncio.to_thread(busy, log))
    try:
        await asyncio.shield(call)
    finally:
        await call  # clean-up may await: the cancellation is not repeated


def slow_job(phase, log, folder, **options):
    source, pair = amr.items(range(20_000)), lambda n: [(n, n)]
    plain, on_loop = partial(busy, log), partial(busy_on_loop, log)
    if phase == "write":
        format = lambda key, value: plain() or ""  # noqa: E731
        return amr.write(
            source, pair, listed, to=folder / "out/{partition}", format=format, **options
        )
    functions = {
        "map": (plain, listed),
        "reduce": (pair, plain),
        "async map": (on_loop, listed),
        "async reduce": (pair, on_loop),
    }
    return amr.run(source, *functions[phase], memory="100KB", **options)


async def by_timeout(job, started):
    async with asyncio.timeout(None) as timeout:
        expiry = asyncio.create_task(started)
        expiry.add_done_callback(lambda _: timeout.reschedule(0))
        await job


async def by_cancelling_twice(job, started):
    task = asyncio.create_task(job)
    await started
    for _ in range(2):
        task.cancel()
        await asyncio.sleep(0)
    await task


async def by_anyio_scope(job, started):
    with anyio.CancelScope() as scope:
        expiry = asyncio.create_task(started)
        expiry.add_done_callback(lambda _: scope.cancel())
        await job
    assert scope.cancelled_caught
    raise TimeoutError


def holdings():
    me = psutil.Process()
    return asyncio.all_tasks(), me.num_fds(), {child.pid for child in me.children()}


CANCELS = by_timeout, by_cancelling_twice, by_anyio_scope
PHASES = "map", "reduce", "async map", "async reduce", "write"


# However the caller is cancelled, the job's own task is cancelled once, so processes meet each way
# and each phase, but not each pair of them.
@pytest.mark.parametrize(
    ("place", "phase", "cancel"),
    [*product(["threads"], PHASES, CANCELS), *zip(repeat("processes"), PHASES, cycle(CANCELS))],
)
async def test_cancelling_leaves_nothing(tmp_path, place, phase, cancel):
    log, before = tmp_path / "log", holdings()
    with pytest.raises((TimeoutError, asyncio.CancelledError)):
        await cancel(slow_job(phase, log, tmp_path, executor=place), until(log.exists))
    assert holdings() == before
    assert os.listdir(tmp_path) == ["log"]
    calls = log.stat().st_size
    await asyncio.sleep(0.03)
    assert log.stat().st_size == calls
    assert await amr.run(amr.items("a"), words, amr.Sum()) == {"a": 1}


@pytest.mark.parametrize("phase", ["map", "reduce"])
async def test_workers_are_free_again_after_a_cancel(executor, tmp_path, phase):
    log = tmp_path / "log"
    with pytest.raises(TimeoutError):
        await by_timeout(slow_job(phase, log, tmp_path, executor=executor), until(log.exists))
    assert await settled(lambda: log.stat().st_size) < 2000
    assert await amr.run(amr.items("a"), words, amr.Sum(), executor=executor) == {"a": 1}


@pytest.mark.parametrize("place", ["threads", "processes"])
async def test_cancelling_at_every_early_moment(file, place):
    path = file("a b\n" * 100)
    await amr.run(path, words, listed, executor=place)  # a first job's imports outlive a cancel
    before = holdings()
    for turns in range(0, 120, 1 if place == "threads" else 5):
        task = asyncio.create_task(amr.run(path, words, listed, executor=place))
        for _ in range(turns):
            if not task.done():
                await asyncio.sleep(0 if turns % 2 else 0.0001)
        task.cancel()
        with suppress(asyncio.CancelledError):
            assert len(await task) == 2
        assert holdings() == before


async def test_a_call_that_never_returns_is_killed(pool, tmp_path):
    def stuck(n):
        (tmp_path / str(os.getpid())).touch()
        threading.Event().wait()

    with pytest.raises(TimeoutError):
        job = amr.run(amr.items([0]), stuck, listed, executor=pool)
        await by_timeout(job, until(lambda: os.listdir(tmp_path)))
    assert is_gone(int(*os.listdir(tmp_path)))
    assert len(await amr.run(amr.items("ab"), words, listed, executor=pool)) == 2


async def test_a_mapper_that_swallows_its_cancellation(tmp_path):
    started = []

    async def stubborn(n):
        started.append(n)
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        job = amr.run(amr.items(range(99)), stubborn, listed, concurrency=3)
        await by_timeout(job, until(lambda: len(started) == 3))
    assert started == [0, 1, 2]


@pytest.mark.parametrize("place", ["threads", "processes"])
async def test_an_error_stops_the_other_tasks(file, tmp_path, place):
    def mapper(line):
        while line == "endless":
            yield 0, 0
        raise ValueError

    before = holdings()
    with pytest.raises(amr.TaskError):
        paths = [file("endless", "a"), file("failing", "b")]
        await amr.run(paths, mapper, amr.Sum(), executor=place, workers=2)
    assert holdings() == before


@pytest.mark.parametrize("reducer", [None, amr.Sum()])
@pytest.mark.parametrize("place", ["threads", "processes"])
async def test_break(place, reducer):
    job, before = amr.Job(amr.items(range(60_000)), lambda n: [(n, n)], reducer), holdings()
    async with amr.stream(job, executor=place) as stream:
        async for _ in stream:
            break
    assert holdings() == before
    async for _ in amr.stream(job, executor=place):
        break
    await until(lambda: holdings() == before)


async def test_a_stream_that_is_never_read_starts_nothing(temp_dir):
    before = holdings()
    async with amr.stream("missing.txt", words, listed, executor="processes"):
        await asyncio.sleep(0.02)
        assert holdings() == before and not os.listdir(temp_dir)


@pytest.mark.parametrize("place", ["threads", "processes"])
async def test_the_host_is_left_alone(file, place):
    import csv
    import random

    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
        pool = asyncio.get_running_loop()._default_executor
        others = sys.getswitchinterval(), csv.field_size_limit(), random.getstate(), os.getcwd()
        return handlers, collector, list(logging.root.handlers), logging.root.level, pool, others

    before = state()
    limiter = anyio.to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1
    async with limiter:  # the web framework is using all of its threads
        source = amr.csv(file("a\n" + "".join(f"{n}\n" for n in range(9000))))
        result = await amr.run(
            source, lambda row: [(row["a"], 1)], listed, executor=place, memory="200KB"
        )
    assert result.stats.spilled and state() == before


async def test_jobs_take_turns_on_a_pool(tmp_path):
    def mapper(name):
        with open(tmp_path / "log", "a") as log:
            log.write(name)
        time.sleep(0.11)  # long enough for a task to stay one item

    async with amr.ProcessPool(1) as pool:
        jobs = [amr.run(amr.items(name * 5), mapper, listed, executor=pool) for name in "ab"]
        await asyncio.gather(*jobs)
    log = (tmp_path / "log").read_text()
    assert set(log[:5]) == set(log[5:]) == {"a", "b"}


async def test_neither_a_stalled_nor_a_nested_job_holds_up_a_pool():
    async def nested(text):
        return (await amr.run(amr.items(text), words, amr.Sum(), executor=pool)).items()

    async with amr.ProcessPool(1) as pool:
        stalled = amr.stream(amr.items(range(10**9)), lambda n: [(n, n)], executor=pool)
        async with stalled:
            await anext(stalled)
            assert await amr.run(amr.items(["ab", "b"]), nested, listed, executor=pool) == {
                "a": [1],
                "b": [1, 1],
            }


async def test_closing_a_pool_fails_its_jobs(tmp_path):
    log, before = tmp_path / "log", holdings()
    async with amr.ProcessPool(2) as pool:
        task = asyncio.create_task(slow_job("map", log, tmp_path, executor=pool))
        await until(log.exists)
    with pytest.raises(amr.Error, match="ProcessPool is closed"):
        await task
    assert holdings() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_parent(tmp_path, number):
    code = """
        import asyncio, os, re, amr

        def hold_the_gil(n):
            print(os.getpid(), flush=True)
            re.match("(a+)+$", "a" * 99 + "b")

        job = amr.Job(amr.items([1, 2]), hold_the_gil, amr.Sum(), workers=2, temp_dir=".")
        asyncio.run(amr.run(job, executor="processes"))
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(script(tmp_path, code), cwd=tmp_path, env=buffered(), **pipes) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        parent.send_signal(number)
    wait_until(lambda: all(map(is_gone, workers)))
    assert len(list(tmp_path.glob("amr-*"))) == (number != signal.SIGINT)
    asyncio.run(amr.run(amr.items([]), words, listed, temp_dir=tmp_path))
    assert not list(tmp_path.glob("amr-*")), "a later job sweeps what a killed one left"


def buffered():
    """So that one print is one write."""
    return {**os.environ, "PYTHONUNBUFFERED": ""}


HOSTS = {
    "uvloop": "import uvloop; uvloop.run(main())",
    "thread": "import threading; threading.Thread(target=lambda: asyncio.run(main())).start()",
    "daemon": """import multiprocessing as mp
        child = mp.get_context("fork").Process(target=lambda: asyncio.run(main()), daemon=True)
        child.start(); child.join()""",
    "run_forever": """loop = asyncio.new_event_loop()
        loop.create_task(main()).add_done_callback(lambda _: loop.stop())
        loop.run_forever(); loop.close()""",
}


@pytest.mark.parametrize("host", HOSTS)
def test_other_hosts(tmp_path, host):
    if host == "uvloop":
        pytest.importorskip("uvloop")
    code = f"""
        import asyncio, amr

        async def main():
            for executor in "threads", "processes":
                job = amr.Job(amr.items(range(99_999)), lambda n: [(n % 2, str(n))], amr.Collect())
                print(len((await amr.run(job, executor=executor))[0]), flush=True)

        {HOSTS[host]}
    """
    done = run_script(tmp_path, code)
    assert (done.stdout, done.stderr) == ("50000\n50000\n", "")


def test_a_jupyter_kernel(tmp_path):
    pytest.importorskip("ipykernel")
    cells = [
        "import amr, dataclasses\n@dataclasses.dataclass\nclass Box: n: int",
        "def mapper(n): yield n % 2, Box(1 // n)",
        "r = await amr.run(amr.items([1, 2]), mapper, amr.Collect(), executor='processes')",
        "assert r == {0: [Box(0)], 1: [Box(1)]}",
        "assert 'image/svg+xml' in get_ipython().display_formatter.format(r.stats)[0]",
        "await amr.run(amr.items([0]), mapper, amr.Collect(), executor='processes')",
    ]
    code = f"""
        import warnings; warnings.simplefilter("ignore")
        from jupyter_client import KernelManager

        manager = KernelManager(transport="ipc", ip="kernel")
        manager.start_kernel()
        try:
            client = manager.client()
            client.start_channels()
            client.wait_for_ready(60)
            for cell in {cells!r}:
                reply = client.execute_interactive(cell, output_hook=lambda _: None)["content"]
                print(reply["status"], "yield" in "".join(reply.get("traceback", [])))
        finally:
            manager.shutdown_kernel(now=True)
    """
    assert run_script(tmp_path, code).stdout == "ok False\n" * 5 + "error True\n"
