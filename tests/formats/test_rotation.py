"""Seeded simulations of logs that rotate while their reader is killed and started again."""

import asyncio
import gzip
import pickle
import random
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count, islice

import pytest
from hypothesis import settings

import amr
from amr._formats.follow import cursor, scan, tail
from tests.logs import any_log
from tests.support import until

SEEDS = settings.default.max_examples


@pytest.fixture
def hasty(monkeypatch):
    """Each look is a scan. Gives a function that sets how long files take to come to rest."""
    for name in "_SCAN", "_LEISURE", "_HASTE":
        monkeypatch.setattr(tail, name, 0)
    monkeypatch.setattr(tail, "_TURN", 2000)

    def rest_after(seconds):
        for module in cursor, scan:
            monkeypatch.setattr(module, "GRACE", seconds)

    return rest_after


def simulate(folder, seed, rest_after):
    """Gives the records that were read from each log, and those that were written."""
    rng, numbers, written = random.Random(seed), count(), []
    read_as, header = rng.choice([(amr.lines, ""), (amr.csv, "n,text\n")])
    are_equal, are_linked = rng.random() < 0.3, rng.random() < 0.2
    paths = [folder / "logs" / place for place in ("web1.log", "web10.log", "b/web1.log")]
    (folder / "links").mkdir(parents=True)
    for n, path in enumerate(paths):
        (folder / "links" / f"{n}.log").symlink_to(path)
    patterns = [paths, [f"{path}*" for path in paths], folder / "logs", folder / "logs/**/*.log"]
    source = read_as(folder / "links" if are_linked else rng.choice(patterns), follow=True)
    rest_after(1000)
    with ExitStack() as stack:
        logs = [stack.enter_context(closing(any_log(rng, path, header))) for path in paths]
        rotations = dict.fromkeys(logs)
        reader = stack.enter_context(closing(tail.Tail(source)))
        read = list(reader)
        saved = pickle.dumps(reader.saved()), 0
        steps = ["write", "rotate", "read", "save", "kill", "rest"]
        for step in rng.choices(steps, [6, 14, rng.choice([1, 4, 12]), 1, 1, 0.5], k=120):
            log = rng.choice(logs)
            if step == "write":
                rows = [f"{next(numbers)},some text" for _ in range(rng.choice([1, 9, 300]))]
                for each in logs if are_equal else [log]:
                    list(rotations[each] or ())
                    each.write("".join(f"{row}\n" for row in rows))
                    written += rows
            elif step == "rotate":
                rotations[log] = rotations[log] or log.rotation()
                if next(rotations[log], "ended"):
                    rotations[log] = None
            elif step == "read":
                read += islice(reader, rng.randint(1, 5))
            elif step == "save":
                saved = pickle.dumps(reader.saved()), len(read)
            elif step == "kill":
                reader.close()
                reader, read = stack.enter_context(closing(tail.Tail(source))), read[: saved[1]]
                reader.restore(pickle.loads(saved[0]))
            else:
                for each in reader._logs.cursors:
                    each.touched -= 2000 * (not any(rotations.values()))
        for rotation in rotations.values():
            list(rotation or ())
        read += [*reader, *reader]
        rest_after(0)
        read += [*reader, *reader]
    logs = {}
    for block in read:
        logs.setdefault(block.log, []).extend(block.data.decode().splitlines())
        assert block.header is None or block.header.names == ("n", "text"), seed
    return logs, written


