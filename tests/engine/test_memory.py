"""Jobs larger than their budget, and machines short of disk or descriptors."""

import gzip
import os
import stat
import sysconfig

import pytest

import amr
from amr._base.machine import default_memory
from amr._kernel import KERNEL_NAME
from tests.support import listed, reference, run_script, words

SHAPES = {
    "one hot key": ("yield 'hot', line", "lambda key, values: sum(1 for _ in values)", ""),
    "a hot key, sorted": (
        "yield 'hot', line",
        "lambda key, values: next(values)",
        "sort_values=True",
    ),
    "a hot key, retried": ("yield 'hot', line", "lambda key, values: next(values)", "retries=1"),
    "distinct keys": ("for part in range(3): yield (line[:144], part), 1", "amr.Sum()", ""),
    "growing states": ("yield int(line[:8]) // 333, line", "amr.Distinct()", ""),
    "an expanding mapper": (
        "if line.startswith('00000000'): yield from ((n % 999, line) for n in range(100_000))",
        "lambda key, values: next(values)",
        "",
    ),
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """One gzip file, and so one task, of 120 MB."""
    path = tmp_path_factory.mktemp("large") / "input.gz"
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.writelines(b"%08d%s\n" % (n, b"x" * 1192) for n in range(100_000))
    return path


def growth_in_mb(tmp_path, archive, definitions):
    code = f"""
        import asyncio, psutil, sys, threading, time, amr
        {definitions}
        async def main():
            await amr.write(amr.items("a"), lambda a: [(a, a)], to="warm.tsv")
            threading.Thread(target=watch, daemon=True).start()
            stats = await amr.write(job, to="out", format=lambda *_: "", memory="16MB", workers=2)
            print((max(sizes) - sizes[0]) / 1e6, stats.spilled / 1e6)

        def watch():
            while True:
                sizes.append(psutil.Process().memory_info().rss)
                time.sleep(0.005)

        sizes = []
        asyncio.run(main())
    """
    growth, spilled = map(float, run_script(tmp_path, code, archive).stdout.split())
    assert spilled > 40
    return growth


compiled_only = pytest.mark.skipif(KERNEL_NAME != "compiled", reason="too slow on the twin")


@compiled_only
@pytest.mark.parametrize("shape", SHAPES)
def test_the_budget_holds(tmp_path, archive, shape):
    body, reducer, options = SHAPES[shape]
    definitions = f"""def mapper(line):
            {body}
        job = amr.Job(sys.argv[1], mapper, {reducer}, {options})"""
    # Free-threaded Python's allocator holds on to freed objects, in a heap for each thread.
    held_back = shape == "growing states" and sysconfig.get_config_var("Py_GIL_DISABLED")
    assert growth_in_mb(tmp_path, archive, definitions) < (100 if held_back else 40)


@compiled_only
def test_the_budget_holds_for_a_join_on_a_hot_key(tmp_path, archive):
    definitions = """side = amr.Job(sys.argv[1], lambda line: [("hot", line)])
        job = amr.join(side, side, reducer=lambda key, a, b: all(map(str.__eq__, b, a)))"""
    assert growth_in_mb(tmp_path, archive, definitions) < 40


async def test_spilled_runs_keep_input_order(local_executor, file):
    lines = [f"{n % 13} {n}" for n in range(20_000)]

    def mapper(line):
        yield tuple(line.split())

    job = amr.Job(file("\n".join(lines)), mapper, listed, memory=10_000, partitions=2)
    result = await amr.run(job, executor=local_executor)
    assert list(result.items()) == reference(lines, mapper, listed)
    assert result.stats.spilled


async def test_partitions_spill_what_tasks_hand_them():
    async def slowly():
        for n in range(40):
            yield n

    def mapper(batch):
        return [(0, bytes(3000))]

    job = amr.Job(amr.items(slowly()).batched(1), mapper, listed, memory="200KB", workers=1)
    result = await amr.run(job)
    assert result == {0: [bytes(3000)] * 40} and result.stats.spilled


@pytest.mark.parametrize("place", ["threads", "processes"])
def test_many_runs_and_partitions_with_few_descriptors(tmp_path, place):
    (tmp_path / "in").write_text("".join(f"{n:03}\n" for n in range(100)))
    code = f"""
        import asyncio, resource, amr
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        job = amr.Job(
            "in", lambda line: ((key, int(line)) for key in range(128)), amr.Collect(),
            partitions=128, partitioner=lambda key, n: key, split_size=4, memory="100KB", workers=2,
        )
        result = asyncio.run(amr.run(job, executor="{place}"))
        print(result == dict.fromkeys(range(128), list(range(100))), result.stats.spilled > 0)
    """
    assert run_script(tmp_path, code).stdout == "True True\n"


@pytest.mark.parametrize("place", ["threads", "processes"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("memory='1MB'", "cannot write temporary files"),
        ("format=lambda *_: 'x' * 2_000_000", "cannot be written"),
        ("checkpoint=amr.Checkpoint('saved')", "checkpoint cannot be written"),
    ],
)
def test_a_full_disk(tmp_path, place, options, message):
    """A limit on the size of files fails a write as a full disk does, and needs no privilege."""
    (tmp_path / "in").write_text("a")
    code = f"""
        import asyncio, resource, amr
        resource.setrlimit(resource.RLIMIT_FSIZE, (240_000, 240_000))
        job = amr.Job("in", lambda line: [(0, "x" * 1000)] * 250, lambda *_: 0, temp_dir="temp")
        try:
            asyncio.run(amr.write(job, to="out/a.tsv", executor="{place}", {options}))
        except amr.Error as error:
            print(error)
    """
    assert f"{message}: File too large" in run_script(tmp_path, code).stdout
    left = {path.name for path in tmp_path.rglob("*")} - {"saved", "index.sqlite"}
    assert left == {"in", "script.py", "temp"}


async def test_the_temporary_folder_is_private_and_safe_from_other_jobs(temp_dir):
    endless = amr.items(range(10**9))
    async with amr.stream(endless, lambda n: [(n, n)], temp_dir=temp_dir) as running:
        await anext(running)
        await amr.run(amr.items("a"), words, listed, temp_dir=temp_dir)
        (folder,) = temp_dir.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_the_default_budget_follows_the_container(tmp_path):
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit, budget in ("max", machine // 4), ("400000000", 100_000_000):
        (tmp_path / "memory.max").write_text(f"{limit}\n")
        assert default_memory(tmp_path) == budget


async def test_a_job_on_threads_makes_a_folder_only_to_spill(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def folders(key, values):
        return len(list(tmp_path.iterdir()))

    job = amr.Job(amr.items(range(20_000)), lambda n: [(0, n)], folders)
    assert await amr.run(job) == {0: 0}
    assert await amr.run(job, memory=10_000) == {0: 1}
    assert not list(tmp_path.iterdir())
