"""The `amr` command, piped and on a terminal."""

import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from amr._kernel import KERNEL_NAME
from tests.servers import free_ports
from tests.support import ROOT, wait_until

AMR = [sys.executable, "-W", "error", "-m", "amr"]


@pytest.fixture
def amr(tmp_path):
    def run(*arguments, input="", code=0):
        done = subprocess.run(
            [*AMR, *arguments], input=input, capture_output=True, text=True, cwd=tmp_path
        )
        assert done.returncode == code, done.stderr
        return done

    return run


def on_terminal(*arguments, columns):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen([*AMR, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", 0) as screen, suppress(OSError):
            while more := screen.read(4096):
                shown += more
    return shown.decode()


def test_version_and_help(amr):
    assert amr("--version").stdout.endswith(f"({KERNEL_NAME} kernel)\n")
    for command in [], ["wordcount"], ["index"], ["count"], ["run"]:
        assert "examples:\n  amr " in amr(*command, "--help").stdout


def test_wordcount(amr, file):
    file("It's é_e\u0301 x2x\r\nit हिन्दी—IT", "a b.txt")
    done = amr("wordcount", "a b.txt", "-i", "-", input="x")
    assert (done.stdout, done.stderr) == ("it\t3\ns\t1\nx\t3\né\t2\nहिन्दी\t1\n", "")
    assert (
        amr("wordcount", "-", "--top", "1", "--format", "csv", input="a b b").stdout
        == "key,value\nb,2\n"
    )


@pytest.mark.parametrize("place", ["threads", "processes"])
def test_the_books(amr, shared, place):
    lines = amr(
        "wordcount", shared / "books", "--top", "10", "--executor", place
    ).stdout.splitlines()
    expected = (shared / "books-expected/top-ten.txt").read_text().splitlines()
    assert [line.replace("\t", ": ") for line in reversed(lines)] == expected


def test_index(amr, file):
    file("x y\nx x\n", "a")
    file("x", "b")
    assert amr("index", "a", "b").stdout == 'x\t["a", "b"]\ny\t["a"]\n'
    assert amr("index", "a", "--lines", "--top", "1").stdout == 'x\t["a:1", "a:2"]\n'


def test_count(amr, file):
    file("name;city\nAda;Oslo\nBo;Oslo\n", "a.csv")
    file('{"user": {"id": 1}}\n{"user": {"id": true}}\n', "a.jsonl")
    for field in "city", "2":
        assert amr("count", "--field", field, "a.csv").stdout == "Oslo\t2\n"
    assert amr("count", "--field", "user.id", "a.jsonl").stdout == "1\t1\ntrue\t1\n"
    assert amr("count", "--field", "2", "-", input="a  b\n\nc b\n").stdout == "b\t2\n"
    assert amr("count", "--field", "town", "a.csv", "--workers=1", code=1).stderr == (
        "amr: a.csv, line 2: there is no field 'town'; the names are 'name', 'city'\n"
    )


JOB = """
import amr
from helper import FACTOR

def mapper(line):
    print("noise")
    yield line, FACTOR // int(line)

reducer = amr.Sum()
"""


def test_a_job_file(amr, file):
    file("FACTOR = 6", "jobs/helper.py")
    file(JOB, "jobs/pair.py")
    file(JOB + "job = amr.Job('own', mapper, reducer)", "jobs/whole.py")
    file("2", "own")
    done = amr("run", "jobs/pair.py", "-", input="3\n3\n")
    assert (done.stdout, done.stderr.count("noise")) == ("3\t4\n", 2)
    assert amr("run", "jobs/whole.py").stdout == "2\t3\n"
    assert amr("run", "jobs/whole.py", "--workers", "1", "-", input="6").stdout == "6\t1\n"
    failure = amr("run", "jobs/pair.py", "-", input="1\n0\n", code=1).stderr
    assert re.findall(r'File "(.*)", line (\d+)', failure) == [("jobs/pair.py", "7")]
    assert "amr: <stdin>, line 2: the mapper mapper failed: ZeroDivisionError" in failure


def test_output_files(amr, file, tmp_path):
    file("b a b", "in")
    amr("wordcount", "in", "-o", "out.jsonl")
    assert "pass --overwrite to" in amr("wordcount", "in", "-o", "out.jsonl", code=1).stderr
    amr("wordcount", "in", "-o", "out.jsonl", "--overwrite", "--top", "1")
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {"key": "b", "value": 2}


def test_what_was_skipped_and_reused_is_said(amr, file):
    file('{"a": 1}\nbroken\n', "in.jsonl")
    command = [
        "count",
        "--field",
        "a",
        "in.jsonl",
        "--max-errors",
        "any",
        "--checkpoint",
        "saved",
        "--workers",
        "1",
    ]
    amr(*command)
    done = amr(*command)
    assert done.stdout == "1\t1\n"
    assert "skipped in.jsonl, line 2" in done.stderr and "1 skipped, 1 reused" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("wordcount missing", 1, "missing: no such file"),
        ("wordcount latin", 1, "such as --encoding cp1252"),
        ("run missing.py -", 1, "no such job file"),
        ("wordcount", 2, "required"),
        ("wordcount latin --workers 0", 2, "at least 1"),
        ("wordcount latin --bogus", 2, "unrecognized"),
        ("wordcount latin -o out.txt", 2, "pass --format"),
        ("count --field name latin", 2, "--input csv"),
    ],
)
def test_errors_are_a_line_or_two(amr, file, arguments, code, message):
    file(b"caf\xe9", "latin")
    done = amr(*arguments.split(), code=code)
    assert message in done.stderr and len(done.stderr.splitlines()) <= 2 and not done.stdout


def test_a_cluster(dask, file):
    code = (
        "from benchmarks.local_cluster import stay_on_loopback; stay_on_loopback();"
        "from amr._cli.main import main; raise SystemExit(main())"
    )
    command = [sys.executable, "-c", code, "wordcount", file("a a"), "--cluster"]
    found = subprocess.run([*command, dask.client.scheduler.address], capture_output=True, cwd=ROOT)
    assert found.stdout == b"a\t2\n"
    absent = subprocess.run(
        [*command, f"127.0.0.1:{free_ports(1)[0]}"], capture_output=True, cwd=ROOT
    )
    assert absent.returncode == 1 and b"no Dask scheduler answers" in absent.stderr


def test_it_is_quiet_under_head(file):
    path = file("".join(f"{n}\n" for n in range(50_000)))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*AMR, "count", "--field", "1", path], **pipes) as process:
        assert process.stdout.readline() == b"0\t1\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interruption_cleans_up_while_stdin_is_quiet(temp_dir, number, code):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*AMR, "wordcount", "-"], **pipes) as process:
        wait_until(lambda: list(temp_dir.glob("amr-job-*")))
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (code, b"")


@pytest.mark.parametrize("columns", [30, 100])
def test_on_a_terminal(file, columns):
    path = file("\x1b[31mred\n" * 1200 + "日本\n" * 600 + "x" * 200)
    shown = on_terminal("count", "--field", "1", path, "--top", "3", columns=columns)
    assert "map" in shown and "\x1b[31m" not in shown
    *_, red, wide, long, summary = re.split(r"\x1b\[2K|\r\n", shown.strip())
    assert re.fullmatch(r"\\x1b\[31mred +1,200  █+.?", red)
    assert red.count("█") // 2 == wide.count("█") and "…" in long
    assert max(map(len, [red, wide, long])) <= columns
    assert summary.startswith("1,801 records (15.2 kB) → 3 keys in ")
