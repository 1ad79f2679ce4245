"""A live view resumes from its state only while all that it read is as it was."""

import asyncio
import json
import os
from functools import partial
from pathlib import Path

import pytest

import amr
from amr._checkpoint.archive import Archive
from amr._kernel.codec import Codec
from tests.support import until


def rate():
    return int(Path("rate").read_text()) * int(os.environ["AMR_FACTOR"])


async def awaited(n):
    return n * await asyncio.to_thread(rate)


async def async_mapper(row):
    yield 0, await awaited(row["n"])


async def passed_on(row):
    yield 0, row["m"]


async def the_same(k):
    return k


LOG = amr.jsonl("log", follow=True)
JOBS = {
    "async mapper": (LOG, async_mapper),
    "async step": (LOG.derive(m=awaited), lambda row: [(0, row["m"])]),
    "plain mapper": (LOG, lambda row: [(0, row["n"] * rate())]),
    "plain step": (LOG.derive(m=lambda n: n * rate()), lambda row: [(0, row["m"])]),
    "step before an async mapper": (LOG.derive(m=lambda n: n * rate()), passed_on),
    "step before an async step": (
        LOG.derive(k=lambda n: n * rate(), m=the_same),
        lambda row: [(0, row["m"])],
    ),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AMR_FACTOR", "1")
    Path("rate").write_text("1")


def restart(source, mapper, ignore=(), **options):
    """Adds a record of 1. Gives the sum once a state that has every record is saved."""
    with open("log", "a") as log:
        print(json.dumps({"n": 1, "at": log.tell()}), file=log)
    count = len(Path("log").read_text().splitlines())
    checkpoint = amr.Checkpoint("saved", ignore=ignore)

    def is_saved():
        entries = (Archive("saved").load(it.name) for it in Path("saved").glob("*.state"))
        return any(Codec().unpack(data)["counts"]["records"] == count for data, _ in entries)

    async def watch():
        async with amr.live(source, mapper, amr.Sum(), checkpoint=checkpoint, **options) as view:
            await until(lambda: view.stats.records == count)
            async with asyncio.timeout(30):
                while not await asyncio.to_thread(is_saved):
                    await asyncio.sleep(0.01)
            return (await view.snapshot())[0], view.stats.reused

    return asyncio.run(watch())


@pytest.mark.parametrize("name", JOBS)
def test_a_change_to_what_it_read_starts_a_view_afresh(folder, monkeypatch, caplog, name):
    assert restart(*JOBS[name])[0] == 1
    os.utime("rate", ns=(1, 1))
    assert restart(*JOBS[name])[0] == 2 and not caplog.messages
    Path("rate").write_text("10")
    assert restart(*JOBS[name])[0] == 30
    assert "the live view starts afresh, because the file rate changed" in caplog.text
    monkeypatch.setenv("AMR_FACTOR", "2")
    assert restart(*JOBS[name])[0] == 80


def test_what_a_worker_read_counts(folder):
    job = partial(restart, *JOBS["plain mapper"], executor="processes", workers=1)
    assert job()[0] == 1
    Path("rate").write_text("10")
    assert job()[0] == 20


def test_what_a_reused_call_once_read_counts(folder):
    Path("log").write_text('{"n": 1}\n')
    source = LOG.derive(m=awaited)
    job = amr.Job(amr.jsonl("log").derive(m=awaited), amr.by(), amr.Sum("m"))
    asyncio.run(amr.run(job, checkpoint=amr.Checkpoint("saved")))
    total, reused = restart(source, JOBS["async step"][1])
    assert total == 2 and reused
    Path("rate").write_text("10")
    assert restart(source, JOBS["async step"][1])[0] == 30


def test_the_state_that_was_passed_over_is_kept(folder):
    job = JOBS["async mapper"]
    assert restart(*job)[0] == 1
    Path("rate").write_text("10")
    assert [restart(*job)[0], restart(*job)[0]] == [20, 30]
    assert restart(*job, ignore=["rate"])[0] == 31, "it goes on from the first"
    Path("rate").write_text("1")
    assert restart(*job)[0] == 5, "and that now comes from two rates"


async def test_a_sync_of_followed_rows_may_have_an_async_step(folder):
    class Target:
        async def upsert(self, some):
            rows.extend(some)

        async def delete(self, keys):
            raise AssertionError

    await asyncio.to_thread(Path("log").write_text, '{"n": 2}\n')
    rows, checkpoint = [], amr.Checkpoint("saved")
    syncing = amr.sync(LOG.derive(m=awaited), to=Target(), key=["n"], checkpoint=checkpoint)
    task = asyncio.create_task(syncing)
    await until(lambda: rows or task.done())
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert rows == [{"n": 2, "m": 2}]
