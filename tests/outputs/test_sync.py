"""`amr.sync` to the user's own targets, and over followed input."""

import asyncio
import json
import os
import random
import sqlite3
import subprocess
import time
from contextlib import aclosing, asynccontextmanager, closing, contextmanager, suppress
from datetime import date
from decimal import Decimal
from hashlib import blake2b

import pytest

import amr
from tests.support import itself, script, until, wait_until, words


class Store:
    def __init__(self, name, *key):
        self.name, self.key, self.rows, self.fails = name, key or ("id",), {}, False

    async def upsert(self, rows):
        for row in rows:
            key = tuple(row[name] for name in self.key)
            self.rows[key if key[1:] else key[0]] = row
        self._end()

    async def delete(self, keys):
        for key in keys:
            self.rows.pop(key, None)
        self._end()

    def _end(self):
        if self.fails:
            raise ConnectionError("the answer was lost")


@pytest.fixture
def saved(tmp_path):
    return amr.Checkpoint(tmp_path / "saved")


@pytest.fixture
def sync(saved):
    async def sync(source, to, **options):
        source = amr.items(source) if isinstance(source, list) else source
        stats = await amr.sync(source, to=to, checkpoint=saved, **{"key": "id", **options})
        return stats.upserted, stats.deleted

    return sync


def rows_in(path, table="t"):
    with closing(sqlite3.connect(path)) as db, suppress(sqlite3.OperationalError):
        return sorted(db.execute(f"SELECT * FROM {table}"))
    return []


def each_twice(key, values):
    yield from ({"n": n} for n in range(2))


@pytest.fixture(scope="module")
def written():
    """The rows that `write` gave for each job, which do not depend on the executor."""
    return {}


def test_its_rows_are_those_of_write(tmp_path, file, executor, written):
    source = amr.csv(file("a,b,x\n" + "".join(f"{n % 9},{n % 2},{n}\n" for n in range(60))))
    side = amr.Job(amr.items([{"a": "1", "y": 5}]), amr.by("a"))
    report = amr.Job(source, amr.by("a", "b"), amr.Agg(n=amr.Count(), x=amr.Sum("x")))
    jobs = [
        (source, "x"),
        (report, None),
        (report.rows().where(lambda n: n > 3), None),
        (asyncio.run(amr.run(report)), None),
        (amr.Job(source, amr.by("a"), amr.Last()), None),
        (amr.Job(source, amr.by("a"), each_twice), ["a", "n"]),
        (amr.join(amr.Job(source, amr.by("a")), side), "x"),
    ]
    for n, (job, key) in enumerate(jobs):
        to = amr.sql(f"sqlite:///{tmp_path}/a.db", f"t{n}")
        asyncio.run(amr.sync(job, to=to, key=key, executor=executor))
        if n not in written:
            asyncio.run(amr.write(job, to=(path := tmp_path / f"{n}.jsonl")))
            written[n] = [tuple(json.loads(it).values()) for it in path.read_text().splitlines()]
        assert rows_in(tmp_path / "a.db", f"t{n}") == sorted(written[n])


async def test_a_target_is_told_only_of_changes(sync, caplog):
    store, day = Store("a", "day", "id"), date(2024, 5, 1)
    rows = [{"id": (n, "x"), "day": day, "v": Decimal(n)} for n in range(1500)]
    assert [await sync(rows, store, key=store.key) for _ in "12"] == [(1500, 0), (0, 0)]
    rows = [rows[0] | {"v": "0"}, *rows[1100:]]
    assert await sync(rows, store, key=store.key) == (1, 1099)
    assert store.rows == {(day, row["id"]): row for row in rows}
    assert not caplog.text
    with pytest.raises(amr.Error, match="synced by another key"):
        await sync(rows, store)


async def test_a_call_that_may_have_happened_is_mended(sync):
    store, first = Store("a"), [{"id": 1, "v": "a"}, {"id": 2, "v": "a"}]
    await sync(first, store)
    for rows in [{"id": 1, "v": "b"}, {"id": 3}], first[:1]:
        store.fails = True
        with pytest.raises(ConnectionError):
            await sync(rows, store)
        store.fails = False
        await sync(first, store)
        assert store.rows == {row["id"]: row for row in first}


async def test_two_targets_on_one_checkpoint_are_told_apart(sync):
    a, b, by_path, *nameless = Store("a"), Store("b"), Store(None), Store(None), Store(None)
    by_path.path = "c.json"
    for store in a, b, by_path, nameless[0]:
        assert await sync([{"id": 1}], store) == (1, 0)
    assert (await sync([], b), await sync([{"id": 1}], Store("a"))) == ((0, 1), (0, 0))
    with pytest.raises(amr.Error, match="give each a `name`"):
        await sync([{"id": 1}], nameless[1])


