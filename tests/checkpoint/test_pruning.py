"""A job deletes only what it saved, and says what it cannot load."""

import asyncio
import sys
from types import ModuleType

import pytest

import amr
from tests.support import listed, words


@pytest.fixture
def reused(tmp_path):
    async def reused(*job, prune=True):
        checkpoint = amr.Checkpoint(tmp_path / "saved", prune=prune)
        return (await amr.run(*job, checkpoint=checkpoint, workers=1)).stats.reused

    return reused


async def ask(record):
    yield 0, record


async def ask_twice(record):
    yield 0, record * 2


async def test_jobs_that_take_turns_keep_their_work(reused, file):
    a, b = file("a", "a"), file("b", "b")
    jobs = [(a, words, amr.Sum()), (b, words, amr.Sum()), (a, words, amr.Count())]
    jobs += [(a, ask, listed), (b, ask, listed), (amr.items("c"), ask_twice, listed)]
    assert [await reused(*job) for job in jobs * 2] == [0] * 6 + [1] * 6


async def test_a_split_that_two_jobs_use_stays_while_either_does(reused, file, tmp_path):
    a, _ = file("a", "in/a"), file("b", "in/b")
    folder, alone = (tmp_path / "in", words, listed), (a, words, listed)
    assert [await reused(*folder), await reused(*alone)] == [0, 1]
    await asyncio.to_thread((tmp_path / "in/a").rename, tmp_path / "aside")
    assert await reused(*folder) == 1
    await asyncio.to_thread((tmp_path / "aside").rename, a)
    assert await reused(*alone) == 1


async def test_a_job_in_which_nothing_was_tried_prunes_nothing(reused):
    assert [await reused(amr.items(it), ask, listed) for it in ("ab", "", "ab")] == [0, 0, 2]


async def test_an_answer_that_cannot_be_loaded_is_reported(reused, monkeypatch, caplog, file):
    monkeypatch.setitem(sys.modules, "kit", kit := ModuleType("kit"))
    kit.Reply = type("Reply", (), {"__module__": "kit"})

    def split(line):
        yield 0, getattr(sys.modules["kit"], "Reply", int)()

    async def call(line):
        yield next(split(line))

    assert await reused(path := file("a"), call, listed) == 0
    del kit.Reply
    assert [await reused(path, call, listed) for _ in range(2)] == [0, 1]
    (warning,) = caplog.messages
    assert "an answer of the mapper call cannot be reused" in warning and "Reply" in warning


async def test_a_damaged_split_is_reported(reused, file, tmp_path, caplog):
    await reused(path := file("a"), words, listed)
    await asyncio.to_thread(lambda: [it.write_text("x") for it in tmp_path.glob("saved/*.split")])
    assert [await reused(path, words, listed) for _ in range(2)] == [0, 1]
    (warning,) = caplog.messages
    assert "cannot be reused" in warning and "it is damaged" in warning
