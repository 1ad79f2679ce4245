"""The `amr` command, piped and on a terminal."""

import fcntl
import json
import os
import pty
import random
import re
import signal
import statistics
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from functools import partial
from unicodedata import category, normalize

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from amr._cli.mappers import count_words
from amr._kernel import KERNEL_NAME
from tests.cli.conftest import AMR
from tests.servers import free_ports
from tests.support import ROOT, wait_until


@contextmanager
def terminal(*arguments, columns):
    """The process, and a function that reads until a pattern has been shown, or to the end."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}

    def shown(until=None):
        data = b""
        with suppress(OSError):
            while not (until and re.search(until.encode(), data)) and (more := screen.read(4096)):
                data += more
        return data.decode()

    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with (
        open(ours, "rb", 0) as screen,
        subprocess.Popen([*AMR, *arguments], **streams, env=environment) as process,
    ):
        os.close(theirs)
        try:
            yield process, shown
        finally:
            process.terminate()


def on_terminal(*arguments, columns):
    with terminal(*arguments, columns=columns) as (_, shown):
        return shown()


def test_version_and_help(amr, amr_process):
    assert amr_process("--version").stdout.endswith(f"({KERNEL_NAME} kernel)\n")
    for command in [], ["wordcount"], ["index"], ["count"], ["stats"], ["run"], ["exec"]:
        assert "examples:\n  amr " in amr(*command, "--help").stdout


def test_wordcount(amr, amr_process, file):
    file("It's é_e\u0301 x2x\r\nit हिन्दी—IT", "a b.txt")
    done = amr_process("wordcount", "a b.txt", "-i", "-", input="x")
    assert (done.stdout, done.stderr) == ("it\t3\ns\t1\nx\t3\né\t2\nहिन्दी\t1\n", "")
    assert (
        amr("wordcount", "-", "--top", "1", "--format", "csv", input="a b b").stdout
        == "key,value\nb,2\n"
    )


@given(st.lists(st.text("aZ9 _'\t\x1f\x85é\u0301\u0338<Σİ²—हि\udc80") | st.text()), st.booleans())
@example(["x".join(map(chr, range(0x2000, 0x2100))), "\u0301"], False)
@example(["a b" + " " * 2**20, "c"], False)  # too long to be joined
def test_a_word_is_a_run_of_letters_and_marks(lines, lower):
    expected = []
    for line in lines:
        text = normalize("NFC", line.lower() if lower else line)
        runs = "".join(sign if category(sign)[0] in "LM" else " " for sign in text).split()
        expected += [(run, 1) for run in runs if any(map(str.isalpha, run))]
    assert list(count_words(lower, lines)) == expected


@pytest.mark.parametrize("place", ["threads", "processes"])
def test_the_books(amr, shared, place):
    lines = amr(
        "wordcount", shared / "books", "--top", "10", "--executor", place
    ).stdout.splitlines()
    expected = (shared / "books-expected/top-ten.txt").read_text().splitlines()
    assert [line.replace("\t", ": ") for line in reversed(lines)] == expected


def test_index(amr, amr_process, file):
    file("x y\nx x\n", "a")
    file("x", "b")
    assert amr_process("index", "a", "b").stdout == 'x\t["a", "b"]\ny\t["a"]\n'
    assert amr("index", "a", "--lines", "--top", "1").stdout == 'x\t["a:1", "a:2"]\n'


def test_count(amr, file):
    file("name;city\nAda;Oslo\nBo;Oslo\n", "a.csv")
    file('{"user": {"id": 1}}\n{"user": {"id": true}}\n', "a.jsonl")
    for field in "city", "2":
        assert amr("count", "--field", field, "a.csv").stdout == "Oslo\t2\n"
    assert amr("count", "--field", "user.id", "a.jsonl").stdout == "1\t1\ntrue\t1\n"
    assert amr("count", "--field", "2", "-", input="a  b\n\nc b\n").stdout == "b\t2\n"
    refusal = amr("count", "--field", "town", "a.csv", code=1).stderr
    assert re.fullmatch(
        r"amr: a\.csv: there is no column 'town'.*--ragged.*'name', 'city'\n", refusal
    )


def test_flags_for_what_cells_mean(amr, file):
    file('shop,price\nnorth,"1,200"\nnorth,?\nshop,price\nnorth,0.10\nTotal,"1,200.10"\n', "a.csv")
    ask = ["stats", "--by", "1", "--field", "price", "--agg", "sum", "a.csv", "--workers", "1"]
    for flags in ["--footer", "1"], ["--thousands", ","], ["--missing", "?"]:
        assert flags[0] in amr(*ask, "--split-size", "20", code=1).stderr
        ask += flags
    assert amr(*ask, "--type", "price=Decimal").stdout == "1\tprice_sum\nnorth\t1200.10\n"
    assert "check --type, " in amr(*ask, "--type", "price=bool", code=1).stderr
    assert "the kinds are int, " in amr(*ask, "--type", "price", code=2).stderr


def test_count_and_stats_take_a_missing_field_for_null(amr, file):
    usual = '{"v": "x"}\n' * 3000
    file(usual + '{"v": null}\n' + usual + '{"w": 1}\n' + usual, "a.jsonl")
    assert amr("count", "--field", "v", "a.jsonl", "--split-size=9KB").stdout == "\t2\nx\t9000\n"
    assert amr("stats", "--by", "v", "a.jsonl").stdout == "v\tcount\n\t2\nx\t9000\n"


def test_count_of_lines_and_of_combinations(amr, file):
    assert amr("count", input="b\n\n=a\nb").stdout == "\t1\n=a\t1\nb\t2\n"
    file('x,count,"lat,lon"\n=a,b,here\n=a,b,there\n', "a.csv")
    assert amr("count", "a.csv", "--field", "x", "--field", "2").stdout == "=a\tb\t2\n"
    assert amr("count", "a.csv", "--field", "x,count", "--format", "csv").stdout == (
        "x,count,count_2\n'=a,b,2\n"
    )
    assert amr("count", "a.csv", "--field", r"lat\,lon").stdout == "here\t1\nthere\t1\n"


def test_each_file_may_spell_and_place_a_column_in_its_own_way(amr, file, tmp_path):
    file("item,n\nwing nut,1\n", "stock/a.csv")
    file("n; ITEM \n2;wing nut\n", "stock/b.csv")
    amr("count", "stock", "--field", "item", "-o", "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == '{"key":"wing nut","value":2}\n'
    assert amr("count", "stock", "--field", "1").stdout == "2\t1\nwing nut\t1\n"


def test_any_json_value_can_be_counted(amr, file):
    values = [1, True, [1, "a"], {"b": None}, None, 1, "x"] * 1000
    file("".join(json.dumps({"v": value, "w": [0, value]}) + "\n" for value in values), "a.jsonl")
    for field in "v", "w.2":
        assert amr("count", "--field", field, "a.jsonl").stdout == (
            '\t1000\n1\t2000\n[1, "a"]\t1000\ntrue\t1000\nx\t1000\n{"b": null}\t1000\n'
        )


AGGREGATES = {
    "count": len,
    "sum": sum,
    "mean": statistics.mean,
    "min": min,
    "max": max,
    "stdev": statistics.stdev,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "distinct": lambda values: len(set(values)),
    "median": statistics.median,
    "p99.5": lambda values: statistics.quantiles(values, n=200, method="inclusive")[-1],
}


@pytest.mark.parametrize(
    ("suffix", "written"),
    [("csv", "parquet"), ("jsonl", "csv"), ("parquet", "tsv"), ("log", "jsonl")],
)
def test_stats(amr, tmp_path, suffix, written):
    pandas = pytest.importorskip("pandas")
    rng = random.Random(1)
    records = [(rng.choice("abc"), rng.choice("xy"), rng.randrange(999)) for _ in range(4000)]
    table, path = pandas.DataFrame(records, columns=["k", "j", "ms"]), tmp_path / f"in.{suffix}"
    {
        "csv": partial(table.to_csv, index=False),
        "jsonl": partial(table.to_json, orient="records", lines=True),
        "parquet": table.to_parquet,
        "log": partial(table.to_csv, index=False, header=False, sep=" "),
    }[suffix](path)
    k, j, ms = "123" if suffix == "log" else table.columns
    flags = "--by", k, "--by", j, "--field", ms, "--agg", ",".join(AGGREGATES)
    amr("stats", path, *flags, "--split-size", "9KB", "-o", out := tmp_path / f"out.{written}")
    found = {
        "csv": pandas.read_csv,
        "tsv": pandas.read_table,
        "jsonl": partial(pandas.read_json, lines=True, convert_axes=False),
        "parquet": pandas.read_parquet,
    }[written](out)
    assert list(found.columns) == [k, j, *(f"{ms}_{name}" for name in AGGREGATES)]
    keys = sorted({record[:2] for record in records})
    for key, row in zip(keys, found.itertuples(index=False), strict=True):
        values = [record[2] for record in records if record[:2] == key]
        assert row[:2] == key
        assert list(map(float, row[2:])) == pytest.approx([f(values) for f in AGGREGATES.values()])


def test_stats_are_ranked(amr, file, tmp_path):
    file("k,v\na,1\na,2\nb,\nc,7\n", "a.csv")
    asked = "stats", "a.csv", "--by", "k", "--field", "v", "--agg", "count,max"
    assert amr(*asked, "--top", "1").stdout == "k\tv_count\tv_max\na\t2\t2\n"
    amr(*asked, "--sort", "v_max", "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text() == "k,v_count,v_max\nc,1,7\na,2,2\nb,0,\n"
    assert amr("stats", "a.csv", "--format", "jsonl").stdout == '{"count":4}\n'


@pytest.mark.parametrize(
    ("flags", "largest_first"),
    [
        ("", ["100.25", "20", "9.50", "-3", "b", "a", "NA"]),
        ("--decimal ,", ["1.000,5", "10,5", "9,5"]),
        ("", ["2024-01-02T09:30:00Z", "2024-01-02T10:00:00+02:00", "-"]),
        ("", ["ZA", "NA", "DE"]),
    ],
)
def test_text_is_ranked_by_what_it_means(amr, file, flags, largest_first):
    file("k\tv\n" + "".join(f"{text}\t{text}\n" for text in largest_first), "a.tsv")
    asked = "stats", "a.tsv", "--by", "k", "--field", "v", "--agg", "first", "--keep-formulas"
    for ranking in "--top=9", "--sort=v_first", "--sort=k":
        _, *rows = amr(*asked, ranking, *flags.split()).stdout.splitlines()
        assert [row.split("\t")[0] for row in rows] == largest_first


def test_text_that_would_mislead_is_not_ranked(amr, file):
    file("price\n$9.50\n$100\n", "a.csv")
    refusal = amr("stats", "a.csv", "--by", "price", "--sort", "price", code=1).stderr
    assert "'$100', an amount, which would be compared as text" in refusal


def test_csv_flags(amr):
    flags = "--input csv --names k,v,w --delimiter ; --no-quoting --escape ^ --ragged --decimal ,"
    asked = "stats", "--by", "k", "--field", "v", "--agg", "sum", "--executor", "threads"
    done = amr(*asked, *flags.split(), input='"a^;;1,5\n"a^;;2;x\n')
    assert done.stdout == 'k\tv_sum\n"""a;"\t3.5\n'


