"""The runs that one Dask worker holds for one job, on its own disk."""

import hashlib
import os
import shutil
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from amr._base.gauge import new_gauge
from amr._runs.runs import (
    OnDisk,
    Remote,
    Run,
    Spool,
    cannot_spill,
    files_of,
    read_pages,
    total_size,
)
from amr._runs.scratch import Scratch

SMALL = 256 * 1024  # runs this small go inside a message

Location = tuple[str, int]  # a worker's address, and the number of an output there


class Span(NamedTuple):
    path: str
    offset: int
    size: int


class WorkerStore:
    """Each output has a folder. All methods block."""

    def __init__(self, parent: str) -> None:
        self._scratch = Scratch(parent)
        self._path = os.fspath(self._scratch)  # now, so that a late task cannot make it
        self._outputs: dict[int, dict[int | None, list[Run]]] = {}

    def close(self) -> None:
        self._scratch.remove()

    def folder(self, number: int) -> str:
        """It can be made only until the store is closed."""
        path = os.path.join(self._path, str(number))
        try:
            if not os.path.isdir(path):
                os.mkdir(path)
        except OSError as error:
            raise cannot_spill(path, error) from None
        return path

    def keep(self, number: int, runs: list[Run]) -> bytes:
        """Hold these runs, delete all else in their folder, and give a digest of their content."""
        folder = self.folder(number)
        runs = written(runs, folder)
        needed = files_of(runs, folder)
        for entry in list(os.scandir(folder)):
            if entry.path not in needed:
                os.unlink(entry.path)
        slots: dict[int | None, list[Run]] = {None: runs}
        digest = hashlib.blake2b(digest_size=16)
        for run in runs:
            assert isinstance(run.pages, OnDisk)
            slots.setdefault(run.partition, []).append(run)
            digest.update(array("q", [run.partition, *run.sizes, *run.pages.checksums]))
        self._outputs[number] = slots
        return digest.digest()

    def drop(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            self._outputs.pop(number, None)
            shutil.rmtree(os.path.join(self._path, str(number)), ignore_errors=True)

    def find(self, parts: list[Remote]) -> list[list[Run]]:
        """The runs of each part, whose holder is the number of an output."""
        found = []
        for number, partition, low, high in parts:
            runs = (run.between(low, high) for run in self._outputs[number].get(partition, []))
            found.append([run for run in runs if run.sizes])
        return found

    # What other processes ask for.

    def describe(self, parts: list[Remote]) -> list[list[Run]]:
        """The runs of each part: with their pages if they are few, or else to be `read`."""
        found = self.find(parts)
        if sum(map(total_size, found)) > SMALL:
            return found
        gauge = new_gauge()
        return [[run._replace(pages=[*read_pages(run, gauge)]) for run in runs] for runs in found]

    def read(self, spans: list[Span]) -> bytes:
        return read_spans(spans)

    def sizes(self, numbers: list[int], partitions: int) -> list[int]:
        sizes = [0] * partitions
        for number in numbers:
            for run in self._outputs[number][None]:
                sizes[run.partition] += run.size
        return sizes

    def append(self, number: int, data: bytes) -> str:
        """Add to the one file of an output that the caller is sending, and give its path."""
        return append(os.path.join(self.folder(number), "sent"), data)


def read_spans(spans: list[Span]) -> bytes:
    pieces = []
    for path, offset, size in spans:
        with open(path, "rb") as file:
            file.seek(offset)
            pieces.append(file.read(size))
    return b"".join(pieces)


def append(path: str, data: bytes) -> str:
    try:
        with open(path, "ab") as file:
            file.write(data)
    except OSError as error:
        raise cannot_spill(os.path.dirname(path), error) from None
    return path


def written(runs: list[Run], folder: str, anew: bool = False) -> list[Run]:
    """The same runs, in files of that folder. With `anew`, in one new file."""
    spool, gauge, result = Spool(folder, 0), new_gauge(), []
    for run in runs:
        if anew or not files_of([run], folder):
            for page in read_pages(run, gauge):
                spool.write(page, b"")
            spool.end_run(run.partition)
            run = run._replace(pages=spool.runs[-1].pages)
        result.append(run)
    return result
