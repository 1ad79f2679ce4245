"""What a release stored opens, whole, in every later one."""

import asyncio
import json
import operator
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import zlib
from functools import partial
from pathlib import Path

import pytest

import amr
from tests.stored import changed, jobs, jobs2, tables

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def copy(tmp_path):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("an entry's name depends on the bytecode, and so on Python's version")
    return lambda name: amr.Checkpoint(shutil.copytree(STORED / name, tmp_path / "saved"))


def outcome(result):
    return result, result.stats.counters, list(map(str, result.stats.errors))


@pytest.mark.parametrize("name", [name for name in jobs.JOBS if name != "nan"])
async def test_a_version_1_checkpoint_is_reused_whole(copy, name):
    job, checkpoint = jobs.JOBS[name], copy(f"version-1/{name}")
    fresh, entries = await amr.run(job), len(os.listdir(checkpoint.folder))
    for _ in range(2):
        result = await amr.run(job, checkpoint=checkpoint)
        assert (outcome(result), result.stats.reused) == (outcome(fresh), entries)
        assert not [*checkpoint.folder.glob("*.amr")], "each has been saved again"


COMMANDS = """
import json, os, sys, jobs
from amr._cli.main import main

stdout = os.dup(1)  # which `main` points at stderr for good
for line in json.loads(sys.argv[1]):
    sys.argv[1:] = *line, "--executor", "threads", "--workers", "1"
    assert main() == 0
    os.dup2(stdout, 1)
    os.write(1, b"\\0")
"""


def test_commands_reuse_their_version_1_checkpoints(copy):
    """One process runs each with its checkpoint, and then each with none."""
    saved = copy("version-1").folder
    lines = [[*line, "--checkpoint", str(saved / name)] for name, line in jobs.COMMANDS.items()]
    command = sys.executable, "-c", COMMANDS, json.dumps([*lines, *jobs.COMMANDS.values()])
    *shown, _ = subprocess.check_output(command, cwd=STORED, text=True).split("\0")
    assert shown == 2 * shown[len(lines) :] and all(shown)
    for name in jobs.COMMANDS:
        assert not [*saved.glob(f"{name}/*.amr")], "each has been saved again"


def test_amr_count_reuses_its_version_2_checkpoint(copy):
    flags = "--checkpoint", copy("version-2-count").folder, "--explain"
    shown = jobs.command("count-jsonl", *flags, stderr=subprocess.STDOUT)
    assert "1\t1\n2\t1\n" in shown and "1 reused" in shown


async def test_a_version_1_state_that_a_nan_has_spoilt_is_made_again(copy):
    result = await amr.run(jobs.JOBS["nan"], checkpoint=copy("version-1/nan"))
    assert (result, result.stats.reused) == ({"0": 1.0}, 0)


async def test_version_1_calls_belong_to_the_first_edition_that_finds_them(copy, monkeypatch):
    checkpoint = copy("version-1/calls")

    async def reused(*items):
        job = amr.Job(amr.items(items), jobs.ask, jobs.listed, checkpoint=checkpoint)
        return (await amr.run(job)).stats.reused

    assert await reused("a") == 1
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "repr", ascii, raising=False)
        assert await reused("a", 10) == 0
    assert await reused("a", 10, (1.5, None)) == 3


@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("max", amr.Job(jobs.NUMBERS, jobs.number, amr.Max(key=operator.neg))),
        ("sum", amr.Job(jobs.NUMBERS, jobs.number, amr.Agg(n=amr.Sum()))),
        ("top", amr.Job(jobs.NUMBERS, jobs.number, amr.TopK(3, abs))),
        (
            "located",
            amr.Job(
                amr.csv("fixed://table.csv", located=True, names=["x", "y"]),
                jobs.whole,
                jobs.listed,
            ),
        ),
    ],
)
async def test_version_1_entries_are_not_taken_for_what_came_later(copy, name, job):
    result = await amr.run(job, checkpoint=copy(f"version-1/{name}"))
    assert (result, result.stats.reused) == (await amr.run(job), 0)


async def test_version_1_entries_are_not_taken_for_those_of_a_field(copy):
    job = amr.Job(jobs.NUMBERS, jobs.number, amr.Sum("n"), checkpoint=copy("version-1/sum"))
    with pytest.raises(amr.InputError, match="no record has the field"):
        await amr.run(job)


@pytest.mark.parametrize("name", jobs2.JOBS)
async def test_a_version_2_checkpoint_is_reused_whole(copy, tmp_path, name):
    run, new = partial(amr.run, jobs2.JOBS[name], workers=1), amr.Checkpoint(tmp_path / "new")
    fresh, again = await run(checkpoint=new), await run(checkpoint=new)
    result = await run(checkpoint=copy("version-2"))
    assert outcome(result) == outcome(fresh) and result.stats.reused == again.stats.reused > 0


