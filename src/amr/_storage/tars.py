"""The files in a tar archive, as an fsspec file system.

A tar has no index, and fsspec's own scans the whole archive each time that a member is opened.
This one is scanned once, and its members share one stream. A compressed stream can only go back
by starting again, so once it has had to a few times, it is unpacked to a temporary file.
"""

import io
import posixpath
import shutil
import tarfile
import threading
import weakref
from contextlib import ExitStack, suppress
from typing import IO, Any

from fsspec.archive import AbstractArchiveFileSystem
from fsspec.spec import AbstractBufferedFile

from amr._storage.temporary import temporary_file

_MOST_REWINDS = 3


class Tar(AbstractArchiveFileSystem):  # type: ignore[misc]
    protocol, root_marker, cachable = "tar", "", False

    def __init__(self, stored: IO[bytes], stream: IO[bytes]) -> None:
        """`stream` is `stored`, perhaps decompressed. Both are closed when this is dropped."""
        super().__init__()
        self._held, self._lock, self._rewinds = ExitStack(), threading.Lock(), 0
        weakref.finalize(self, self._held.close)
        hold = self._held.enter_context
        hold(stored)
        self._tar: Any = hold(tarfile.open(fileobj=hold(stream)))  # noqa: SIM115
        self._is_compressed = self._tar.fileobj is not stored
        self.dir_cache: dict[str, dict[str, Any]] = {}
        for member in self._tar.getmembers():
            with suppress(KeyError, RecursionError):  # a link that leads to nothing
                if file := self._tar.extractfile(member):
                    name, size = self._strip_protocol(member.name), file.raw.size  # type: ignore[attr-defined]
                    details = {"size": size, "mtime": member.mtime, "member": member}
                    self.dir_cache[name] = {"name": name, "type": "file", **details}
        for name in self._all_dirnames(self.dir_cache):
            self.dir_cache[name] = {"name": name, "type": "directory", "size": 0}

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return posixpath.normpath("/" + path.removeprefix("tar://")).lstrip("/")

    def _get_dirs(self) -> None:
        pass

    def find(self, path: str, **options: Any) -> dict[str, dict[str, Any]]:
        """In one pass, always in detail. The inherited one makes a pass for each folder."""
        folder = posixpath.join(self._strip_protocol(path), "")
        return {
            name: details
            for name, details in self.dir_cache.items()
            if name.startswith(folder) and (options.get("withdirs") or details["type"] == "file")
        }

    def _open(self, path: str, mode: str = "rb", **options: Any) -> IO[bytes]:
        if mode != "rb" or not self.isfile(path):
            raise FileNotFoundError("the archive has no such file, and cannot be given one")
        return io.BufferedReader(_Member(self, path, cache_type="none"))

    def read_at(self, member: tarfile.TarInfo, offset: int, size: int) -> bytes:
        with self._lock:
            file = self._tar.extractfile(member)
            if self._is_compressed and file.raw.offset + offset < self._tar.fileobj.tell():
                self._rewinds += 1
                if self._rewinds > _MOST_REWINDS:
                    self._unpack()
                    file = self._tar.extractfile(member)
            file.raw.seek(offset)
            return bytes(file.raw.read(size))

    def _unpack(self) -> None:
        copy = self._held.enter_context(temporary_file())
        self._tar.fileobj.seek(0)
        shutil.copyfileobj(self._tar.fileobj, copy)
        self._tar.fileobj, self._is_compressed = copy, False


class _Member(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        return bytes(self.fs.read_at(self.details["member"], start, end - start))