def test_explain_and_timeline(amr, file, tmp_path):
    done = amr("count", file("a\n"), "--explain", "--timeline", "job.svg")
    assert done.stdout == "a\t1\n"
    assert [line.split()[0] for line in done.stderr.splitlines()[:3]] == ["1", "map", "reduce"]
    assert "1 record (2 bytes) → 1 key" in (tmp_path / "job.svg").read_text()


def test_a_piped_count_loads_no_heavy_library(file):
    code = "import sys; from amr._cli.main import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", code, "count", "--field", "a", file("a\n1\n", "a.csv")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "1\t1\n"
    heavy = {"rich", "fsspec", "pyarrow", "msgspec", "aiohttp", "amr._checkpoint.checkpoints"}
    assert not heavy & set(done.stderr.split())


JOB = """
import amr
from helper import FACTOR

def mapper(line):
    print("noise")
    yield line, FACTOR // int(line)

reducer = amr.Sum()
"""


def test_a_job_file(amr_process, file):
    file("FACTOR = 6", "jobs/helper.py")
    file(JOB, "jobs/pair.py")
    file(JOB + "job = amr.Job('own', mapper, reducer)", "jobs/whole.py")
    file("2", "own")
    done = amr_process("run", "jobs/pair.py", "-", input="3\n3\n")
    assert (done.stdout, done.stderr.count("noise")) == ("3\t4\n", 2)
    assert amr_process("run", "jobs/whole.py").stdout == "2\t3\n"
    assert amr_process("run", "jobs/whole.py", "--workers", "1", "-", input="6").stdout == "6\t1\n"
    failure = amr_process("run", "jobs/pair.py", "-", input="1\n0\n", code=1).stderr
    assert re.findall(r'File "(.*)", line (\d+)', failure) == [("jobs/pair.py", "7")]
    assert "amr: <stdin>, line 2: the mapper mapper failed: ZeroDivisionError" in failure


