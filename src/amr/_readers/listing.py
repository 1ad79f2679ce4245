"""From paths, folders, globs and URLs to files, in input order."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import IO, Any

from amr._model.errors import InputError
from amr._storage import InputFile, StorageOptions, filesystem, is_url, reason

# Hidden files, and what Hadoop, Spark and S3 consoles leave beside data.
_LEFT_OUT = re.compile(
    r"\..*|_[A-Z]+|_temporary|_(common_|spark_)?metadata|_(started|committed)_.*|.*_\$folder\$"
)
_VERSION_FIELDS = "ETag", "etag", "generation", "mtime", "LastModified", "updated", "created"


def list_files(inputs: Iterable[str | IO[bytes]], options: StorageOptions) -> list[InputFile]:
    files = []
    for given in inputs:
        if not isinstance(given, str):
            name = getattr(given, "name", None)
            files.append(
                InputFile(name if isinstance(name, str) else "<file>", "", None, "", given)
            )
            continue
        try:
            found = list(_remote(given, options) if is_url(given) else _local(given))
        except InputError:
            raise
        except Exception as error:  # each file system has its own
            fix = "check the URL and storage_options" if is_url(given) else "check the path"
            where = getattr(error, "filename", None) or given
            raise InputError(f"cannot be listed: {reason(error)}; {fix}", where) from error
        if not found:
            raise InputError(_why_nothing(given), given)
        files += sorted({file.name: file for file in found}.values())
    return files


def _why_nothing(given: str) -> str:
    if is_url(given):
        return "no file is there; check the URL and storage_options"
    if os.path.isdir(given):
        return "the folder has no files; hidden files and markers are read only if named"
    problem = "the pattern matches no file" if glob.has_magic(given) else "no such file or folder"
    here = "" if os.path.isabs(given) else f", which starts from {os.getcwd()}"
    return f"{problem}; check the path{here}"


def _local(given: str) -> Iterator[InputFile]:
    if os.path.lexists(given):
        yield from _walk(given, ())
        return
    # A folder that exists is meant literally, even with brackets in its name.
    pattern = os.path.expanduser(given)
    root = os.path.dirname(pattern)
    while root and not os.path.isdir(root):
        root = os.path.dirname(root)
    pattern = glob.escape(root) + pattern[len(root) :]
    for path in glob.glob(pattern, recursive=True):
        if not any(map(_LEFT_OUT.fullmatch, _unnamed(path, given))):
            yield from _walk(path, ())


def _unnamed(path: str, pattern: str) -> list[str]:
    """The parts of a match that its pattern did not ask for by their leading `.` or `_`."""
    named = pattern.split("/")
    asked = {part[:1] for part in named if glob.has_magic(part)} & {".", "_"}
    return [part for part in path.split("/") if part not in named and part[:1] not in asked]


def _walk(path: str, above: tuple[tuple[int, int], ...]) -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        yield InputFile(path, os.path.abspath(path), status.st_size, str(status.st_mtime_ns))
    elif not stat.S_ISDIR(status.st_mode):
        if not above:  # a pipe or a device is read only when it is named
            yield InputFile(path, os.path.abspath(path), None)
    elif (identity := (status.st_dev, status.st_ino)) not in above:  # links can form a cycle
        for name in os.listdir(path):
            if not _LEFT_OUT.fullmatch(name):
                yield from _walk(os.path.join(path, name), (*above, identity))


def _remote(url: str, options: StorageOptions) -> Iterator[InputFile]:
    system, path = filesystem(url, options)
    if system.isfile(path):
        yield _remote_file(url, system.info(path))
        return
    if glob.has_magic(path) and not system.isdir(path):
        matches = system.glob(path, detail=True)
    else:
        matches = {path: {"type": "directory"}}
    for match, details in matches.items():
        inside = (
            system.find(match, detail=True) if details["type"] == "directory" else {match: details}
        )
        for name, info in inside.items():
            if not name.endswith("/") and not any(map(_LEFT_OUT.fullmatch, _unnamed(name, path))):
                yield _remote_file(system.unstrip_protocol(name), info)


def _remote_file(url: str, info: dict[str, Any]) -> InputFile:
    version = next((str(info[field]) for field in _VERSION_FIELDS if info.get(field)), "")
    # A web server need not honour ranges, so its files are read from the start.
    size = None if url.startswith(("http://", "https://")) else info.get("size")
    return InputFile(url, url, size, version)
