"""A checkpoint's folder: named entries that are whole or absent. See docs/checkpoints.md."""

import fcntl
import os
import re
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from amr._model.checks import StrPath
from amr._model.errors import Error
from amr._runs.runs import OnDisk
from amr._storage import reason

FORMAT_VERSION = 1
_MAGIC = b"amr-ckpt"
_HEAD = struct.Struct("<8sIQ")  # magic, format version, length of the description
_CHECKSUM = struct.Struct("<I")
_OURS = re.compile(r"[0-9a-f]{32}(-\d+)*\.amr(\.[0-9a-f]{16}\.tmp)?")


class Archive:
    def __init__(self, folder: StrPath) -> None:
        self._folder = os.path.abspath(folder)
        self._lock: int | None = None
        self.names: set[str] = set()  # of the entries that were there at the start
        self._used: set[str] = set()

    def open(self) -> None:
        """Every running job shares a lock, so nothing is removed under one that may read it."""
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            self._lock = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            files = os.listdir(self._folder)
        except OSError as error:
            raise self._failure(error) from error
        self.names = {file[:-4] for file in files if _OURS.fullmatch(file) and file[-4:] == ".amr"}

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, f"{name}.amr")

    def load(self, name: str) -> tuple[bytes, OnDisk] | None:
        """An entry's description and where its pages start, unless it is missing or damaged."""
        path = self._path(name)
        with suppress(OSError, struct.error), open(path, "rb") as file:
            head = file.read(_HEAD.size)
            magic, version, length = _HEAD.unpack(head)
            left = os.fstat(file.fileno()).st_size - _HEAD.size - length - _CHECKSUM.size
            if (magic, version) != (_MAGIC, FORMAT_VERSION) or left < 0:
                return None
            description = file.read(length)
            checksum = zlib.crc32(head + description)
            while block := file.read(min(left, 2**20)):
                checksum, left = zlib.crc32(block, checksum), left - len(block)
            if file.read() == _CHECKSUM.pack(checksum):
                self._used.add(name)
                return description, OnDisk(path, _HEAD.size + length)
        return None

    def save(self, name: str, description: bytes, pages: Iterable[bytes] = ()) -> None:
        """The first to finish stays: another job may already be reading it."""
        path = self._path(name)
        draft = f"{path}.{os.urandom(8).hex()}.tmp"
        head = _HEAD.pack(_MAGIC, FORMAT_VERSION, len(description))
        try:
            with open(draft, "xb") as file:
                checksum = 0
                for block in chain([head, description], pages):
                    file.write(block)
                    checksum = zlib.crc32(block, checksum)
                file.write(_CHECKSUM.pack(checksum))
            if self.load(name) is None:
                os.replace(draft, path)
            self._used.add(name)
        except OSError as error:
            raise self._failure(error) from error
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def prune(self) -> None:
        """Remove the entries that this run had no use for, unless another job is running."""
        assert self._lock is not None
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for file in filter(_OURS.fullmatch, os.listdir(self._folder)):
                if file[:-4] not in self._used:
                    os.unlink(os.path.join(self._folder, file))

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def _failure(self, error: OSError) -> Error:
        return Error(f"the checkpoint cannot be written: {reason(error)}", self._folder)
