"""Opening a path or a URL, and the compression that its suffix names."""

import os
import sys
import threading
from collections.abc import Mapping
from importlib import import_module
from typing import IO, Any, NamedTuple

from amr._base.errors import InputError
from amr._base.urls import is_url, is_web, shown

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD, ".zstd": _ZSTD}
_COMPRESSION |= {".tgz": "gzip", ".tbz2": "bz2", ".txz": "lzma", ".tzst": _ZSTD}
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
# These wrap no other file system, so `::` in their URLs is part of a name, not fsspec's chain.
_UNCHAINED = {*_EXTRAS, "file", "ftp", "sftp", "gs", "gcs", "abfs", "az", "memory"}
REMOTE_BLOCK = 4 * 2**20
VERSION_FIELDS = "ETag", "etag", "generation", "mtime", "LastModified", "updated", "created"

open_tars: dict[object, Any] = {}  # the latest last; the end of a job clears it
_MOST_TARS = 8
_scanning = threading.Lock()

StorageOptions = Mapping[str, Any] | None


class InputFile(NamedTuple):
    name: str  # as the user gave it, less any password or signature
    location: str  # an absolute path or a URL
    size: int | None  # None for what can only be read once, from the start
    version: str = ""  # modification time or ETag
    stream: IO[bytes] | None = None  # if the user opened it


def can_seek(file: InputFile) -> bool:
    """A web server may know a file's size, yet send only the whole of it."""
    return file.size is not None and not is_web(file.location)


def is_remote(location: str) -> bool:
    """Whether its bytes come over a network, for all that amr can tell."""
    last = links_of(location)[-1]
    return is_url(last) and not last.startswith(("file://", "local://", "memory://"))


def links_of(url: str) -> list[str]:
    """The parts of a chain such as `zip://a.csv::s3://bucket/all.zip`."""
    if not is_url(url) or url.partition("://")[0].lower() in _UNCHAINED:
        return [url]
    return url.split("::")


def filesystem(url: str, options: StorageOptions) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it."""
    import fsspec  # on demand: local jobs and their workers start sooner without it

    scheme = url.partition("://")[0].lower()
    try:
        if not is_url(url):  # fsspec would take `::` in a name for a chain of file systems
            system, path = fsspec.filesystem("file"), url
        elif scheme == "tar" and "::" in url:
            inner, _, archive = url.partition("::")
            system = _tar(archive, options)
            path = system._strip_protocol(inner)
        elif "::" in url and scheme in _UNCHAINED:
            system = fsspec.url_to_fs(url.replace("::", ":0:"), **(options or {}))[0]
            path = system._strip_protocol(url)
        else:
            system, path = fsspec.url_to_fs(url, **(options or {}))
    except ImportError as error:
        extra = _EXTRAS.get(links_of(url)[-1].partition("://")[0].lower())
        fix = f"; install amr with its [{extra}] extra" if extra else ""
        raise InputError(f"{error}{fix}", shown(url)) from error
    system.invalidate_cache()  # instances are shared, and remember old listings
    return system, path


def _tar(archive: str, options: StorageOptions) -> Any:
    from amr._storage.tars import Tar

    outer, path = filesystem(os.path.expanduser(archive), options)
    stamps = outer.info(path)
    key = archive, repr([options, *map(stamps.get, ("size", *VERSION_FIELDS))])
    with _scanning:
        if (tar := open_tars.pop(key, None)) is None:
            stored = outer.open(path, "rb")
            tar = Tar(stored, through_compression(stored, archive, "rb"))
        open_tars[key] = tar
        for stale in list(open_tars)[:-_MOST_TARS]:
            open_tars.pop(stale, None)
        return tar


def open_bytes(location: str, options: StorageOptions, mode: str = "rb") -> IO[bytes]:
    if not is_url(location):
        return open(location, mode)
    system, path = filesystem(location, options)
    sizing = {"block_size": REMOTE_BLOCK} if mode == "rb" else {}
    file: IO[bytes] = system.open(path, mode, **sizing)
    return file


def _own_name(name: str) -> str:
    """Without a URL's query, or the archive that it lies in."""
    name = next((link for link in links_of(name) if "://" in link), name)
    return name.partition("?")[0].partition("#")[0] if is_web(name) else name


def compression_of(name: str) -> str | None:
    """The module that handles a file of this name."""
    return _COMPRESSION.get(os.path.splitext(_own_name(name))[1].lower())


def suffix_of(name: str) -> str:
    """In lower case, and under any compression: ".csv" for `A.CSV.gz`."""
    stem, suffix = os.path.splitext(_own_name(name).lower())
    return os.path.splitext(stem)[1] if suffix in _COMPRESSION else suffix


def through_compression(file: Any, name: str, mode: str) -> Any:
    module = compression_of(name)
    if module == "gzip":  # with no name or time in the header, equal results are equal files
        return import_module(module).GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)
    return file if module is None else import_module(module).open(file, mode)


def is_decompressing(stream: IO[bytes]) -> bool:
    """Whether the user has already unwrapped this file, as `gzip.open` does."""
    return type(stream).__module__.startswith((*_COMPRESSION.values(), "isal"))


def reason(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
