"""`amr exec`, with programs that know nothing of amr."""

import gzip
import random
import signal
import subprocess

import pytest

from tests.cli.conftest import AMR
from tests.support import is_gone, wait_until


@pytest.fixture
def execute(amr, tmp_path):
    """Only with `using=amr_process` is what the workers pass on to stderr seen."""

    def run(*arguments, using=amr, **options):
        done = using("exec", "-o", "out", "--workers", "2", *arguments, **options)
        assert done.stdout == ""
        parts = sorted(tmp_path.glob("out/*"))
        assert [part.name for part in parts] == [f"part-{n:05}" for n in range(len(parts))]
        return [part.read_bytes() for part in parts], done.stderr

    return run


def key_of(line):
    return line.split(b"\t")[0]


def test_bytes_pass_unchanged_and_are_sorted_by_key(execute, file):
    rng = random.Random(1)
    signs = [b"a", b"B", b"\t", b"\r", b"\x00", b"\xff", b"\x01", b" ", b"\xef\xbb\xbf"]
    lines = [b"".join(rng.choices(signs, k=rng.randrange(5))) for _ in range(30_000)]
    lines[100], lines[19_999] = b"long\t" + b"x" * 2_500_000, b"with no line end"
    file(b"\n".join(lines[:20_000]), "in/a")
    file(gzip.compress(b"\n".join(lines[20_000:]) + b"\n"), "in/b.gz")
    flags = "--split-size", "400KB", "--memory", "1MB", "--partitions", "3"
    parts, _ = execute("--mapper", "cat", "--reducer", "cat", "in", *flags)
    found = [part.split(b"\n")[:-1] for part in parts]
    for some in found:
        keys = set(map(key_of, some))
        assert some == sorted((line for line in lines if key_of(line) in keys), key=key_of)
    assert sum(map(len, found)) == len(lines) and all(found)
    parts, _ = execute("--mapper", "cat", "in", "--split-size", "400KB", "--overwrite")
    assert len(parts) == 8 and b"".join(parts) == b"\n".join(lines) + b"\n"


def test_a_word_count_from_stdin(execute, amr_process, file, tmp_path):
    file('#!/bin/sh\ntr " " "\\n"; echo reporter:counter:g,tasks,2 >&2; echo hello >&2', "to-words")
    (tmp_path / "to-words").chmod(0o755)
    flags = "--mapper", "to-words", "--reducer", "uniq -c", "--split-size", "6"
    parts, said = execute(*flags, input="a b a\nb c a\n", using=amr_process)
    counts = sorted(line.split() for line in b"".join(parts).splitlines())
    assert counts == [[b"1", b"c"], [b"2", b"b"], [b"3", b"a"]]
    assert said.startswith("hello\nhello\n2 records (12 bytes) → 3 ") and "g.tasks 4" in said


def test_programs_are_told_their_place(execute, file):
    name = "$(touch made); 'a' \"b\".txt"
    file("x\n", name)
    file("", "empty")
    mapper = 'printf "k\\t%s %s\\n" "$mapreduce_task_partition" "$mapreduce_map_input_file"'
    mapper += '; test "$map_input_file" = "$mapreduce_map_input_file"'
    reducer = "printf $mapreduce_task_partition:; cut -f 2"
    parts, _ = execute("--mapper", mapper, "--reducer", reducer, name, "empty")
    assert [part[:2] for part in parts] == [b"", b"1:", b"", b""]  # only one had input
    assert b"".join(part[2:] for part in parts).decode() == f"0 {name}\n1 empty\n"


def test_programs_may_print_first_and_stop_reading(execute, amr_process, file):
    path = file("line\n" * 200_000)
    program = "yes k | head -n 100000; yes reporter:status:busy | head -n 10000 >&2; head -n 1"
    flags = "--mapper", program, "--reducer", program, "--partitions", "1"
    parts, said = execute(*flags, path, using=amr_process)
    assert (parts, said) == ([b"k\n" * 100_001], "")


def test_a_failure(execute, amr_process, file, tmp_path):
    file("a\nb\n", "in")
    failing = r"seq 50 >&2; printf 'names=\033[2J' >&2; exit 3"
    parts, said = execute("--mapper", failing, "in", code=1, using=amr_process)
    assert said.splitlines()[:2] == ["amr: in: the mapper exited with code 3", "amr: 42"]
    assert said.endswith("amr: names=\\x1b[2J\n") and not (tmp_path / "out").exists()
    once = "cat; echo reporter:counter:g,n,1 >&2; ! mkdir {} 2>/dev/null"
    flags = "--mapper", once.format("m"), "--reducer", once.format("r"), "--partitions", "1"
    parts, said = execute(*flags, "in", "--retries", "1")
    assert parts == [b"a\nb\n"] and "2 retried, g.n 2" in said
    parts, said = execute("--mapper", "cat", "--reducer", "kill -9 $$", "in", "--overwrite", code=1)
    assert parts == [b"a\nb\n"] and "the reducer was killed by signal 9" in said


@pytest.mark.parametrize("role", ["--mapper", "--reducer"])
def test_an_interruption_leaves_no_child(file, tmp_path, role):
    stubborn = "trap '' INT TERM; sleep 600 & echo $$ $! >new; mv new pids; wait"
    command = [*AMR, "exec", "--mapper", "cat", "--reducer", "cat", role, stubborn, file("a\n")]
    with subprocess.Popen([*command, "-o", "out", "--partitions", "1"], cwd=tmp_path) as process:
        wait_until((tmp_path / "pids").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    wait_until(lambda: all(map(is_gone, map(int, (tmp_path / "pids").read_text().split()))))
    assert not (tmp_path / "out").exists()
