"""What a process's first job imports, which is most of a small one's time."""

import pytest

from tests.support import run_script

UNUSED = """
    sortedcontainers statistics hashlib fractions sqlite3 pyarrow rich msgspec fsspec
    amr._checkpoint.checkpoints amr._engine.live amr._executors.loop.mapping amr._executors.tree
    amr._formats.follow.tail amr._formats.jsonl amr._formats.log amr._formats.arrow
    amr._observers.progress amr._operators.joining amr._operators.writing
"""


def test_a_first_job_loads_only_what_it_uses(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\nx,1\n")
    code = """
        import sys
        before = set(sys.modules)
        import asyncio, amr
        job = amr.run(amr.csv("a.csv"), amr.by("a"), amr.Sum("b"))
        assert dict(asyncio.run(job)) == {"x": 1}
        print(*set(sys.modules) - before)
    """
    loaded = set(run_script(tmp_path, code).stdout.split())
    assert "amr._formats.csv" in loaded
    assert not loaded & {*UNUSED.split(), "pathlib", "tempfile", "urllib.parse"}


def test_a_worker_loads_only_what_it_uses(tmp_path):
    (tmp_path / "a.txt").write_text("x\n")
    (tmp_path / "job.py").write_text("import sys\ndef mapper(line): print(*sys.modules)\n")
    code = """
        import asyncio, amr, job
        asyncio.run(amr.run("a.txt", job.mapper, amr.Sum(), executor="processes"))
    """
    loaded = set(run_script(tmp_path, code).stdout.split())
    assert "amr._formats.lines" in loaded
    assert not loaded & {*UNUSED.split(), "asyncio", "anyio", "amr._plan", "amr._formats.csv"}


@pytest.mark.parametrize(
    "job",
    [
        'amr.run(amr.jsonl("a.jsonl"), amr.by("a"), amr.Count(), progress=lambda it: None)',
        'amr.run(amr.log("a.jsonl", format="$line"), pairs, total)',
        'amr.run(amr.items([1]), pairs, amr.Sum(), executor="processes", workers=1)',
        'amr.run(amr.jsonl("a.jsonl"), amr.by("t", "a"), amr.Count(), window=window)',
        'amr.write(amr.join(side, side), to="out.csv")',
        'first(amr.jsonl("a.jsonl", follow=True))',
    ],
)
def test_a_first_job_imports_nothing_on_the_loop(tmp_path, job):
    (tmp_path / "a.jsonl").write_text('{"a": 1, "t": 0}\n')
    code = f"""
        import asyncio, sys, amr
        async def pairs(record):
            return [(1, 1)]
        async def total(key, values):
            return sum([value async for value in values])
        async def first(source):
            async with amr.stream(source, amr.by("a")) as results:
                async for _ in results:
                    return
        side = amr.Job(amr.jsonl("a.jsonl"), amr.by("a"))
        window = amr.Window(60)
        class Spy:
            def find_spec(name, *where):
                if asyncio._get_running_loop():
                    print(name)
        sys.meta_path.insert(0, Spy)
        asyncio.run({job})
    """
    done = run_script(tmp_path, code)
    assert (done.stdout, done.stderr) == ("", "")


def test_what_an_old_pickle_imports_hides_nothing_from_a_later_job(tmp_path):
    code = """
        import asyncio, amr, amr._kernel.compiled
        asyncio.run(amr.write(amr.items([1, 1]), lambda key: [(key, 1)], amr.Sum(), to="out.tsv"))
    """
    run_script(tmp_path, code)
    assert (tmp_path / "out.tsv").read_text().endswith("1\t2\n")
