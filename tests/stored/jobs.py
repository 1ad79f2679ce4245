"""The jobs whose checkpoints are kept here, as commit 8b58b93 stored them on Python 3.11.

To make the folder again, run this file with that commit installed, from this folder. The code of
the functions is part of each entry's name, so it must not change.
"""

import asyncio
import operator
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

import amr

TEXTS = {
    "/numbers.txt": b"".join(b"%d %d\n" % (n % 5, n * 7 % 23) for n in range(60)),
    "/gaps.txt": b"0 nan\n0 2\n0 1\n",
    "/events.jsonl": b'{"n": 1}\nbroken\n{"n": 2}\n',
    "/table.csv": b'a,b\n1,"x\ny"\n2,z\n',
}


class Fixed(MemoryFileSystem):
    """Files whose place and version are the same on every machine."""

    protocol = "fixed"

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.removeprefix("fixed://").lstrip("/")

    def info(self, path, **options):
        return {**super().info(path, **options), "ETag": "1"}


fsspec.register_implementation("fixed", Fixed, clobber=True)
Fixed().pipe(TEXTS)


def number(line):
    key, value = line.split()
    amr.increment("lines")
    yield key, int(value)


def real(line):
    key, value = line.split()
    yield key, float(value)


def whole(record):
    yield 0, record


def listed(key, values):
    return list(values)


async def ask(record):
    amr.increment("asked")
    yield len(repr(record)) % 2, record


async def answer(key, values):
    return [value async for value in values]


NUMBERS = "fixed://numbers.txt"
FOLDS = {
    "sum": amr.Sum(),
    "count": amr.Count(),
    "mean": amr.Mean(),
    "min": amr.Min(),
    "max": amr.Max(),
    "top": amr.TopK(3),
    "top-by-key": amr.TopK(2, key=operator.neg),
    "distinct": amr.Distinct(),
    "collect": amr.Collect(),
    "custom": amr.Fold(start=int, add=operator.add, merge=operator.add, finish=str),
}
JOBS = {
    **{name: amr.Job(NUMBERS, number, fold, split_size=200) for name, fold in FOLDS.items()},
    "nan": amr.Job("fixed://gaps.txt", real, amr.Min()),
    "sorted": amr.Job(NUMBERS, number, listed, sort_values=True, partitions=3),
    "located": amr.Job(amr.csv("fixed://table.csv", located=True), whole, listed),
    "files": amr.Job(amr.files(NUMBERS), whole, listed),
    "skipped": amr.Job(amr.jsonl("fixed://events.jsonl"), whole, listed, max_errors=1),
    "calls": amr.Job(amr.items(["a", 10, (1.5, None)]), ask, answer),
    "located-calls": amr.Job(amr.lines("fixed://gaps.txt", located=True), ask, listed),
    "batched-calls": amr.Job(amr.lines([NUMBERS, NUMBERS]).batched(50), ask, listed),
}
COMMANDS = {
    "wordcount": ["wordcount", "--ignore-case", "fixed://events.jsonl"],
    "index": ["index", "fixed://events.jsonl"],
    "index-lines": ["index", "--lines", "fixed://events.jsonl"],
    "count-position": ["count", "--field", "2", NUMBERS],
    "count-csv": ["count", "--field", "b", "fixed://table.csv"],
    "count-jsonl": ["count", "--field", "n", "--max-errors", "1", "fixed://events.jsonl"],
}


def command(name, *more, **how):
    """Run one of the commands, in a process that knows the fixed files."""
    start = "-c", "import jobs, amr.__main__"
    flags = "--executor", "threads", "--workers", "1"
    line = [sys.executable, *start, *COMMANDS[name], *flags, *more]
    return subprocess.check_output(line, cwd=Path(__file__).parent, text=True, **how)


if __name__ == "__main__":
    shutil.rmtree("version-1", ignore_errors=True)
    for name, job in JOBS.items():
        checkpoint = amr.Checkpoint(Path("version-1", name))
        asyncio.run(amr.run(job, checkpoint=checkpoint, workers=1))
    for name in COMMANDS:
        command(name, "--checkpoint", Path("version-1", name))
