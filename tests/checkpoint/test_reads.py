"""Saved work depends on the files, variables and packages that it read."""

import asyncio
import functools
import glob
import logging.handlers
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import aiofiles
import aiofiles.os
import anyio
import pytest

import amr
from tests.support import listed, run_script


@pytest.fixture
def run(tmp_path, monkeypatch, no_blocking):
    """The values of key 0, and how much was reused."""
    for function in no_blocking.functions.values():
        function.can_block_in(
            "tests/checkpoint/test_reads.py",
            ["on_the_loop", "keeps_notes", "optional", "cached", "from_a_global", "split"],
        )
    monkeypatch.chdir(tmp_path)

    def run(source, mapper, reducer=listed, ignore=(), **options):
        source = source if isinstance(source, str) else amr.items(source)
        checkpoint = amr.Checkpoint("saved", ignore=ignore)
        result = asyncio.run(amr.run(source, mapper, reducer, checkpoint=checkpoint, **options))
        return result[0], result.stats.reused

    return run


def plain(path):
    yield 0, Path(path).read_text()


async def on_the_loop(path):
    with open(path) as file:
        yield 0, file.read()


async def on_a_thread(path):
    yield 0, await asyncio.to_thread(Path(path).read_text)


async def with_aiofiles(path):
    async with aiofiles.open(path) as file:
        yield 0, await file.read()


async def in_a_task(path):
    yield 0, await asyncio.create_task(asyncio.to_thread(Path(path).read_text))


def documents(count):
    """Tests need more than the 32 files that a cache is taken to remember."""
    for n in range(count):
        Path(f"{n:03}.txt").write_text(str(n))
    return [f"{n:03}.txt" for n in range(count)], [str(n) for n in range(count)]


@pytest.mark.parametrize("mapper", [on_the_loop, on_a_thread, with_aiofiles, in_a_task])
def test_an_edit_to_one_file_repeats_one_call(run, mapper, caplog):
    paths, texts = documents(50)
    assert run(paths, mapper) == (texts, 0)
    os.utime(paths[3], ns=(1, 1))
    Path(paths[7]).write_text("8")
    assert run(paths, mapper) == ([*texts[:7], "8", *texts[8:]], 49)
    Path(paths[7]).write_text("7")
    assert run(paths, mapper) == (texts, 50)
    told = f"the mapper {mapper.__name__} runs again where it read the file 007.txt, which changed"
    assert caplog.messages == [f"checkpoint saved: {told}"]


def test_an_edit_to_one_file_repeats_one_split(run, local_executor):
    paths, texts = documents(50)
    Path("list").write_text("".join(f"{path}\n" for path in paths))
    run = functools.partial(run, "list", plain, executor=local_executor, split_size=80)
    assert run() == (texts, 0)
    Path(paths[7]).write_text("8")
    assert run() == ([*texts[:7], "8", *texts[8:]], 4)
    assert run()[1] == len([*Path("saved").glob("*.split")]) == 5


def test_a_file_that_a_plain_tree_reads_counts(run, local_executor):
    def combine(key, values):
        return Path("glue").read_text().join(values)

    for glue in "+-":
        Path("glue").write_text(glue)
        tree = amr.Tree(combine, limit=2)
        assert run(["ab", "ab"], lambda it: [(0, it)], tree, executor=local_executor) == (
            f"ab{glue}ab",
            0,
        )


