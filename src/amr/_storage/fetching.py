"""The bytes of a file as they are stored, wherever it is."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import IO

from amr._base.errors import Halt
from amr._base.gauge import STOP, Gauge, count_read
from amr._base.urls import is_url, is_web
from amr._storage.http import web_reads
from amr._storage.opening import REMOTE_BLOCK, InputFile, StorageOptions, can_seek, filesystem
from amr._storage.streams import open_pipe, stream_reads
from amr._storage.unreadable import Unreadable, because
from amr._storage.versions import check_unchanged, shrank


@contextmanager
def _failing_as(problem: str, file: InputFile) -> Iterator[None]:
    try:
        yield
        return
    except Unreadable:
        raise
    except Exception as error:  # each file system has its own
        unreadable = because(problem, error, file.location)
    raise unreadable


@contextmanager
def opened(file: InputFile, options: StorageOptions) -> Iterator[IO[bytes]]:
    """A file of known size, which is still as it was listed. Nothing is read ahead."""
    with _failing_as("the file cannot be opened: {}", file):
        if is_url(file.location):
            system, path = filesystem(file.location, options)
            raw = system.open(path, "rb", cache_type="none")
        else:
            raw = open(file.location, "rb", buffering=0)  # noqa: SIM115
    with _failing_as("the file cannot be read: {}", file), closing(raw):
        check_unchanged(file, raw)
        yield raw
        check_unchanged(file, raw)


def fetch(
    file: InputFile,
    start: int,
    end: int | None,
    options: StorageOptions,
    size: int,
    gauge: Gauge,
    first: int = REMOTE_BLOCK,
) -> Generator[bytes]:
    """From `start` to `end`, at most `size` bytes at a time, counted on the gauge.

    A caller that may stop early says how much is worth fetching at `first`.
    """
    if end is None or not can_seek(file):
        reads = _once(file, options, size, gauge)
    else:
        reads = _range(file, start, end, options, size, first)
    with closing(reads):
        for data in reads:
            if gauge[STOP]:
                raise Halt
            count_read(gauge, len(data))
            yield data


def _range(
    file: InputFile, start: int, end: int, options: StorageOptions, size: int, step: int
) -> Generator[bytes]:
    if start >= end:
        return
    most = REMOTE_BLOCK if is_url(file.location) else size
    with opened(file, options) as raw:
        if start:
            raw.seek(start)
        while start < end:
            if not (data := raw.read(min(step, most, end - start))):
                raise shrank()
            start, step = start + len(data), min(4 * step, most)
            yield from in_parts(data, size)


def in_parts(data: bytes, size: int) -> Iterator[bytes]:
    return (data[at : at + size] for at in range(0, len(data), size))


def _once(file: InputFile, options: StorageOptions, size: int, gauge: Gauge) -> Generator[bytes]:
    with _failing_as("the file cannot be read: {}", file):
        if file.stream is not None:
            yield from stream_reads(file.stream, size, gauge)
        elif is_web(file.location):
            yield from web_reads(file.location, options, size, gauge)
        elif is_url(file.location):
            system, path = filesystem(file.location, options)
            with system.open(path, "rb") as stream:
                yield from stream_reads(stream, size, gauge)
        else:
            with open_pipe(file.location) as stream:
                yield from stream_reads(stream, size, gauge)
