"""What is stored today does not depend on where amr's code is, or on its private names."""

import asyncio
import copy
import pickle
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

import amr
from amr._checkpoint.archive import entry_name
from amr._checkpoint.fingerprint.digests import fingerprint
from amr._checkpoint.migration.results import MovedModules
from amr._cli import mappers
from tests.stored import settings, tables
from tests.support import listed

STORED = Path(__file__).parents[1] / "stored"


def names_private_module(folder):
    return [file.name for file in folder.iterdir() if b"amr._" in file.read_bytes()]


async def test_no_entry_names_a_private_module(local_executor, file, tmp_path):
    class Box:
        pass

    def keep(record):
        yield 0, (record, Box(), amr.InputError("bad"), KeyError(1))

    async def ask(record):
        yield 0, (record, Box(), await amr.run(amr.items("a"), lambda it: [(it, 1)], amr.Sum()))

    path, saved = file('{"n": 1}\nbroken\n'), tmp_path / "saved"
    for source in amr.jsonl(path, located=True), amr.files(path):
        for mapper in keep, ask:
            job = amr.Job(source, mapper, listed, max_errors=1, executor=local_executor)
            await amr.run(job, checkpoint=amr.Checkpoint(saved))
            assert (await amr.run(job, checkpoint=amr.Checkpoint(saved))).stats.reused
    assert await asyncio.to_thread(names_private_module, saved) == []


@pytest.mark.parametrize("name", tables.LIVE)
async def test_no_live_state_names_a_private_module(file, tmp_path, name):
    job, saved = tables.live_job(name, file(tables.log(name, tables.ROTATED))), tmp_path / "saved"

    def has_the_log():
        return any(state.stat().st_size > 600 for state in saved.glob("*.state"))

    async with amr.live(job, checkpoint=amr.Checkpoint(saved)), asyncio.timeout(20):
        while not await asyncio.to_thread(has_the_log):
            await asyncio.sleep(0.01)
    assert await asyncio.to_thread(names_private_module, saved) == []


def test_the_digests_of_amrs_own_objects_stay_as_they_are():
    """If this fails, users' saved work is no longer found. Do not change the number."""
    own = [
        *(kind("n") for kind in (amr.Count, amr.Sum, amr.Mean, amr.Stdev, amr.First, amr.Last)),
        *(kind("n") for kind in (amr.Min, amr.Distinct, amr.Collect, amr.CountDistinct)),
        amr.Agg(a=amr.Max(key="n"), b=amr.TopK(2, len), c=amr.Quantile(0.5, "n", exact=False)),
        amr.Fold(start=int, add=max, merge=max),
        *(amr.by("a", 1), amr.Window(5, lateness=1), amr.Retry(2), amr.increment, amr.Located),
        amr.csv("a", delimiter=";", types={"n": int}, names=["n"], located=True).batched(2),
        *(mappers.count_words, mappers.index_words, mappers.count_line, mappers.ByText(("a",))),
        mappers.ByPath(["a"], ["b"]),
        mappers.ByPosition(["1"], ["2"], ","),
    ]
    assert (
        entry_name(fingerprint({"": own}, None, ()).digests) == "43451ce199db737774c438451b97d701"
    )


async def test_a_pickled_result_names_no_private_module(file):
    source = amr.jsonl(file('{"n": 1}\nbroken\n'))
    result = await amr.run(source, amr.by("n"), amr.Agg(rows=amr.Count()), max_errors=1)
    data = pickle.dumps((result, result.partitions))
    assert b"amr._" not in data
    for again in pickle.loads(data)[0], copy.copy(result), copy.deepcopy(result):
        assert (again, again.rows(), again.partitions) == (result, result.rows(), result.partitions)
        assert again.stats.explain() == result.stats.explain()
        assert [(str(it), it.line) for it in again.stats.errors] == [
            (str(it), it.line) for it in result.stats.errors
        ]


@pytest.mark.parametrize("name", ["result.pickle", "result-2.pickle"])
def test_an_old_result_opens_once_the_modules_that_it_names_have_moved(monkeypatch, name):
    expected = pickle.loads(data := (STORED / name).read_bytes())
    with monkeypatch.context() as patch:
        patch.setattr(sys, "meta_path", [MovedModules()])
        for module in "amr._model.result", "amr._stats.stats":
            if module in sys.modules:
                parent, _, last = module.rpartition(".")
                patch.setattr(import_module(parent), last, sys.modules[module])  # to be put back
                patch.delitem(sys.modules, module)
        result = pickle.loads(data)
    assert (type(result), result, result.stats.records) == (
        amr.Result,
        expected,
        expected.stats.records,
    )


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="entries depend on the bytecode")
@pytest.mark.parametrize(
    ("change", "reused"),
    [({"site": "b"}, 0), ({"model": "large"}, 0), ({"prompt": "Shout"}, 0), ({"text": "two"}, 1)],
)
async def test_what_format_2_did_not_record_counts_from_the_first_use(
    tmp_path, monkeypatch, change, reused
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AMR_MODEL", "")
    await asyncio.to_thread(shutil.copytree, STORED / "version-2-settings", "saved")
    results = []
    for changes in {}, {}, change, {}:
        monkeypatch.setitem(settings.TALLY, "40", 0)  # as in a new process
        results.append(await settings.answers("saved", **changes))
    assert [result.stats.reused for result in results] == [2, 2, reused, 2]
    assert results[2] == await settings.answers("new", **change) != results[0] == results[3]
    monkeypatch.setitem(settings.TALLY, "tone", "warm")
    assert (await settings.answers("saved")).stats.reused == 0
