"""Whether a file is still the one that was listed, so that no job mixes two versions of it."""

import os
import stat
import zlib
from contextlib import suppress
from typing import IO, Any

from amr._storage.opening import InputFile
from amr._storage.unreadable import Unreadable

_SAMPLE = 512


class LocalFile(InputFile):
    """These are not fields, because checkpoints know a file by those."""

    host: str
    inode: int
    sample: int | None = None


def local_file(path: str, status: os.stat_result, number: int) -> InputFile:
    """`number` is how many were listed before it."""
    if not stat.S_ISREG(status.st_mode):
        return InputFile(path, os.path.abspath(path), None)
    file = LocalFile(path, os.path.abspath(path), status.st_size, str(status.st_mtime_ns))
    file.host, file.inode = os.uname().nodename, status.st_ino
    # To open each of very many small files would double the time that they take to list.
    if number < 1000 or status.st_size > 2**20:
        with suppress(OSError), open(path, "rb", buffering=0) as raw:  # its task will say why not
            file.sample = _sample(raw, status.st_size)
    return file


def _sample(raw: IO[bytes], size: int) -> int:
    length = min(size, _SAMPLE)
    return zlib.crc32(b"".join(os.pread(raw.fileno(), length, at) for at in (0, size - length)))


def check_unchanged(file: InputFile, raw: Any) -> None:
    """A file may grow, as a log does. It is then read up to the size that it had."""
    if isinstance(file, LocalFile):
        same = _is_same(file, raw)
    else:
        tag = (getattr(raw, "details", None) or {}).get("ETag")
        same = not tag or not file.version or str(tag) == file.version
    if not same:
        raise Unreadable("the file was changed or replaced while the job ran; run it again")


def _is_same(file: LocalFile, raw: IO[bytes]) -> bool:
    status = os.fstat(raw.fileno())
    assert file.size is not None
    if status.st_size < file.size:
        raise shrank()
    if file.sample is not None and file.sample != _sample(raw, file.size):
        return False
    if file.host != os.uname().nodename:  # a cluster's machines may each have their own copy
        return True
    if status.st_size == file.size:
        return str(status.st_mtime_ns) == file.version
    return status.st_ino == file.inode


def shrank() -> Unreadable:
    return Unreadable("the file shrank while the job ran; run it again")