@pytest.mark.parametrize("name", tables.JOBS)
async def test_version_2_work_on_tables_is_reused_whole(copy, tmp_path, name, caplog):
    run, new = partial(amr.run, tables.JOBS[name], workers=1), amr.Checkpoint(tmp_path / "new")
    fresh, again = await run(checkpoint=new), await run(checkpoint=new)
    checkpoint = copy("version-2-tables")
    for is_first in True, False:
        result = await run(checkpoint=checkpoint)
        assert repr(dict(result)) == repr(dict(fresh))
        if is_first and name in ("quantile-sketch", "text-sums"):  # which cannot be exact
            assert result.stats.reused < again.stats.reused and "done again" in caplog.text
        else:
            assert result.stats.reused == again.stats.reused > 0


async def test_version_2_splits_whose_records_have_changed_are_mapped_again(copy):
    result = await amr.run(changed.JOB, checkpoint=copy("version-2-changed"))
    assert (result, result.stats.reused) == ({"a": 4}, 1)


@pytest.fixture
def live_folder(copy, monkeypatch, name):
    """Enters a folder that takes the place of the one that the logs were in."""
    checkpoint = copy(f"version-2-live/{name}")
    with tempfile.TemporaryDirectory(prefix="amr-", dir="/tmp") as folder:
        (state,) = checkpoint.folder.glob("*.state")
        assert len(folder) == len(tables.LIVE_FOLDER)
        data = state.read_bytes()[:-4].replace(tables.LIVE_FOLDER.encode(), folder.encode())
        state.write_bytes(data + zlib.crc32(data).to_bytes(4, "little"))
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            yield checkpoint


@pytest.mark.parametrize("rotated", ["kept", "gone"])
@pytest.mark.parametrize("name", tables.LIVE)
async def test_a_version_2_live_state_is_resumed(live_folder, tmp_path, name, rotated):
    parts = tables.ROTATED, tables.CURRENT, tables.LATER
    (whole := tmp_path / "whole").write_text(tables.log(name, *parts))
    expected = await amr.run(tables.live_job(name, whole, follow=False))
    if rotated == "kept":
        Path("app.log.1").write_text(tables.log(name, tables.ROTATED))
    Path("app.log").write_text(tables.log(name, tables.CURRENT, tables.LATER))
    async with amr.live(tables.live_job(name), checkpoint=live_folder) as view:
        async with asyncio.timeout(20):
            while view.stats.records < tables.LATER[1]:
                await asyncio.sleep(0.01)
            while not is_close(await view.snapshot(), expected, name):
                await asyncio.sleep(0.05)
    assert (view.stats.records, view.stats.late) == (tables.LATER[1], 0)


@pytest.mark.parametrize("name", ["sketches"])
async def test_a_version_2_sketch_goes_on_as_one_if_that_is_asked_for(live_folder, name):
    Path("app.log").write_text(tables.log(name, tables.CURRENT, tables.LATER))
    points = {"median": 0.5, "high": 0.9}
    sketches = {column: amr.Quantile(q, "n", exact=False) for column, q in points.items()}
    fold, job = amr.Agg(**tables.SKETCHES.folds | sketches), tables.live_job(name)
    Path("all").write_text(tables.log(name, tables.ROTATED, tables.CURRENT, tables.LATER))
    expected = await amr.run(amr.csv("all"), job.mapper, tables.SKETCHES)
    async with amr.live(job.source, job.mapper, fold, checkpoint=live_folder) as view:
        async with asyncio.timeout(20):
            while view.stats.records < tables.LATER[1]:
                await asyncio.sleep(0.01)
            while not is_close(await view.snapshot(), expected, name):
                await asyncio.sleep(0.05)


def is_close(result, expected, name):
    """What was sketched, or added as floats, keeps its error."""
    error = {"sketches": 0.01, "text-sums": 1e-12}.get(name)
    near = {key: pytest.approx(it, rel=error) if error else it for key, it in expected.items()}
    return dict(result) == near


def test_a_result_that_the_second_release_pickled_opens():
    result = pickle.loads((STORED / "result-2.pickle").read_bytes())
    assert result.rows() == [{"n": 1, "rows": 1}, {"n": 2, "rows": 1}] and result[2] == {"rows": 1}
    assert [(type(error), error.line) for error in result.stats.errors] == [(amr.InputError, 2)]
    assert "records" in str(result.stats.explain())


def test_version_1_pages_are_read():
    from amr._base.gauge import new_gauge
    from amr._checkpoint.archive import Archive
    from amr._kernel import kernel
    from amr._kernel.codec import Codec
    from amr._runs.runs import Run, read_pages

    description, pages = Archive(STORED).load("pages.amr", 1)
    ((partition, sizes),) = Codec().unpack(description)["runs"]
    merge = kernel.Merge([read_pages(Run(partition, pages, sizes, []), new_gauge())], Codec())
    assert [(key, list(values)) for key, values in merge] == [
        (-1.5, [None, 2**70]),
        ("é", [[1, 300, 0.5], {"k": b"v"}]),
        (("a", 7), [{True}]),
    ]
