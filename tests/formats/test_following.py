"""`follow=True`, and a live view's checkpoint."""

import asyncio
import io
import os
import random
import shutil
import subprocess
from contextlib import asynccontextmanager
from itertools import count

import pytest

import amr
from amr._formats.follow import cursor
from tests.support import script, until, wait_until


def append(path, text):
    with open(path, "ab") as file:
        file.write(text.encode())


def rotate(path, how):
    """As logrotate does."""
    for n in range(len(list(path.parent.glob(path.name + ".*"))), 0, -1):
        os.rename(f"{path}.{n}", f"{path}.{n + 1}")
    if how == "rename":
        path.rename(f"{path}.1")
        path.touch()
    else:
        shutil.copy(path, f"{path}.1")
        os.truncate(path, 0)


def keyed(record):
    return [(0, record)]


@asynccontextmanager
async def following(source, mapper=keyed, **options):
    """Gives a function that waits for the next records, and checks that they are those."""
    so_far = []
    async with amr.live(source, mapper, amr.Collect(), **options) as view:

        async def expect(*records):
            so_far.extend(records)
            async with asyncio.timeout(30):
                while len(seen := (await view.snapshot()).get(0, [])) < len(so_far):
                    await asyncio.sleep(0.005)
            assert seen == so_far

        yield expect


async def test_appended_lines_half_lines_and_files_that_appear_later(executor, tmp_path, caplog):
    source = amr.lines(tmp_path / "logs" / "*.log", follow=True, located=True)
    one, two = str(tmp_path / "logs" / "one.log"), str(tmp_path / "logs" / "two.log")
    async with following(source, executor=executor) as expect:
        await until(lambda: "no file matches" in caplog.text)
        os.mkdir(tmp_path / "logs")
        append(one, "\ufeffa\r\nb\r")
        await expect((one, 1, "a"))
        append(one, "\nhal")
        await expect((one, 2, "b"))
        append(two, "x\n")
        await expect((two, 1, "x"))
        append(one, "f\n")
        await expect((one, 3, "half"))


@pytest.mark.parametrize("pattern", ["app.log", "app.log*", ""])
@pytest.mark.parametrize("how", ["rename", "copy"])
async def test_rotation_loses_and_repeats_nothing(tmp_path, how, pattern):
    path, numbers = tmp_path / "app.log", map(str, count())

    def write(many):
        lines = [next(numbers) for _ in range(many)]
        append(path, "".join(f"{line}\n" for line in lines))
        return lines

    older = write(2)
    rotate(path, how)
    async with following(amr.lines(tmp_path / pattern, follow=True)) as expect:
        await expect(*(older if pattern != "app.log" else []), *write(3))
        for unread, fresh in (2, 20_000), (0, 1), (500, 0):
            lines = write(unread)
            rotate(path, how)
            await expect(*lines, *write(fresh))
        await expect(*write(1))


async def test_a_copy_waits_for_the_truncation_and_may_lack_the_last_lines(tmp_path):
    append(path := tmp_path / "app.log", "a\n")
    async with following(amr.lines(f"{path}*", follow=True)) as expect:
        await expect("a")
        shutil.copy(path, f"{path}-20240501")
        append(path, "b\n")
        await expect("b")
        await asyncio.sleep(0.1)
        path.write_text("c\n")
        await expect("c")