def test_output_files(amr, amr_process, file, tmp_path):
    file("b a b", "in")
    amr_process("wordcount", "in", "-o", "out.jsonl")
    assert "pass --overwrite to" in amr("wordcount", "in", "-o", "out.jsonl", code=1).stderr
    amr("wordcount", "in", "-o", "out.jsonl", "--overwrite", "--top", "1")
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {"key": "b", "value": 2}


def test_what_was_skipped_and_reused_is_said(amr, amr_process, file):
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
    amr_process(*command)
    done = amr(*command)
    assert done.stdout == "1\t1\n"
    assert "skipped in.jsonl, line 2" in done.stderr and "1 skipped, 1 reused" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("wordcount missing", 1, "missing: no such file"),
        ("wordcount latin", 1, "such as --encoding cp1252"),
        ("run missing.py -", 1, "no such job file"),
        ("exec latin -o out", 2, "required"),
        ("stats latin --field 1 --agg p101", 2, "median and p0 to p100, but no 'p101'"),
        ("stats latin --agg mean", 2, "name the --field"),
        ("stats latin --sort size", 2, "the columns, which are count"),
        ("stats latin --format parquet", 2, "add --output"),
        ("stats latin --field 1 --errors ignore", 1, "latin, line 1: the field '1' holds 'caf'"),
        ("count latin --field 2 --errors ignore", 1, "latin, line 1: there is no field 2"),
        ("count latin --window 5", 2, "both --window SECONDS and --time FIELD"),
        ("count latin --follow --top 1", 2, "on a terminal"),
        ("count latin --ragged", 2, "--ragged is not for lines; add --input csv"),
        ("count latin --timeline job.png", 2, "must end in .svg"),
        ("count latin --timeline no/job.svg", 1, "cannot be written"),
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


