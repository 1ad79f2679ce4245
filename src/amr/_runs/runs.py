"""Runs: where their pages are kept, and how they are written and read back."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from isal.isal_zlib import crc32

from amr._base.checks import StrPath
from amr._base.errors import Error, Halt, caused_by
from amr._base.gauge import STOP, Gauge, count_read
from amr._storage.opening import reason

_WRITE_SIZE = 2**20


class OnDisk(NamedTuple):
    path: str
    offset: int
    checksums: Sequence[int] = ()  # of each page; a checkpoint checks its file whole instead


class Remote(NamedTuple):
    """Runs that a cluster holds: those of one partition or of all, and a range of their keys."""

    holder: Any
    partition: int | None
    low: bytes = b""
    high: bytes | None = None


class Run(NamedTuple):
    partition: int
    pages: list[bytes] | OnDisk | Remote
    sizes: list[int]  # of each page
    first_keys: list[bytes]  # of each page, in a run of results

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def between(self, low: bytes, high: bytes | None) -> "Run":
        """The pages that may hold keys from `low` up to `high`."""
        if not low and high is None:
            return self
        start = max(bisect_left(self.first_keys, low) - 1, 0)  # a key may span pages
        stop = None if high is None else bisect_left(self.first_keys, high)
        pages = self.pages
        if isinstance(pages, OnDisk):
            offset = pages.offset + sum(self.sizes[:start])
            pages = OnDisk(pages.path, offset, pages.checksums[start:stop])
        elif isinstance(pages, Remote):
            pages = pages._replace(low=low, high=high)
        else:
            pages = pages[start:stop]
        return Run(self.partition, pages, self.sizes[start:stop], self.first_keys[start:stop])


def total_size(runs: Iterable[Run]) -> int:
    return sum(run.size for run in runs)


def key_ranges(runs: list[Run], size: int) -> Iterator[tuple[list[Run], bytes, bytes | None]]:
    """Cut results into ranges of about `size` bytes: each one's pages, low key and high key."""
    pages = sorted(page for run in runs for page in zip(run.first_keys, run.sizes, strict=True))
    cuts: list[bytes] = []
    gathered = 0
    for key, page_size in pages:
        if gathered >= size and key not in cuts[-1:]:
            cuts.append(key)
            gathered = 0
        gathered += page_size
    for low, high in zip([b"", *cuts], [*cuts, None], strict=True):
        within = (run.between(low, high) for run in runs)
        yield [run for run in within if run.sizes], low, high


def read_pages(run: Run, gauge: Gauge) -> Iterator[bytes]:
    assert not isinstance(run.pages, Remote), "a run must be fetched before it is read"
    for page in run.pages if isinstance(run.pages, list) else _from_disk(run.pages, run.sizes):
        if gauge[STOP]:
            raise Halt
        count_read(gauge, len(page))
        yield page


def _from_disk(place: OnDisk, sizes: list[int]) -> Iterator[bytes]:
    """The file is open only during a read, so any number of runs can be merged."""
    path, offset, checksums = place
    for number, size in enumerate(sizes):
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                page = os.pread(descriptor, size, offset)
            finally:
                os.close(descriptor)
            if len(page) != size:
                raise OSError("it was cut short")
            if checksums and crc32(page) != checksums[number]:
                raise OSError("it was changed or damaged; check the disk, or pass temp_dir=")
        except OSError as error:
            problem = Error(f"a temporary file cannot be read: {reason(error)}", path)
            raise Halt(caused_by(problem, error)) from None
        offset += size
        yield page


def checked(pages: list[bytes], checksums: list[int]) -> Iterator[bytes]:
    """The pages, noting each one's checksum on whichever thread writes it."""
    for page in pages:
        checksums.append(crc32(page))
        yield page


def new_file(folder: StrPath) -> str:
    return os.path.join(folder, os.urandom(8).hex())


def cannot_spill(folder: StrPath, error: OSError) -> Halt:
    message = f"cannot write temporary files: {reason(error)}; make room there, or pass temp_dir="
    return Halt(caused_by(Error(message, os.path.dirname(folder)), error))


class Spool:
    """Takes pages from the kernel. The first `keep` bytes stay in memory; the rest go to a file."""

    def __init__(self, folder: StrPath, keep: int, indexed: bool = False) -> None:
        self._folder, self._keep, self._indexed = folder, keep, indexed
        self._write_size = min(keep, _WRITE_SIZE)
        self._start()

    def _start(self) -> None:
        self.runs: list[Run] = []
        self.spilled = 0
        self._room, self._path = self._keep, ""
        self._start_run()

    def hand_over(self) -> tuple[list[Run], int]:
        """Between runs: give up those so far, with their file, and say how much was spilled."""
        finished = self.runs, self.spilled
        self._start()
        return finished

    def _start_run(self) -> None:
        self._pages: list[bytes] = []
        self._sizes: list[int] = []
        self._first_keys: list[bytes] = []
        self._checksums: list[int] = []
        self._offset, self._waiting = self.spilled, 0

    def write(self, page: bytes, first_key: bytes) -> None:
        self._pages.append(page)
        self._sizes.append(len(page))
        if self._indexed:
            self._first_keys.append(first_key)
        self._room -= len(page)
        self._waiting += len(page)
        if self._room < 0 and self._waiting >= self._write_size:
            self._spill()

    def end_run(self, partition: int) -> None:
        if not self._sizes:
            return
        if self._room < 0:
            self._spill()
        pages = OnDisk(self._path, self._offset, self._checksums) if self._path else self._pages
        self.runs.append(Run(partition, pages, self._sizes, self._first_keys))
        self._start_run()

    def _spill(self) -> None:
        self._path = self._path or new_file(self._folder)
        try:
            with open(self._path, "ab") as file:
                file.writelines(checked(self._pages, self._checksums))
        except OSError as error:
            raise cannot_spill(self._folder, error) from None
        self.spilled += self._waiting
        self._pages, self._waiting = [], 0


class Space(NamedTuple):
    """One task's share of the memory budget, and where the excess goes."""

    folder: StrPath
    table: int  # bytes of pairs being grouped
    keep: int  # bytes of finished runs

    def spool(self, indexed: bool = False) -> Spool:
        return Spool(self.folder, self.keep, indexed)


def files_of(runs: Iterable[Run], folder: StrPath) -> set[str]:
    """The temporary files that hold these runs. A checkpoint's files are not among them."""
    paths = {run.pages.path for run in runs if isinstance(run.pages, OnDisk)}
    return {path for path in paths if os.path.dirname(path) == os.fspath(folder)}


def delete(paths: Iterable[str]) -> None:
    for path in paths:
        os.unlink(path)
