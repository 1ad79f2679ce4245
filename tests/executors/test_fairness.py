"""A job on a shared pool does not wait for another job's long task."""

import asyncio
import os
import time
from contextlib import suppress

import pytest

import amr
from tests.support import until


@pytest.fixture
async def lone_worker():
    async with amr.ProcessPool(1) as pool:
        yield pool


def holding(folder):
    """A function that does not return until it is let go."""

    def hold(*arguments):
        with open(folder / "held", "a") as file:
            file.write("x")
        while not (folder / "go").exists():
            time.sleep(0.005)
        return [("n", 1)]

    return hold


async def small_job(pool):
    job = amr.Job(amr.items(range(9)), lambda n: [(n, n)], lambda key, values: sum(values))
    assert await amr.run(job, executor=pool) == {n: n for n in range(9)}


@pytest.mark.parametrize("phase", ["map", "reduce"])
async def test_a_small_job_ends_while_a_large_ones_task_is_held(lone_worker, tmp_path, phase):
    hold = holding(tmp_path)
    functions = (hold, amr.Collect()) if phase == "map" else (lambda n: [("n", n)], hold)
    large = asyncio.create_task(amr.run(amr.items([0]), *functions, executor=lone_worker))
    await until((tmp_path / "held").exists)
    await asyncio.gather(*(small_job(lone_worker) for _ in range(3)))
    assert not large.done()
    (tmp_path / "go").touch()
    assert await large == {"n": [1] if phase == "map" else [("n", 1)]}


async def test_the_other_jobs_crashes_and_timeouts_cost_a_long_task_nothing(lone_worker, tmp_path):
    source = amr.items([0])
    large = asyncio.create_task(amr.run(source, holding(tmp_path), amr.Sum(), executor=lone_worker))
    await until((tmp_path / "held").exists)
    with pytest.raises(amr.TaskError, match="died"):
        await amr.run(source, lambda n: os._exit(1), amr.Sum(), executor=lone_worker)
    with pytest.raises(amr.TaskError, match=r"(?i)timeout"):
        await amr.run(
            source, lambda n: time.sleep(60), amr.Sum(), timeout=0.05, executor=lone_worker
        )
    (tmp_path / "go").touch()
    assert await large == {"n": 1}
    assert (tmp_path / "held").read_text() == "x"


@pytest.mark.parametrize("options", [{}, {"timeout": 30}])
async def test_a_long_task_pauses_for_another_and_both_go_on(lone_worker, tmp_path, options):
    (lines := tmp_path / "lines.txt").write_text("a\n" * 20_000)
    (ticks := tmp_path / "ticks").touch()

    def tick(line):
        with open(ticks, "a") as file:
            file.write("x")
        time.sleep(0.002)

    def watch(n):
        """Ends once it has seen the other task stand still, and then move again."""
        for moves in False, True:
            before = None
            while before is None or (ticks.stat().st_size > before) != moves:
                before = ticks.stat().st_size
                time.sleep(0.03)
        return [("seen", 1)]

    large = asyncio.create_task(amr.run(lines, tick, amr.Sum(), executor=lone_worker, **options))
    await until(lambda: ticks.stat().st_size)
    assert await amr.run(amr.items([0]), watch, amr.Sum(), executor=lone_worker) == {"seen": 1}
    large.cancel()
    with suppress(asyncio.CancelledError):
        await large
    await small_job(lone_worker)
