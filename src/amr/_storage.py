"""Opening a path or a URL, and the compression that its suffix names."""

import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import IO, Any, NamedTuple

from amr._model.errors import InputError

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD, ".zstd": _ZSTD}
_REMOTE_BLOCK = 4 * 2**20

StorageOptions = Mapping[str, Any] | None


class InputFile(NamedTuple):
    name: str  # as the user gave it
    location: str  # an absolute path or a URL
    size: int | None  # None for what can only be read once, from the start
    version: str = ""  # modification time or ETag
    stream: IO[bytes] | None = None  # if the user opened it


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+(://|::)", path) is not None and "://" in path


def filesystem(url: str, options: StorageOptions) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it."""
    import fsspec  # on demand: local jobs and their workers start sooner without it

    try:
        system, path = fsspec.url_to_fs(url, **(options or {}))
    except ImportError as error:
        extra = "; install amr with its [s3] extra" if url.startswith("s3") else ""
        raise InputError(f"{error}{extra}", url) from error
    system.invalidate_cache()  # instances are shared, and remember old listings
    return system, path


def open_bytes(location: str, options: StorageOptions, mode: str = "rb") -> IO[bytes]:
    if not is_url(location):
        return open(location, mode)
    system, path = filesystem(location, options)
    sizing = {"block_size": _REMOTE_BLOCK} if mode == "rb" else {}
    file: IO[bytes] = system.open(path, mode, **sizing)
    return file


def compression_of(name: str) -> str | None:
    """The module that handles a file of this name."""
    return _COMPRESSION.get(os.path.splitext(name)[1].lower())


def through_compression(file: Any, name: str, mode: str) -> Any:
    module = compression_of(name)
    if module == "gzip":  # with no name or time in the header, equal results are equal files
        return import_module(module).GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)
    return file if module is None else import_module(module).open(file, mode)


def is_decompressing(stream: IO[bytes]) -> bool:
    """Whether the user has already unwrapped this file, as `gzip.open` does."""
    return type(stream).__module__.startswith(tuple(_COMPRESSION.values()))


def reason(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