async def test_nothing_is_deleted_after_a_run_that_lacks_rows(sync):
    def inverse(n):
        return [(n, 1 / n)]

    async def paid(n):
        amr.increment("tokens")
        return [(n, 0)]

    store, keyed = Store("a"), {"key_columns": ["id"]}
    await sync([{"id": n} for n in range(10, 13)], store)
    failing = amr.Job(amr.items([0, 1]), inverse, amr.Last(), max_errors=1)
    assert await sync(failing, store, **keyed) == (1, 0)
    assert await sync(await amr.run(failing), store, **keyed) == (0, 0)
    assert await sync(amr.items([{"id": 2}, {"id": 3}]).head(1), store) == (1, 0)
    sample = await amr.run(amr.items([1, 2]).head(1), inverse, amr.Last())
    for lacking in sample, await amr.run(failing):
        again = amr.Job(lacking, lambda pair: [pair], amr.Last())
        for rows in lacking, again, await amr.run(again):
            assert await sync(rows, store, **keyed) == (0, 0)
    with pytest.raises(amr.BudgetError):
        await sync(amr.Job(amr.items(range(99)), paid), store, budget={"tokens": 1}, **keyed)
    assert sorted(store.rows) == [1, 2, 10, 11, 12]


async def test_slips_are_refused(sync, file):
    rows, followed = amr.items([{"id": 1}]), amr.lines(file("a"), follow=True)
    with pytest.raises(ValueError, match="pass checkpoint="):
        await amr.sync(rows, to=Store("a"), key="id")
    with pytest.raises(TypeError, match="to= takes amr"):
        await sync(rows, "out.db")
    with pytest.raises(ValueError, match="key= must name"):
        await sync(rows, Store("a"), key=None)
    with pytest.raises(amr.Error, match=r"key= names 'ID', but the rows' columns are \['id'\]"):
        await sync(rows, Store("a"), key="ID")
    with pytest.raises(ValueError, match="key= must be the job's"):
        await sync(amr.Job(followed, words, amr.Sum()), Store("a"), key="value")


def test_the_stored_form_of_a_digest(sync, saved):
    asyncio.run(sync([{"v": Decimal("1.50"), "id": "é", "none": None}], Store("a")))
    text = rb'{"id":"\u00e9","v":{"\u0000":["decimal","1.50"]}}'
    _, (_, key, cells, digest) = rows_in(saved.folder / "index.sqlite", "digests")
    assert (key, digest) == (b"\x0e\x08\xc3\xa9\0\0", blake2b(text, digest_size=16).digest())
    assert b"amr" not in cells


@asynccontextmanager
async def running(work):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(work)
        yield
        task.cancel()