def query(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


async def by_compiled_code(path):
    yield 0, await asyncio.to_thread(query, path)


async def by_a_program(name):
    yield 0, (await asyncio.to_thread(subprocess.check_output, ["cat", f"{name}.db"]))[63]


@pytest.mark.parametrize(("mapper", "record"), [(by_compiled_code, "a.db"), (by_a_program, "a")])
def test_a_file_counts_if_it_is_the_record_or_a_program_is_given_it(run, mapper, record):
    for version in 1, 2:
        with closing(sqlite3.connect("a.db")) as database:
            database.execute(f"PRAGMA user_version = {version}")
        assert [run([record], mapper) for _ in range(2)] == [([version], 0), ([version], 1)]


async def keeps_notes(n):
    notes = Path("notes")
    before = notes.read_text() if notes.exists() else ""
    notes.write_text(f"{before}{n}\n")
    Path(f"{n}.part").write_text(os.urandom(4).hex())
    yield 0, len(Path(f"{n}.part").read_text())
    os.remove(f"{n}.part")


def with_scraps(path):
    with tempfile.NamedTemporaryFile(dir=".") as scrap, tempfile.TemporaryDirectory() as folder:
        Path(folder, path).write_text(Path(scrap.name).read_text())
        yield 0, Path(folder, path).read_text() + Path(path).read_text()


def test_temporary_files_do_not_count_and_do_not_hide_their_neighbours(run):
    Path("list").write_text("prompt")
    for text, reused in ("old", 0), ("old", 1), ("new", 0):
        Path("prompt").write_text(text)
        assert run("list", with_scraps) == ([text], reused)


def test_what_the_job_itself_writes_repeats_nothing(run):
    assert [run(range(count), keeps_notes)[1] for count in (5, 6, 6)] == [0, 5, 6]


async def optional(n):
    try:
        yield 0, Path("override").read_text()
    except FileNotFoundError:
        yield 0, sorted(os.listdir("folder"))


def test_a_file_that_turns_up_counts(run):
    os.mkdir("folder")
    assert [run([1], optional), run([1], optional)] == [([[]], 0), ([[]], 1)]
    Path("folder/a").touch()
    assert run([1], optional) == ([["a"]], 0)
    Path("override").write_text("new")
    assert run([1], optional) == (["new"], 0)


PRESENCE = {
    "exists": lambda: os.path.exists("in/a"),
    "lexists": lambda: os.path.lexists("in/a"),
    "isfile": lambda: os.path.isfile(b"in/a"),
    "access": lambda: os.access(path="in/a", mode=os.R_OK),
    "Path.exists": lambda: Path("in/a").exists(),
    "Path.is_file": lambda: Path("in/a").is_file(),
    "glob": lambda: bool(glob.glob("in/a")),
}
SIZE = {
    "stat": lambda: os.stat("in/a").st_size,
    "lstat": lambda: os.lstat("in/a").st_size,
    "getsize": lambda: os.path.getsize("in/a"),
    "Path.stat": lambda: Path("in/a").stat().st_size,
    "scandir": lambda: sum(entry.stat().st_size for entry in os.scandir("in")),
}


def on_a_thread_with(look):
    async def ask(line):
        yield 0, await asyncio.to_thread(look)

    return ask


@pytest.fixture
def looked_at(run):
    Path("list").write_text("a")
    Path("in").mkdir()
    return Path("in/a")


@pytest.mark.parametrize("name", PRESENCE)
def test_whether_a_file_is_there_counts_but_not_what_is_in_it(run, looked_at, caplog, name):
    ask = on_a_thread_with(PRESENCE[name])
    assert [run("list", ask), run("list", ask)] == [([False], 0), ([False], 1)]
    looked_at.touch()
    assert run("list", ask) == ([True], 0)
    assert "where it read the file in/a, which changed" in caplog.text
    looked_at.write_text("more")
    assert run("list", ask) == ([True], 1)


@pytest.mark.parametrize("name", [*SIZE, "aiofiles", "anyio"])
def test_a_files_size_counts_but_not_its_time(run, looked_at, name):
    async def by_a_library(line):
        status = aiofiles.os.stat("in/a") if name == "aiofiles" else anyio.Path("in/a").stat()
        yield 0, (await status).st_size

    ask = on_a_thread_with(SIZE[name]) if name in SIZE else by_a_library
    for time, (text, reused) in enumerate([("a", 0), ("b", 1), ("ab", 0)]):
        looked_at.write_text(text)
        os.utime(looked_at, ns=(time, time))
        assert run("list", ask) == ([len(text)], reused)


def test_where_a_link_leads_counts(run, looked_at):
    ask = on_a_thread_with(lambda: Path("in/a").resolve().name)
    for target, reused in ("x", 0), ("x", 1), ("y", 0):
        looked_at.unlink(missing_ok=True)
        looked_at.symlink_to(target)
        assert run("list", ask) == ([target], reused)


def test_a_split_depends_on_a_size_that_a_script_got_from_a_name_of_its_own(tmp_path):
    code = """
        import asyncio, os, pathlib, amr
        from os import stat

        def size(line):
            yield 0, stat("a").st_size

        async def main(executor):
            for text in "a", "b", "ab":
                pathlib.Path("a").write_text(text)
                options = {"executor": executor, "checkpoint": amr.Checkpoint(executor)}
                result = await amr.run("list", size, amr.Sum(), workers=1, **options)
                print(result[0], result.stats.reused)

        pathlib.Path("list").write_text("a")
        for executor in "processes", "threads":
            asyncio.run(main(executor))
        assert os.stat in os.supports_follow_symlinks, "shutil asks"
    """
    assert run_script(tmp_path, code).stdout.splitlines() == ["1 0", "1 1", "2 0"] * 2


def test_a_log_that_grows_and_a_path_that_cannot_be_repeat_nothing(run, looked_at):
    def work():
        handler.handle(logging.makeLogRecord({"msg": "it looks at its file for each record"}))
        return any(map(os.path.exists, ["no\0such/file", "s3://me:hunter2@bucket/a"]))

    with closing(handler := logging.handlers.WatchedFileHandler("log")):
        assert [run("list", on_a_thread_with(work)) for _ in "ab"] == [([False], 0), ([False], 1)]
    assert not any(b"hunter" in file.read_bytes() for file in Path("saved").iterdir())


@functools.cache
def cached():
    for n in range(40):  # more than a cache is taken to remember
        os.path.exists(f"prompt.{n}")
    return Path("prompt").read_text()


async def from_a_cache(n):
    yield 0, cached()


async def from_a_global(n):
    global remembered
    if remembered is None:
        remembered = Path("prompt").read_text()
    yield 0, remembered


def test_a_template_that_a_library_keeps_counts_for_every_call(run):
    jinja2 = pytest.importorskip("jinja2")
    for prompt, reused in ("old", 0), ("old", 3), ("new", 0):
        Path("prompt").write_text(prompt)
        templates = jinja2.Environment(loader=jinja2.FileSystemLoader("."))

        async def ask(n, templates=templates):
            yield 0, (await asyncio.to_thread(templates.get_template, "prompt")).render()

        assert run(range(3), ask, concurrency=1) == ([prompt] * 3, reused)


class Entered:
    def __enter__(self):
        self.prompt = Path("prompt").read_text()

    def __exit__(self, *exception):
        del self.prompt

    def __call__(self, line):
        yield 0, self.prompt


class EnteredAsync(Entered):
    async def __call__(self, line):
        yield 0, self.prompt


@pytest.mark.parametrize(
    ("mapper", "executor"),
    [
        *((it, "threads") for it in (from_a_cache, from_a_global, EnteredAsync(), Entered())),
        (Entered(), "pool"),
    ],
)
def test_a_file_that_is_read_once_counts_for_every_call(run, request, mapper, executor):
    global remembered
    executor = request.getfixturevalue(executor)
    Path("list").write_text("a\nb\nc\n")
    for prompt, reused in ("old", 0), ("old", 3), ("new", 0):
        Path("prompt").write_text(prompt)
        remembered = cached.cache_clear()
        assert run("list", mapper, executor=executor, split_size=2) == ([prompt] * 3, reused)


@pytest.mark.parametrize(
    "read",
    [
        lambda: os.getenv("AMR_MODEL"),
        lambda: os.environ.get("AMR_MODEL"),
        lambda: dict(os.environ).get("AMR_MODEL"),
        lambda: os.path.expandvars("$AMR_MODEL").replace("$AMR_MODEL", "") or None,
    ],
)
def test_an_environment_variable_counts_unless_it_is_a_secret(run, monkeypatch, read):
    async def ask(n):
        yield 0, read() if os.environ["OPENAI_API_KEY"] and os.environ["SHOP_TOKEN"] else ""

    for at, (model, reused) in enumerate([(None, 0), ("small", 0), ("small", 1), ("large", 0)]):
        for name in "OPENAI_API_KEY", "SHOP_TOKEN", "SHLVL":
            monkeypatch.setenv(name, f"hunter{at}")
        if model:
            monkeypatch.setenv("AMR_MODEL", model)
        assert run([1], ask) == ([model], reused)
    monkeypatch.setenv("AMR_MODEL", "other")
    assert run([1], ask, ignore=["AMR_MODEL"])[1] == 1
    assert not any(b"hunter" in file.read_bytes() for file in Path("saved").iterdir())


def test_splits_depend_on_a_packages_version_and_calls_do_not(run, monkeypatch, caplog):
    (site := Path("site-packages").absolute()).mkdir()
    (site / "stemmer.py").write_text(
        "import pathlib\ndef stem(word): return pathlib.Path(__file__).read_text()[:0] + word"
    )
    (info := site / "py_stem-1.0.dist-info").mkdir()
    (info / "RECORD").write_text("stemmer.py,,\n")
    monkeypatch.syspath_prepend(site)
    Path("list").write_text("a")

    def split(line):
        import stemmer

        yield 0, stemmer.stem(line)

    async def call(line):
        yield next(split(line))

    assert [run("list", it)[1] for it in (split, call, split, call)] == [0, 0, 1, 1]
    info.rename(site / "py_stem-2.0.dist-info")
    (site / "stemmer.py").write_text("def stem(word): return word")
    assert [run("list", it)[1] for it in (split, call)] == [0, 1]
    assert "the version of stemmer" in caplog.text
    del sys.modules["stemmer"]