def test_wrong_usage_ends_the_process_with_2(amr_process):
    assert "unrecognized" in amr_process("count", "--bogus", code=2).stderr


def test_a_cluster(amr, dask, file, monkeypatch):
    code = (
        "from benchmarks.local_cluster import stay_on_loopback; stay_on_loopback();"
        "from amr._cli.main import main; raise SystemExit(main())"
    )
    asked = "wordcount", file("a a"), "--cluster"
    command = [sys.executable, "-c", code, *asked, dask.client.scheduler.address]
    assert subprocess.run(command, capture_output=True, cwd=ROOT).stdout == b"a\t2\n"
    monkeypatch.setattr("amr._cli.answering._CONNECT_TIMEOUT", 0.1)
    absent = amr(*asked, f"127.0.0.1:{free_ports(1)[0]}", code=1)
    assert "no Dask scheduler answers" in absent.stderr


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
    assert re.fullmatch(r"\\x1b\[31mred +1,200  █+.? *", red)
    assert red.count("█") // 2 == wide.count("█") and "…" in long
    assert max(map(len, [red, wide, long])) <= columns
    assert summary.startswith("1,801 records (15.2 kB) → 3 keys in ")


def test_rows_on_a_terminal(file):
    path = file("k,v\x07\na,1000.5\na,3\n\x1b[2J,\n", "a.csv")
    flags = "--by", "k", "--field", "v\x07", "--agg", "count,mean", "--no-progress"
    shown = re.sub(r"\x1b\[\dm", "", on_terminal("stats", path, *flags, columns=45))
    assert [line.rstrip() for line in shown.splitlines()[:3]] == [
        r"k        v\x07_count               v\x07_mean",
        r"\x1b[2J            0",
        r"a                  2  ███████████      501.75",
    ]


def test_a_table_loses_no_text_and_no_digit(file):
    path = file("k,v\n[bold]:smile:" + "x" * 50 + ",1234567\n", "a.csv")
    shown = on_terminal("stats", path, "--by=k", "--field=v", "--no-progress", columns=20)
    assert "[bold]" in shown and shown.count("x") == 51 and shown.count("1,234,567") == 3


def test_a_long_result_on_a_terminal_is_lines(file):
    shown = on_terminal("count", file("".join(f"\x07{n}\n" for n in range(1001))), columns=80)
    assert shown.count("\t1\r\n") == 1001 and "\x07" not in shown


def test_a_terminal_is_not_read_unless_asked():
    assert "give a PATH" in on_terminal("count", columns=80)


def test_windows(amr):
    log = "0 a\n1 b\n2 b\n11 a\n3 a\n25 c\n"
    asked = "count", "--window", "10", "--time", "1", "--executor", "threads"
    done = amr(*asked, "--field", "2", "--top", "1", input=log)
    assert done.stdout == "0\ta\t2\n10\ta\t1\n20\tc\t1\n" and "late" not in done.stderr
    assert amr(*asked, "--step", "5", input="7 a\n12 b\n").stdout == "0\t1\n5\t2\n10\t1\n"
    backwards = "".join(f"{time}\n" for time in range(4999, -1, -1))
    assert amr(*asked, input=backwards).stdout == "".join(f"{n}\t10\n" for n in range(0, 5000, 10))
    days = "count", "--window", "86400", "--time", "1", "--zone", "Asia/Tokyo"
    assert amr(*days, input="2024-05-01T16:00:00Z\n").stdout == "2024-05-02T00:00:00+09:00\t1\n"


