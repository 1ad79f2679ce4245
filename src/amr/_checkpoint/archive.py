"""A checkpoint's folder, and its files that are whole or absent. See docs/checkpoints.md."""

import fcntl
import hashlib
import logging
import os
import re
import struct
import zlib
from collections.abc import Container, Iterable
from contextlib import suppress
from itertools import chain
from typing import Literal

from amr._base.checks import StrPath
from amr._checkpoint.index import FORMAT_VERSION, unwritable
from amr._runs.runs import OnDisk, Run
from amr._storage.opening import reason

Kind = Literal["split", "state"]  # a file's suffix

_MAGIC = b"amr-ckpt"
_HEAD = struct.Struct("<8sIQ")  # magic, format version, length of the description
_CHECKSUM = struct.Struct("<I")
_DRAFT = re.compile(r"[0-9a-f]{32}(-\d+)*\.\w+\.[0-9a-f]{16}\.tmp")


def short_digest(plain: object) -> str:
    return hashlib.sha256(ascii(plain).encode()).hexdigest()[:32]


def entry_name(*parts: object) -> str:
    return short_digest(parts)


def runs_in(pages: OnDisk, layout: Iterable[tuple[int, list[int]]]) -> list[Run]:
    """Those of an entry, given each one's partition and page sizes."""
    runs, offset = [], pages.offset
    for partition, sizes in layout:
        runs.append(Run(partition, OnDisk(pages.path, offset), sizes, []))
        offset += sum(sizes)
    return runs


class Archive:
    def __init__(self, folder: StrPath) -> None:
        self.folder = os.path.abspath(folder)
        self.unusable: set[str] = set()  # whole, but of no use to anyone
        self._lock: int | None = None
        self._warned = False

    def open(self) -> None:
        """Every running job shares a lock, so nothing is removed under one that may read it."""
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            self._lock = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        except OSError as error:
            raise unwritable(self.folder, error) from error

    def load(self, file_name: str, version: int = FORMAT_VERSION) -> tuple[bytes, OnDisk] | None:
        """An entry's description and where its pages start, unless it is missing or damaged."""
        path = os.path.join(self.folder, file_name)
        try:
            return _read(path, version)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, struct.error) as error:
            self.report(file_name, reason(error) if isinstance(error, OSError) else "it is damaged")
            return None

    def report(self, what: str, why: str) -> None:
        """That saved work cannot be used. Only the first is a warning, as there may be millions."""
        level, self._warned = logging.INFO if self._warned else logging.WARNING, True
        message = "checkpoint %s: %s cannot be reused, so its work is done again: %s"
        logging.getLogger("amr").log(level, message, self.folder, what, why)

    def save(self, name: str, kind: Kind, description: bytes, pages: Iterable[bytes] = ()) -> None:
        """A state is replaced. Of a split the first stays: another job may be reading it."""
        path = os.path.join(self.folder, file_name := f"{name}.{kind}")
        draft = f"{path}.{os.urandom(8).hex()}.tmp"
        head = _HEAD.pack(_MAGIC, FORMAT_VERSION, len(description))
        try:
            with open(draft, "xb") as file:
                checksum = 0
                for block in chain([head, description], pages):
                    file.write(block)
                    checksum = zlib.crc32(block, checksum)
                file.write(_CHECKSUM.pack(checksum))
                if kind == "state":  # it takes the place of the only good one
                    file.flush()
                    os.fsync(file.fileno())
            if kind == "state" or file_name in self.unusable or self.load(file_name) is None:
                os.replace(draft, path)
        except OSError as error:
            raise unwritable(self.folder, error) from error
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def take_over(self) -> bool:
        """Whether no other job has the folder open. If so, none can open it until `close`."""
        assert self._lock is not None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    def remove(self, files: Container[str]) -> None:
        """After `take_over`. The drafts that killed jobs left go too."""
        with suppress(OSError):
            for file in os.listdir(self.folder):
                if file in files or _DRAFT.fullmatch(file):
                    os.unlink(os.path.join(self.folder, file))

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)


def _read(path: str, version: int) -> tuple[bytes, OnDisk]:
    with open(path, "rb") as file:
        head = file.read(_HEAD.size)
        *label, length = _HEAD.unpack(head)
        left = os.fstat(file.fileno()).st_size - _HEAD.size - length - _CHECKSUM.size
        if label != [_MAGIC, version] or left < 0:
            raise ValueError("its head is wrong")
        description = file.read(length)
        checksum = zlib.crc32(head + description)
        while block := file.read(min(left, 2**20)):
            checksum, left = zlib.crc32(block, checksum), left - len(block)
        if file.read() != _CHECKSUM.pack(checksum):
            raise ValueError("its checksum is wrong")
    return description, OnDisk(path, _HEAD.size + length)
