"""A checkpoint's folder, and its files that are whole or absent. See docs/checkpoints.md."""

import fcntl
import hashlib
import os
import re
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Literal

from amr._model.checks import StrPath
from amr._model.errors import Error
from amr._runs.runs import OnDisk
from amr._storage import reason

Kind = Literal["amr", "split", "state"]  # a file's suffix. All those of format 1 have the first.

_MAGIC = b"amr-ckpt"
_VERSIONS = {"amr": 1, "split": 2, "state": 2}
_HEAD = struct.Struct("<8sIQ")  # magic, format version, length of the description
_CHECKSUM = struct.Struct("<I")
_OURS = re.compile(r"[0-9a-f]{32}(-\d+)*\.(amr|split|state)(\.[0-9a-f]{16}\.tmp)?")
_ANSWER = re.compile(r"[0-9a-f]{32}\.(amr|state)")  # a call or a live view: not to be had again


def entry_name(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class Archive:
    def __init__(self, folder: StrPath) -> None:
        self.folder = os.path.abspath(folder)
        self.former: set[str] = set()  # the names of the entries of format 1
        self._lock: int | None = None
        self._used: set[str] = set()
        self._adopted: set[str] = set()

    def open(self) -> None:
        """Every running job shares a lock, so nothing is removed under one that may read it."""
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            self._lock = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            files = os.listdir(self.folder)
        except OSError as error:
            raise self._failure(error) from error
        self.former = {file[:-4] for file in files if file[-4:] == ".amr" and _OURS.fullmatch(file)}

    def load(self, name: str, kind: Kind = "amr") -> tuple[bytes, OnDisk] | None:
        """An entry's description and where its pages start, unless it is missing or damaged."""
        path = os.path.join(self.folder, f"{name}.{kind}")
        with suppress(OSError, struct.error), open(path, "rb") as file:
            head = file.read(_HEAD.size)
            magic, version, length = _HEAD.unpack(head)
            left = os.fstat(file.fileno()).st_size - _HEAD.size - length - _CHECKSUM.size
            if (magic, version) != (_MAGIC, _VERSIONS[kind]) or left < 0:
                return None
            description = file.read(length)
            checksum = zlib.crc32(head + description)
            while block := file.read(min(left, 2**20)):
                checksum, left = zlib.crc32(block, checksum), left - len(block)
            if file.read() == _CHECKSUM.pack(checksum):
                self._used.add(f"{name}.{kind}")
                return description, OnDisk(path, _HEAD.size + length)
        return None

    def find(self, editions: list[str], about: object, kind: Kind) -> tuple[bytes, OnDisk] | None:
        """The first entry that one of these editions has."""
        entries = (self.load(entry_name(edition, about), kind) for edition in editions)
        return next(filter(None, entries), None)

    def save(self, name: str, kind: Kind, description: bytes, pages: Iterable[bytes] = ()) -> None:
        """A state is replaced. Of a split the first stays: another job may be reading it."""
        path = os.path.join(self.folder, f"{name}.{kind}")
        draft = f"{path}.{os.urandom(8).hex()}.tmp"
        head = _HEAD.pack(_MAGIC, _VERSIONS[kind], len(description))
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
            if kind == "state" or self.load(name, kind) is None:
                os.replace(draft, path)
            self._used.add(f"{name}.{kind}")
        except OSError as error:
            raise self._failure(error) from error
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def adopted(self, name: str) -> None:
        """This entry of format 1 has been saved again in format 2."""
        self._adopted.add(f"{name}.amr")

    def take_over(self) -> bool:
        """Whether no other job has the folder open. If so, none can open it until `close`."""
        assert self._lock is not None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    def tidy(self, prune: bool) -> None:
        """Remove the splits that this run had no use for; with `prune`, all such files."""
        with suppress(OSError):
            for file in filter(_OURS.fullmatch, os.listdir(self.folder)):
                wanted = file in self._used or (_ANSWER.fullmatch(file) and not prune)
                if file in self._adopted or not wanted:
                    os.unlink(os.path.join(self.folder, file))

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def _failure(self, error: OSError) -> Error:
        return Error(f"the checkpoint cannot be written: {reason(error)}", self.folder)