def test_any_writes_rotations_and_restarts_give_each_record_once_and_in_order(tmp_path, hasty):
    for seed in range(SEEDS // 2):
        logs, written = simulate(tmp_path / str(seed), seed, hasty)
        assert Counter(row for rows in logs.values() for row in rows) == Counter(written), seed
        for rows in logs.values():
            assert rows == sorted(rows, key=lambda row: int(row.split(",")[0])), seed


def once(line):
    yield line, 1


async def settled(view, records):
    await until(lambda: view.stats.records >= records)
    await asyncio.sleep(0.15)  # for any that come twice
    return dict(await view.snapshot())


async def save(folder):
    """Wait until a state has been saved."""
    await until(lambda: any(folder.glob("*.state")))


@pytest.mark.parametrize("seed", range(max(SEEDS // 10, 2)))
async def test_each_record_is_in_its_window_whatever_the_clocks(tmp_path, seed):
    """Each log has its own clock: minutes off, leaping ahead for good, or wrong for one record."""
    rng, expected = random.Random(seed), Counter()
    paths = [tmp_path / "logs" / f"{name}.log" for name in "abc"]
    job = amr.Job(
        amr.csv(rng.choice([paths, tmp_path / "logs"]), follow=True),
        amr.by("time", "id"),
        amr.Count(),
        window=amr.Window(600),
        checkpoint=amr.Checkpoint(tmp_path / "saved"),
    )
    numbers = count()
    with ExitStack() as stack:
        logs = [stack.enter_context(closing(any_log(rng, path, "time,id\n"))) for path in paths]
        clocks = {log: 1_700_000_000 + rng.randrange(-900, 900) for log in logs}

        def act():
            if rng.random() < 0.3:
                list(rng.choice(logs).rotation())
                return
            clocks[log := rng.choice(logs)] += rng.choice([0, 0, 0, 86_400])
            times = [clocks[log] + 20 * n for n in range(rng.choice([5, 100]))]
            clocks[log] = times[-1]
            times[2] += rng.choice([0, 0, 10**8])
            rows = [(time, str(next(numbers))) for time in times]
            expected.update((time - time % 600, name) for time, name in rows)
            log.write("".join(f"{time},{name}\n" for time, name in rows))

        for _ in range(4):
            async with amr.live(job) as view:  # which saves nothing as it stops
                await save(tmp_path / "saved")
                for _ in range(8):
                    act()
                    await asyncio.sleep(rng.choice([0, 0, 0.07]))
            for _ in range(6):
                act()
        async with amr.live(job) as view:
            assert await settled(view, expected.total()) == expected
        assert view.stats.late == 0


@pytest.mark.parametrize(
    "rules",
    [
        "create; compress",
        "copytruncate; compress; delaycompress",
        "renamecopy; olddir old; createolddir",
        "create; extension .log; compress; shred",
    ],
)
async def test_logrotate(tmp_path, rules):
    if not (program := shutil.which("logrotate") or shutil.which("logrotate", path="/usr/sbin")):
        pytest.skip("logrotate is not installed")
    log, saved, lines = tmp_path / "app.log", tmp_path / "saved", []
    config = tmp_path / "rules"
    config.write_text(f"{log} {{\nrotate 9\n" + rules.replace("; ", "\n") + "\n}\n")
    config.chmod(0o600)

    def write():
        with log.open("a") as file:
            for _ in range(200):
                lines.append(f"line {len(lines)}")
                print(lines[-1], file=file)

    async def write_and_rotate():
        write()
        command = [program, "--force", "--state", tmp_path / "status", config]
        await asyncio.to_thread(subprocess.run, command, check=True)

    await write_and_rotate()
    job = amr.Job(amr.lines(log, follow=True), once, amr.Sum(), checkpoint=amr.Checkpoint(saved))
    for _ in range(2):
        async with amr.live(job) as view:
            await save(saved)
            for _ in range(2):
                await write_and_rotate()
                assert await settled(view, len(lines) - 200) == dict.fromkeys(lines[200:], 1)
        for _ in range(2):
            await write_and_rotate()


async def test_archives_that_match_are_read_and_come_first(tmp_path):
    (tmp_path / "log.2.gz").write_bytes(gzip.compress(b"a\nb"))
    (tmp_path / "log.1").write_text("c\n")
    (tmp_path / "log").write_text("d\n")
    source = amr.lines(tmp_path / "log*", follow=True)
    async with amr.live(source, lambda line: [(0, line)], amr.Collect()) as view:
        assert await settled(view, 4) == {0: list("abcd")}


async def test_equal_lines_count_again_if_their_file_grows_or_differs(tmp_path):
    a, b, c, d = (tmp_path / name for name in "abcd")
    a.write_text("banner\n")
    b.write_text("banner\n")
    async with amr.live(amr.lines(tmp_path, follow=True), once, amr.Sum()) as view:
        assert await settled(view, 2) == {"banner": 2}
        c.write_text("banner\n")
        d.write_text("banner\nd\n")
        assert await settled(view, 4) == {"banner": 3, "d": 1}
        with a.open("a") as one, c.open("a") as other:
            one.write("ok\n")
            other.write("ok\n")
        assert await settled(view, 7) == {"banner": 4, "d": 1, "ok": 2}


async def test_a_sibling_that_does_not_match_is_not_read(tmp_path):
    (log := tmp_path / "worker.log").write_text("a\n")
    async with amr.live(amr.lines(log, follow=True), once, amr.Sum()) as view:
        await settled(view, 1)
        (tmp_path / "worker-2.log").write_text("other\n")
        log.rename(f"{log}.1")
        log.write_text("b\n")
        assert await settled(view, 2) == {"a": 1, "b": 1}


async def test_a_state_goes_with_its_folder_but_not_to_other_logs(tmp_path, monkeypatch):
    async def counts(folder, line, records):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        with open("log", "w") as log:
            print(line, file=log)
        saved = amr.Checkpoint(tmp_path / "saved")
        async with amr.live(
            amr.lines("log", follow=True), once, amr.Sum(), checkpoint=saved
        ) as view:
            await until(
                lambda: any(line.encode() in it.read_bytes() for it in saved.folder.glob("*.state"))
            )
            await asyncio.sleep(0.5)
            return await settled(view, records)

    assert await counts("a", "line 1", 1) == {"line 1": 1}
    (tmp_path / "a").rename(tmp_path / "b")
    assert await counts("b", "line 2", 2) == {"line 1": 1, "line 2": 1}
    assert await counts("c", "line 3", 1) == {"line 3": 1}


async def test_a_thousand_logs_lose_nothing(tmp_path):
    logs = [tmp_path / f"{n}.log" for n in range(1000)]
    for log in logs:
        log.write_text(f"{log.name} first\n")
    async with amr.live(amr.lines(tmp_path / "*.log", follow=True), once, amr.Sum()) as view:
        await until(lambda: view.stats.records == 1000)
        for log in logs:
            with log.rename(f"{log}.1").open("a") as old:
                old.write(f"{log.name} last\n")
            log.write_text(f"{log.name} new\n")
        assert Counter((await settled(view, 3000)).values()) == {1: 3000}


async def test_a_misspelt_field_is_reported(tmp_path, caplog):
    (log := tmp_path / "log").write_text('{"user": "ada"}\n')
    async with amr.live(amr.jsonl(log, follow=True), amr.by("usr"), amr.Count()):
        await until(lambda: "no record has the field 'usr' (is it 'user'?)" in caplog.text)


def test_following_ends_when_its_reader_does(tmp_path):
    (log := tmp_path / "log").write_text("a\n")
    command = [sys.executable, "-m", "amr", "count", "--follow", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"a\t1\n"
            process.stdout.close()
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_a_log_keeps_its_rotated_files_while_its_own_path_is_vacant(tmp_path, hasty):
    hasty(1000)
    (log := tmp_path / "app.log").touch()
    source = amr.lines(tmp_path / "app*.log*", follow=True)
    with closing(tail.Tail(source)) as reader:
        read = list(reader)
        log.write_text("a\n")
        rotated = log.rename(tmp_path / "app-2024-01.log")
        read += [*reader, *reader, *reader]
        (tmp_path / "app-2024-01.log.gz").write_bytes(gzip.compress(rotated.read_bytes()))
        rotated.unlink()
        log.write_text("b\n")
        read += [*reader, *reader]
    assert [block.data for block in read] == [b"a\n", b"b\n"]


def lines_of(reader):
    """All that two looks find."""
    return b"".join(block.data for block in [*reader, *reader]).decode().splitlines()


@pytest.mark.parametrize("lines", [1, 300])  # under and over the kilobyte that a file is known by
@pytest.mark.parametrize(
    ("copy", "at_first", "looks_between", "patterns"),
    [
        ("app.old.log", None, True, ["*.log"]),
        ("previous.log", None, True, ["*.log"]),
        ("app.old.log", "older\n", True, ["*.log"]),
        ("previous.log", "older\n" * 300, False, ["*.log"]),
        ("previous.log", "older\n", True, ["previous.log", "app.log"]),
        ("previous.log", "", False, ["*.log"]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_copytruncate_to_one_fixed_name_that_matches(
    tmp_path, hasty, copy, at_first, looks_between, patterns, lines
):
    hasty(1000)
    (log := tmp_path / "app.log").touch()
    if at_first is not None:
        (tmp_path / copy).write_text(at_first)
    written = (at_first or "").splitlines()
    with closing(tail.Tail(amr.lines([tmp_path / it for it in patterns], follow=True))) as reader:
        read = lines_of(reader)
        for _ in range(4):
            written += (new := [f"line {len(written) + n}" for n in range(lines)])
            log.write_text("".join(f"{line}\n" for line in new))
            read += lines_of(reader)
            shutil.copy(log, tmp_path / copy)
            read += lines_of(reader) if looks_between else []
            log.write_text("")
            read += lines_of(reader)
    assert read == written


@pytest.mark.parametrize("looks_between", [False, True])
def test_a_copy_under_a_fixed_name_may_lack_the_last_lines(tmp_path, hasty, looks_between):
    hasty(1000)
    log, copy = tmp_path / "app.log", tmp_path / "previous.log"
    copy.write_text("older\n")
    with closing(tail.Tail(amr.lines(tmp_path / "*.log", follow=True))) as reader:
        assert lines_of(reader) == ["older"]
        for day in "ab":
            lines = [f"{day} {n}" for n in range(300)]
            log.write_text("\n".join([*lines, "last\n"]))
            assert lines_of(reader) == [*lines, "last"]
            copy.write_text("\n".join([*lines, ""]))
            assert not (looks_between and lines_of(reader))
            log.write_text("")
            assert lines_of(reader) == []


def test_a_log_that_starts_anew_with_the_banner_of_another_is_no_copy(tmp_path, hasty):
    hasty(1000)
    (tmp_path / "a").write_text("banner\na\n")
    (tmp_path / "b").write_text("b\n")
    with closing(tail.Tail(amr.lines(tmp_path, follow=True))) as reader:
        assert lines_of(reader) == ["banner", "a", "b"]
        (tmp_path / "b").write_text("banner\n")
        assert lines_of(reader) == ["banner"]


def test_a_rotated_file_that_is_first_seen_while_it_is_shredded_is_not_read(tmp_path, hasty):
    hasty(1000)
    (log := tmp_path / "app.log").touch()
    with closing(tail.Tail(amr.lines(log, follow=True))) as reader:
        read = list(reader)
        log.rename(tmp_path / "app.1.log").write_bytes(random.Random(1).randbytes(4096))
        (tmp_path / "app.1.log.gz").write_bytes(gzip.compress(b"a\n"))
        log.write_text("b\n")
        read += [*reader, *reader]
    assert [block.data for block in read] == [b"a\n", b"b\n"]