async def test_a_file_that_is_truncated_or_deleted_is_followed_anew(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(cursor, "GRACE", 0.3)
    append(path := tmp_path / "app.log", "one\ntwo\n")
    async with following(amr.lines(path, follow=True)) as expect:
        await expect("one", "two")
        path.write_text("longer than before\n")
        await expect("longer than before")
        with open(path, "ab", buffering=0) as writer:
            path.unlink()
            writer.write(b"after its deletion\nnever ended")
        await expect("after its deletion", "never ended")
        append(path, "new\n")
        await expect("new")
        assert "truncated or removed after line 2" in caplog.text


async def test_each_csv_file_has_its_own_header(tmp_path):
    append(path := tmp_path / "app.csv", "\ufefftitle\nid,no")
    async with following(amr.csv(path, skip=1, follow=True, located=True)) as expect:
        await asyncio.sleep(0.1)
        append(path, 'te\n1,a\n2,"two\n')
        await expect((str(path), 3, {"id": "1", "note": "a"}))
        append(path, 'lines"\n3,c\n')
        await expect(
            (str(path), 4, {"id": "2", "note": "two\nlines"}),
            (str(path), 6, {"id": "3", "note": "c"}),
        )
        for how, text in ("rename", "note;id\nd;4\n"), ("copy", "id,note\n4,d\n"):
            rotate(path, how)
            append(path, "title\n" + text)
            await expect((str(path), 3, {"id": "4", "note": "d"}))


@pytest.mark.parametrize(
    ("old", "new", "record", "options"),
    [
        ("user,ms\nada,1\n", "who,took\nbo,2\n", {"who": "bo", "took": "2"}, {}),
        ("t\nuser,ms\nada,1\n", "a,b\nwho,took\nbo,2\n", {"who": "bo", "took": "2"}, {"skip": 1}),
        ("user,ms\nada,\n", "who,took\nbo,2\n", {"who": "bo", "took": "2"}, {}),
        ("user,ms\nada,1\n", "bo,2\n", {"user": "bo", "ms": "2"}, {}),
        ("user,ms\nada,1\n", "bo,N/A\n", {"user": "bo", "ms": "N/A"}, {}),
        ("user,did\nada,login\n", "bo,login\n", {"user": "bo", "did": "login"}, {}),
        ("status\nok\n", "ok\n", {"status": "ok"}, {}),
        ("user,did\nada,x\n", "bo,y\n", {"a": "bo", "b": "y"}, {"names": ["a", "b"], "skip": 1}),
    ],
)
async def test_a_new_csv_file_has_another_header_or_none(tmp_path, old, new, record, options):
    append(path := tmp_path / "app.csv", old)
    async with amr.stream(amr.csv(path, follow=True, **options), keyed) as stream:
        await anext(stream)
        rotate(path, "copy")
        append(path, new)
        assert await anext(stream) == (0, record)


async def test_a_first_line_that_may_be_a_header_or_a_record_is_refused(tmp_path):
    append(path := tmp_path / "app.csv", "user,did\nada,login\n")
    async with amr.stream(amr.csv(path, follow=True), keyed) as stream:
        await anext(stream)
        rotate(path, "rename")
        append(path, "who,what\nbo,logout\n")
        with pytest.raises(
            amr.InputError, match=r"app\.csv.*'who,what' may be a new header.*names="
        ):
            await anext(stream)


async def test_more_files_than_are_held_open(tmp_path):
    names = [f"{n:03}" for n in range(150)]
    for name in names:
        append(tmp_path / name, name + "\n")
    before = len(os.listdir("/dev/fd"))
    async with following(amr.lines(tmp_path, follow=True)) as expect:
        await expect(*names)
        assert len(os.listdir("/dev/fd")) < before + 80
        append(tmp_path / names[0], "again\n")
        await expect("again")
    assert len(os.listdir("/dev/fd")) <= before


async def test_a_stream_follows_too_and_bad_records_name_their_line(tmp_path):
    async def mapper(record):
        return [(record, None)]

    append(path := tmp_path / "app.jsonl", "1\n{\n2\n")
    source = amr.jsonl(path, follow=True, max_record=100)
    async with amr.stream(source, mapper, max_errors=1) as stream:
        assert [await anext(stream), await anext(stream)] == [(1, None), (2, None)]
        assert ([error.line for error in stream.stats.errors], stream.stats.bytes) == ([2], 6)
        append(path, "3" * 101)
        with pytest.raises(amr.InputError, match=r"line 4: .*max_record"):
            await anext(stream)


async def test_what_cannot_be_followed_is_refused_before_any_work(tmp_path):
    for paths in "a.log.gz", "http://127.0.0.1:9/a.log", "s3://bucket/a", io.BytesIO():
        with pytest.raises(ValueError, match="follow=True"):
            amr.stream(amr.lines(paths, follow=True), keyed)
    with pytest.raises(ValueError, match="UTF-8"):
        amr.stream(amr.lines("a", follow=True, encoding="utf-16"), keyed)
    job = amr.Job(amr.lines(tmp_path, follow=True), keyed, amr.Count())
    for verb in (
        lambda: amr.run(job),
        lambda: amr.run(job, window=amr.Window(1)),
        lambda: amr.write(job, to=tmp_path / "out.csv"),
        lambda: amr.stream(job),
        lambda: amr.live(job, keyed, amr.Count()),
    ):
        with pytest.raises(ValueError, match="never ends"):
            await verb()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(amr.InputError, match=r"pipe: follow=True reads only"):
        async with amr.live(amr.lines(tmp_path / "pipe", follow=True), keyed, amr.Count()) as view:
            await view.result()


async def test_a_checkpoint_says_when_it_cannot_save_states(tmp_path, caplog):
    saved = amr.Checkpoint(tmp_path)
    async with amr.live(amr.items("ab"), keyed, amr.Count(), checkpoint=saved) as view:
        assert await view.result() == {0: 2}
    assert "states are not saved" in caplog.text


COUNTER = """
    import asyncio, sys, amr

    def plain(line):
        yield int(line) // 500, int(line)

    async def awaited(line):
        return [((int(line), "k"), int(line))]

    async def main(mapper, total):
        options = {"window": amr.Window(500, lateness=1000)} if mapper is awaited else {}
        source, saved = amr.lines("logs/app.log", follow=True), amr.Checkpoint("saved")
        fold = amr.Agg(n=amr.Count(), sum=amr.Sum())
        async with amr.live(source, mapper, fold, checkpoint=saved, **options) as view:
            await view.snapshot()
            print(view.stats.records, flush=True)
            while view.stats.records < total:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)
            print([(row["n"], row["sum"]) for row in (await view.snapshot()).values()])

    asyncio.run(main(globals()[sys.argv[1]], int(sys.argv[2])))
"""


@pytest.mark.parametrize(("mapper", "kills"), [("plain", 5), ("awaited", 3)])
def test_kills_while_a_log_grows_and_rotates_leave_exact_counts(tmp_path, mapper, kills):
    rng, numbers, path = random.Random(kills), count(), tmp_path / "logs" / "app.log"
    command, starts = [*script(tmp_path, COUNTER), mapper], []
    path.parent.mkdir()
    path.touch()

    def busy():
        append(path, "".join(f"{next(numbers)}\n" for _ in range(rng.randrange(200))))
        if rng.random() < 0.25:
            rotate(path, rng.choice(["rename", "copy"]))

    def saves():
        return [state.stat().st_mtime_ns for state in tmp_path.glob("saved/*.state")]

    for kill in range(kills):  # every third comes after a save, and the next start shows it
        with subprocess.Popen([*command, "1000000"], cwd=tmp_path, stdout=subprocess.PIPE) as job:
            starts.append(int(job.stdout.readline()))
            wait_until(saves)
            before = saves()
            for _ in range(5):
                busy()
                with pytest.raises(subprocess.TimeoutExpired):
                    job.wait(rng.random() / 50)
            if kill % 3 == 1:
                wait_until(
                    lambda before=before: append(path, f"{next(numbers)}\n") or saves() != before
                )
            job.kill()
        for _ in range(3):
            busy()
    total = next(numbers)
    done = subprocess.run([*command, str(total)], cwd=tmp_path, capture_output=True, timeout=60)
    groups = [range(start, min(start + 500, total)) for start in range(0, total, 500)]
    assert done.stdout.decode().splitlines()[1] == str([(len(it), sum(it)) for it in groups])
    # A start may show a few records beyond those saved, so the next may show fewer.
    assert all(starts[2:]), "it went on from what it had saved"
