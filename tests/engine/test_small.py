"""Little input costs few hand-overs, and still runs in parallel if it proves to be much work."""

import asyncio
import os
import threading
from contextvars import ContextVar

import pytest

import amr
from amr._engine import head_start


@pytest.fixture
def paths(tmp_path):
    """One line each, and each file longer than the one before."""
    paths = [tmp_path / f"{n}.txt" for n in range(1, 5)]
    for n, path in enumerate(paths, 1):
        path.write_text("x" * n + "\n")
    return paths


async def test_quick_tasks_share_a_thread_longest_first_but_no_context(paths, monkeypatch):
    monkeypatch.setattr(head_start, "SECONDS", 60)
    calls, last = [], ContextVar("last", default=None)

    def mapper(line):
        calls.append((len(line), threading.get_ident(), last.get()))
        last.set(line)
        return [("lengths", len(line))]

    result = await amr.run(paths, mapper, amr.Collect(), workers=4, split_size=5)
    assert result == {"lengths": [1, 2, 3, 4]}
    assert calls == [(n, calls[0][1], None) for n in (4, 3, 2, 1)]
    assert (result.stats.records, result.stats.bytes) == (4, 14)


async def test_a_slow_call_holds_up_neither_other_tasks_nor_progress(paths):
    three, shown = threading.Barrier(3, timeout=20), threading.Event()

    def mapper(line):
        if line != "xxxx":
            three.wait()
            assert shown.wait(20)
        return [(line, 1)]

    def progress(now):
        if now.records:
            shown.set()

    result = await amr.run(paths, mapper, amr.Sum(), workers=3, split_size=5, progress=progress)
    assert len(result) == 4


async def test_no_task_begins_after_a_cancel(paths, monkeypatch):
    monkeypatch.setattr(head_start, "SECONDS", 0.3)
    calls, began, go_on = [], threading.Event(), threading.Event()

    def mapper(line):
        calls.append(line)
        began.set()
        go_on.wait(20)

    job = asyncio.create_task(amr.run(paths, mapper, amr.Sum(), workers=2, split_size=5))
    await asyncio.to_thread(began.wait, 20)
    job.cancel()
    await asyncio.sleep(0.4)
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await job
    assert calls == ["xxxx"]


async def test_the_users_values_are_still_merged_in_worker_processes(paths, pool):
    class Places(frozenset):
        def __add__(self, other):
            return Places({*self, *other, os.getpid()})

        def __radd__(self, zero):
            return self

    def mapper(line):
        return [(key, Places()) for key in range(20)]

    result = await amr.run(paths, mapper, amr.Sum(), executor=pool, split_size=5)
    assert len(result) == 20
    assert all(places and os.getpid() not in places for places in result.values())
