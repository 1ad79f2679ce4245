"""From paths, folders, globs and URLs to files, in input order."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import IO, Any

from amr._base.errors import InputError
from amr._base.gauge import Gauge, new_gauge
from amr._base.urls import decoded, is_url, is_web, shown
from amr._storage.http import web_details, web_matches
from amr._storage.opening import VERSION_FIELDS, InputFile, StorageOptions, filesystem, links_of
from amr._storage.unreadable import because
from amr._storage.versions import local_file

# Hidden files, and the markers and uncommitted files of Hadoop, Spark, Hive, Impala and S3.
_LEFT_OUT = re.compile(
    r"\..*|_[A-Z]+|_temporary|_(common_|spark_)?metadata|_(started|committed)_.*|.*_\$folder\$"
    r"|_(task_)?tmp\.(-ext-)?\d.*|_(SCRATCH|DYN)\d.*|_impala_insert_staging|.*\._COPYING_"
)


def list_files(
    inputs: Iterable[str | IO[bytes]], options: StorageOptions, gauge: Gauge | None = None
) -> list[InputFile]:
    files, met = [], count()
    for given in inputs:
        if not isinstance(given, str):
            name = getattr(given, "name", None)
            files.append(
                InputFile(name if isinstance(name, str) else "<file>", "", None, "", given)
            )
            continue
        try:
            if is_web(given):
                found = list(_web(given, options, gauge or new_gauge()))
            elif is_url(given):
                found = list(_remote(given, options))
            else:
                found = [local_file(*match, next(met)) for match in local_matches(given)]
        except InputError:
            raise
        except Exception as error:  # each file system has its own
            fix = "check the URL and storage_options" if is_url(given) else "check the path"
            where = shown(given) if is_url(given) else getattr(error, "filename", None) or given
            problem = because("cannot be listed: {}; " + fix, error, given)
            raise InputError(str(problem), where) from problem.__cause__
        if not found:
            raise InputError(_why_nothing(given), shown(given))
        files += sorted(
            {(file.name, file.location): file for file in found}.values(), key=_as_people_count
        )
    return files


def _as_people_count(file: InputFile) -> tuple[str, str]:
    """Each number is led by its length, so that `part.2` comes before `part.10`."""
    return re.sub("0*([0-9]+)", lambda run: f"0{chr(len(run[1]))}{run[1]}", file.name), file.name


def _why_nothing(given: str) -> str:
    if is_url(given):
        return "no file is there; check the URL and storage_options"
    if os.path.isdir(given):
        return "the folder has no files; hidden files and markers are read only if named"
    problem = "the pattern matches no file" if glob.has_magic(given) else "no such file or folder"
    base = "" if os.path.isabs(given) else f", which starts from {os.getcwd()}"
    return f"{problem}; check the path{base}"


def local_matches(given: str, *passed_over: type[OSError]) -> Iterator[tuple[str, os.stat_result]]:
    """The files at a path, below a folder or matching a pattern, less those that raise these."""
    if os.path.lexists(given):
        yield from _walk(given, (), passed_over)
        return
    # A folder that exists is meant literally, even with brackets in its name.
    pattern = os.path.expanduser(given)
    root = os.path.dirname(pattern)
    while root and not os.path.isdir(root):
        root = os.path.dirname(root)
    pattern = glob.escape(root) + pattern[len(root) :]
    for path in glob.glob(pattern, recursive=True):
        if not any(map(_LEFT_OUT.fullmatch, _unnamed(path, given))):
            yield from _walk(path, (), passed_over)


def _unnamed(path: str, pattern: str) -> list[str]:
    """The parts of a match that its pattern did not ask for by their leading `.` or `_`."""
    named = pattern.split("/")
    asked = {part[:1] for part in named if glob.has_magic(part)} & {".", "_"}
    return [part for part in path.split("/") if part not in named and part[:1] not in asked]


def _walk(
    path: str, above: tuple[tuple[int, int], ...], passed_over: tuple[type[OSError], ...]
) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(*passed_over):
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            if stat.S_ISREG(status.st_mode) or not above:  # a pipe is read only when it is named
                yield path, status
        elif (identity := (status.st_dev, status.st_ino)) not in above:  # links can form a cycle
            for name in os.listdir(path):
                if not _LEFT_OUT.fullmatch(name):
                    yield from _walk(os.path.join(path, name), (*above, identity), passed_over)


def _web(given: str, options: StorageOptions, gauge: Gauge) -> Iterator[InputFile]:
    from urllib.parse import urlsplit

    is_pattern = "*" in urlsplit(given).path
    for url in web_matches(given, options, gauge) if is_pattern else [given]:
        yield InputFile(shown(url), url, *web_details(url, options, gauge))


def _remote(url: str, options: StorageOptions) -> Iterator[InputFile]:
    *inner, last = links_of(url)
    if not os.path.lexists(last.removeprefix("file://")):
        url = "::".join([*inner, decoded(last)])
    system, path = filesystem(url, options)
    details = system.info(path) if system.isfile(path) else None
    # An empty object may only mark the folder of the same name.
    inside = {} if details and details.get("size") != 0 else _find(system, path, bool(details))
    for name, info in inside.items():
        if not any(map(_LEFT_OUT.fullmatch, _unnamed(name, path))):
            yield _remote_file(_url_of(name, url, system), info)
    if details and not inside:
        yield _remote_file(url, details)


def _find(system: Any, path: str, is_literal: bool) -> dict[str, dict[str, Any]]:
    """The files below a folder, or at and below the matches of a pattern."""
    if not is_literal and glob.has_magic(path) and not system.isdir(path):
        matches = system.glob(path, detail=True)
    else:
        matches = {path: {"type": "directory"}}
    found: dict[str, dict[str, Any]] = {}
    for match, details in matches.items():
        if details["type"] == "directory":
            below = system.find(match, detail=True)
            found |= {name: info for name, info in below.items() if name != match}
        else:
            found[match] = details
    folders = {name.rpartition("/")[0] for name in found}
    return {
        name: info
        for name, info in found.items()
        if not name.endswith("/") and not (name in folders and info.get("size") == 0)
    }


def _url_of(name: str, given: str, system: Any) -> str:
    """A file system's names lack the host that it is on, and the archive that it is in."""
    from fsspec import get_filesystem_class

    links = links_of(given)
    at = next(at for at, link in enumerate(links) if "://" in link)
    scheme, _, rest = links[at].partition("://")
    if "host" in get_filesystem_class(scheme)._get_kwargs_from_urls(links[at]):
        links[at] = f"{scheme}://{rest.partition('/')[0]}/{name.lstrip('/')}"
    else:
        links[at] = f"{scheme}://{name}" if links[1:] else system.unstrip_protocol(name)
    return "::".join(links)


def _remote_file(url: str, info: dict[str, Any]) -> InputFile:
    version = next((str(info[field]) for field in VERSION_FIELDS if info.get(field)), "")
    return InputFile(shown(url), url, info.get("size"), version)