def append(path, *records):
    with open(path, "a") as log:
        log.writelines(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("reducer", [amr.Sum(), None])
async def test_a_followed_job_writes_the_keys_that_changed(sync, file, local_executor, reducer):
    log, store, expected = file(""), Store("a", "key"), {}
    job = amr.Job(
        amr.jsonl(log, follow=True), lambda it: [tuple(it)], reducer, executor=local_executor
    )
    for keys in ["a", "b"], ["a" if reducer else "c"]:
        async with running(sync(job, store, key=None)):
            for key in keys:
                await asyncio.to_thread(append, log, [key, 1])
                expected[key] = expected.get(key, 0) + 1
                await until(lambda: {k: row["value"] for k, row in store.rows.items()} == expected)


async def test_followed_rows_go_on_from_their_offset_through_a_rotation(sync, saved, file):
    log, store = file('{"id": 1}\n'), Store("a")
    async with running(sync(amr.jsonl(log, follow=True), store)):
        await until(lambda: store.rows)
        while not await asyncio.to_thread(list, saved.folder.glob("*.state")):
            await asyncio.sleep(0.01)
    await asyncio.to_thread(append, log, {"id": 2})
    await asyncio.to_thread(os.rename, log, log + ".1")
    await asyncio.to_thread(append, log, {"id": 3})
    async with running(sync(amr.jsonl(log, follow=True), store)):
        await until(lambda: sorted(store.rows) == [1, 2, 3])


async def test_a_followed_log_may_be_piped_in_or_cut_short(sync, file):
    source, store = amr.lines(file("a b\na\n"), follow=True), Store("a", "key")
    async with running(sync(amr.Job(amr.Job(source, words), itself, amr.Sum()), store, key=None)):
        await until(lambda: store.rows.get("a") == {"key": "a", "value": 2})
    assert await sync(amr.Job(source.head(1), words, amr.Sum()), Store("b", "key"), key=None) == (
        2,
        0,
    )


def timed(log, follow=True):
    source = amr.jsonl(log, follow=follow)
    return amr.Job(source, amr.by("t", "k"), amr.Count(), window=amr.Window(10))


def at(*times):
    return [{"t": time, "k": "a"} for time in times]


async def test_a_window_that_a_target_was_given_never_reopens(sync, file):
    log, store = file(""), Store("a", "t")
    await asyncio.to_thread(append, log, *at(1, 2, 11))
    store.fails = True
    with pytest.raises(ConnectionError):
        await sync(timed(log), store, key=None)
    await asyncio.to_thread(append, log, *at(3, 21))
    store.fails, store.rows = False, {}
    async with running(sync(timed(log), store, key=None)):
        await until(lambda: len(store.rows) == 2)
    assert {start: row["value"] for start, row in store.rows.items()} == {0: 2, 10: 1}


async def test_each_reader_of_a_log_has_a_saved_state_of_its_own(sync, saved, file):
    log = file("".join(json.dumps(record) + "\n" for record in at(1, 11)))
    for store in Store("a", "t"), Store("b", "t"):
        async with running(sync(timed(log), store, key=None)):
            await until(lambda it=store: it.rows)
    await asyncio.to_thread(append, log, *at(21))
    async with running(sync(timed(log), first := Store("a", "t"), key=None)):
        await until(lambda: 10 in first.rows)
    async with amr.live(timed(log), checkpoint=saved) as view:
        await until(lambda: view.stats.keys == 2)
        assert len(await view.snapshot()) == 3


async def test_a_window_that_a_view_saw_close_never_reopens(saved, file):
    log = file(json.dumps(*at(1)) + "\n")
    async with amr.live(timed(log), checkpoint=saved) as view, aclosing(aiter(view)) as changes:
        assert await anext(changes) == ((0, "a"), 1)
        await asyncio.to_thread(append, log, *at(10))
        while await anext(changes) != ((0, "a"), 1):
            pass
    await asyncio.to_thread(append, log, *at(3, 12))
    async with amr.live(timed(log), checkpoint=saved) as view:
        assert (await view.snapshot())[0, "a"] == 1  # the very first look has the saved state
        await until(lambda: view.stats.records == 4)
        assert (view.stats.late, (await view.snapshot())[0, "a"]) == (1, 1)


def test_a_followed_log_killed_at_random_ends_with_the_rows_of_run(tmp_path, file):
    log, database, rng = file(""), tmp_path / "a.db", random.Random(1)
    code = f"""
        import asyncio, os, sys, threading, amr

        job = amr.Job(
            amr.jsonl({log!r}, follow=True), amr.by("t", "k"), amr.Count(), window=amr.Window(10)
        )
        to, saved = amr.sql("sqlite:///{database}", "t"), amr.Checkpoint("{tmp_path}/saved")
        other = amr.Job(amr.jsonl({file(json.dumps(*at(1)), "other")!r}), job.mapper, job.reducer)
        options = dict(to=amr.sql(to.url, "other"), checkpoint=amr.Checkpoint("{tmp_path}/other.d"))
        asyncio.run(amr.sync(other, **options))  # so that no kill is spent on imports
        for thread in set(threading.enumerate()) - {{threading.current_thread()}}:
            thread.join()
        for _ in sys.stdin:
            if not (pid := os.fork()):
                asyncio.run(amr.sync(job, to=to, checkpoint=saved, temp_dir="{tmp_path}"))
            print(pid, flush=True)
            sys.stdin.readline()
            os.kill(pid, 9)
            print(os.waitpid(pid, 0)[1], flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(script(tmp_path, code), **pipes) as parent:

        @contextmanager
        def syncing():
            print(file=parent.stdin)
            parent.stdout.readline()
            try:
                yield
            finally:
                print(file=parent.stdin)
            assert parent.stdout.readline() == "9\n"

        now = 0
        for kill in range(20):
            with syncing():
                before = len(rows_in(database))
                for _ in range(rng.randint(1, 6)):
                    times = range(now, now := now + rng.randint(11, 30))
                    append(log, *({"t": t, "k": rng.choice("abc")} for t in times))
                    time.sleep(rng.random() * 0.05)
                if kill % 2:  # however slow the machine, some kills come amid the writing
                    wait_until(lambda before=before: len(rows_in(database)) > before)
        expected = sorted((*key, n) for key, n in asyncio.run(amr.run(timed(log, False))).items())
        append(log, *at(*[now + 20] * 5))
        for _ in range(2):  # the second time, after a drop
            with syncing():
                wait_until(lambda: rows_in(database) == expected)
            with closing(sqlite3.connect(database)) as db:
                db.execute("DROP TABLE t")