def test_each_window_is_ranked_alone_however_its_results_come(amr, file):
    lines = [f"{time} k{n}" for time in (0, 10, 20) for n in [*range(40), time]]
    asked = "count", file("\n".join(lines)), "--window=10", "--time=1", "--field=2", "--top=1"
    assert amr(*asked, "--unordered").stdout == "0\tk0\t2\n10\tk10\t2\n20\tk20\t2\n"


def test_the_hour_that_repeats_is_ranked_as_two_windows(amr, file):
    path = file("2024-10-27T00:30:00Z a\n2024-10-27T01:30:00Z b\n")
    asked = "--window=3600", "--zone=Europe/Berlin", "--time=1", "--field=2", "--top=1"
    assert amr("count", path, *asked).stdout == (
        "2024-10-27T02:00:00+02:00\ta\t1\n2024-10-27T02:00:00+01:00\tb\t1\n"
    )


@pytest.mark.parametrize(
    ("key", "window", "expected"),
    [
        ("(time, name)", "amr.Window(10)", '[0, "b"]\t2\n[10, "a"]\t4\n'),
        ("(time,)", "amr.Window(10)", "[10]\t4\n"),
        ("(time, name)", "None", '[10, "a"]\t4\n'),
    ],
)
def test_a_job_files_windows_are_ranked_as_the_flags_are(amr, file, key, window, expected):
    records = [(0, "a", 1), (0, "b", 2), (10, "a", 4)]
    job = f"amr.Job(amr.items({records}), mapper, amr.Sum(), window={window})"
    mapper = f"def mapper(record):\n    time, name, n = record\n    yield {key}, n"
    file(f"import amr\n{mapper}\njob = {job}", "job.py")
    assert amr("run", "job.py", "--top", "1", "--executor", "threads").stdout == expected


@pytest.mark.parametrize(
    ("flags", "header", "before", "after"),
    [
        ("", "k\tv_sum", "a\t3", "a\t7"),
        (
            "--window 60 --time t",
            "t\tk\tv_sum",
            *(f"2026-01-01T00:0{n}:00\ta\t{n + 1}" for n in (0, 1)),
        ),
    ],
)
def test_following_into_a_pipe(file, flags, header, before, after):
    path = file("t,k,v\n2026-01-01T00:00:30,a,1\n2026-01-01T00:01:30,a,2\n", "a.csv")
    command = [*AMR, "stats", path, *f"--by k --field v --agg sum --follow {flags}".split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            rows = (line.rstrip("\n") for line in process.stdout)
            assert next(rows) == header and before in rows
            with open(path, "a") as log:
                log.write("2026-01-01T00:02:30,a,4\n")
            assert next(rows) == after
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait() == 130


@pytest.mark.parametrize("flags", ["", "--window 60 --time t"])
def test_only_quantiles_with_no_end_are_sketched(file, flags):
    rows = "".join(f"0,{20_000 + n}\n" for n in range(3001))
    path = file(f"t,v\n{rows}" + "90,21500\n" * 3, "a.csv")
    command = [*AMR, "stats", path, *f"--field v --agg count,median --follow {flags}".split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            cells = (line.split() for line in process.stdout)
            median = next(float(row[-1]) for row in cells if row[-2] in ("3001", "3004"))
        finally:
            process.send_signal(signal.SIGINT)
        assert median == (21_500 if flags else 21_504)
        assert ("from a sketch" in process.stderr.read()) == (not flags)


def test_following_on_a_terminal(file):
    path = file("".join(f"{n}\n" for n in range(100)))
    with terminal("count", path, "--follow", columns=40) as (process, shown):
        shown("100 records, 100 groups")
        with open(path, "a") as log:
            log.write("\x1b[31mred\n" * 2)
        frame = shown("102 records, 101 groups").split("102 records")[0].split("\x1b[2K")[-1]
        assert frame.startswith(r"\x1b[31mred  2  ███") and frame.count("\n") == 21
        assert "\x1b[31m" not in frame
        process.send_signal(signal.SIGINT)
        assert "102 records" in shown() and process.wait() == 130


def test_a_followed_table_shows_what_it_was_not_asked_to_rank(file):
    flags = "--by", "1", "--field", "2", "--agg", "last", "--follow"
    with terminal("stats", file("a $9.50\nb $100\n"), *flags, columns=40) as (_, shown):
        assert re.search(r"a +\$9\.50 *\r\nb +\$100", shown("2 records, 2 groups"))
