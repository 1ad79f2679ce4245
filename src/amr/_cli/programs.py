"""Hadoop Streaming programs as mappers and reducers. This is what the workers run.

A program prints to files, never to a pipe. So it cannot block while it is being fed, and nothing
that it printed is used until it has succeeded.
"""

import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, pairwise
from subprocess import PIPE, Popen
from typing import IO, NamedTuple
from zlib import crc32

from amr._base.counters import increment
from amr._base.gauge import new_gauge
from amr._storage.compression import decompressed
from amr._storage.fetching import fetch
from amr._storage.opening import InputFile, compression_of, open_bytes
from amr._storage.publishing import writing
from amr._storage.unreadable import Unreadable

LINES_READ, LINES_WRITTEN = "lines read", "lines written"  # a program's counters have a dot

_BLOCK = 2**20
_COUNTER = re.compile(rb"reporter:counter:([^,]*),(.*),\s*([-+]?\d{1,19})\s*")
_LAST_LINES, _LONGEST_LINE = 10, 4096  # of stderr, in an error


class ProgramError(OSError):
    """Its notes are the end of the program's stderr."""


class Split(NamedTuple):
    """The lines of a file that start from `start` up to `end`."""

    number: int
    file: InputFile
    start: int
    end: int | None


class Executable(NamedTuple):
    role: str
    command: str
    scratch: str

    def run(self, data: Iterable[bytes], what: str, **variables: object) -> str:
        """Feed it `data`, and give the path of what it printed."""
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        environment["PATH"] = os.pathsep.join([*os.get_exec_path(), os.getcwd()])  # as in Hadoop
        with (
            tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as out,
            tempfile.TemporaryFile(dir=self.scratch) as log,
        ):
            process = Popen(
                self.command, 2**16, shell=True, env=environment, stdin=PIPE, stdout=out, stderr=log
            )
            with suppress(BrokenPipeError), process:  # it need not read all
                assert process.stdin is not None
                process.stdin.writelines(data)
            if code := process.wait():
                os.unlink(out.name)
                error = ProgramError(f"{what}: the {self.role} {_fate(code)}")
                error.__notes__ = _end_of(log)
                raise error
            _pass_on(log)
        return out.name


def _fate(code: int) -> str:
    if code > 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _end_of(log: IO[bytes]) -> list[str]:
    log.seek(max(log.seek(0, os.SEEK_END) - _LAST_LINES * _LONGEST_LINE, 0))
    lines = [line for line in log.read().splitlines() if not line.startswith(b"reporter:")]
    return [line[-_LONGEST_LINE:].decode(errors="replace") for line in lines[-_LAST_LINES:]]


def _pass_on(log: IO[bytes]) -> None:
    log.seek(0)
    for line in iter(partial(log.readline, _BLOCK), b""):
        if found := _COUNTER.fullmatch(line):
            increment(b".".join(found.group(1, 2)).decode(errors="replace"), int(found[3]))
        elif not line.startswith(b"reporter:status:"):
            sys.stderr.buffer.write(line)


def map_to_file(mapper: Executable, folder: str, split: Split) -> list[tuple[int, str]]:
    return [(split.number, _publish(_map(mapper, split), folder))]


def map_to_ranges(mapper: Executable, split: Split) -> list[tuple[str, tuple[int, int]]]:
    """Its output in short ranges, since a call that may be retried holds its pairs in memory."""
    path, edges = _map(mapper, split), [0]
    size = os.path.getsize(path)
    with open(path, "rb") as output:
        while len(edges) == 1 or edges[-1] < size:
            output.seek(min(edges[-1] + _BLOCK, size))
            edges.append(output.tell() + len(output.readline()))
    return [(path, each) for each in pairwise(edges)]


def _map(mapper: Executable, split: Split) -> str:
    name = split.file.name
    try:
        return mapper.run(
            _lines_of(split),
            name,
            mapreduce_map_input_file=name,
            map_input_file=name,  # its older name, which Hadoop sets too
            mapreduce_task_partition=split.number,
        )
    except Unreadable as error:
        raise error.at(name, None) from None


def _lines_of(split: Split) -> Iterator[bytes]:
    _, file, start, end = split
    if end is not None:
        start, end = _line_start(file, start), _line_start(file, end)
    if start == end:
        return
    with closing(fetch(file, start, end, None, _BLOCK, new_gauge())) as stored:
        module, last = compression_of(file.name), b"\n"
        for last in filter(None, decompressed(stored, module, _BLOCK) if module else stored):
            increment(LINES_READ, last.count(b"\n"))
            yield last
    if not last.endswith(b"\n"):
        increment(LINES_READ)
        yield b"\n"


def _line_start(file: InputFile, offset: int) -> int:
    """Only LF ends a line here, so that a CR is a byte like any other."""
    if offset in (0, file.size):
        return offset
    at = offset - 1
    with closing(fetch(file, at, file.size, None, _BLOCK, new_gauge(), first=4096)) as reads:
        for data in reads:
            if b"\n" in data:
                return at + data.index(b"\n") + 1
            at += len(data)
    return at


def shuffle(partitions: int, output: tuple[str, tuple[int, int]]) -> list[tuple[int, bytes]]:
    """The key is the partition, so that one call of the reducer gets all its lines."""
    path, (start, end) = output
    with open(path, "rb") as file:
        file.seek(start)
        lines = file.read(end - start).split(b"\n")
    if not lines[-1]:
        lines.pop()
    pairs = [(crc32(line.partition(b"\t")[0]) % partitions, line + b"\n") for line in lines]
    if start == 0:  # a partition with no lines has a reducer too
        pairs += [(partition, b"") for partition in range(partitions)]
    return pairs


def key_of(line: bytes) -> bytes:
    key, tab, _ = line.partition(b"\t")
    return key if tab else key[:-1]


def its_own(partition: int, partitions: int) -> int:
    return partition


def reduce_to_file(reducer: Executable, folder: str, partition: int, lines: Iterable[bytes]) -> str:
    """As in Hadoop, a reducer with no input is run, but what it prints is discarded."""
    lines = filter(None, lines)
    first = next(lines, b"")
    what = f"partition {partition}"
    output = reducer.run(chain([first], lines), what, mapreduce_task_partition=partition)
    if not first:
        os.truncate(output, 0)
    return _publish(output, folder)


def _publish(path: str, folder: str) -> str:
    """Move a program's output to the folder where finished files wait, and give its name."""
    name = os.urandom(8).hex()
    with open(path, "rb") as output:
        os.unlink(path)
        with writing(folder), open_bytes(f"{folder}/{name}", None, "wb") as copy:
            while data := output.read(_BLOCK):
                increment(LINES_WRITTEN, data.count(b"\n"))
                copy.write(data)
    return name
