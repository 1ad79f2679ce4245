"""What a piece of saved work read, and whether that is still as it was. All of it blocks."""

import hashlib
import json
import logging
import os
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from amr._base.identity import namespace_of, package_of
from amr._checkpoint.archive import short_digest
from amr._checkpoint.editions import Edition
from amr._checkpoint.fingerprint.origins import is_installed, version_of
from amr._checkpoint.index import Database, Index, marks
from amr._checkpoint.secrets import is_incidental, without_credentials
from amr._model.checkpoint import Checkpoint
from amr._operators.reads import Kind, Read, Reads, look_at, stamp_of

Found = tuple[Kind, str, str]  # a read, with the digest of what it gave

NOTHING = ""  # the name of the list of reads of work that read nothing

MOST_HASHED = 64_000_000  # bytes of a file. A larger one counts by its size and time.
_UNKNOWN = "?"  # for the digest of a file that changed while it was in use
_SYSTEM = (
    *("/proc/", "/sys/", "/dev/", "/etc/ssl/", "/etc/pki/", "/usr/share/ca-certificates/"),
    *("/etc/os-release", "/usr/lib/os-release", "/etc/mime.types"),  # which clients look at
)
_OF_A_SESSION = re.compile(
    r"(?i)_|SHLVL|(OLD)?PWD|HOSTNAME|DISPLAY|COLUMNS|LINES|WINDOWID|INVOCATION_ID|JOURNAL_STREAM"
    r"|PYTHONHASHSEED|(TERM|TMUX|SSH_|SSL_|XDG_SESSION|PYTEST_|OTEL_|LANGSMITH_).*"
    r"|.*_(PROXY|LOG|LOG_LEVEL|TRACING|TRACING_V2)"
)
_OF_A_FILE, _OF_A_FOLDER = ("file", "presence", "size"), ("folder", "sizes")
_IN_WORDS = {
    **dict.fromkeys(_OF_A_FILE, "the file {}"),
    **dict.fromkeys(_OF_A_FOLDER, "the folder {}"),
    "variable": "the environment variable {}",
    "variables": "the list of environment variables",
    "package": "the version of {}",
}


class SavedReads:
    """Those of one function. Many calls read the same, so each list of reads is kept once."""

    def __init__(
        self, index: Index, checkpoint: Checkpoint, edition: Edition, packages: Iterable[str] = ()
    ) -> None:
        self._index, self._checkpoint, self._edition = index, checkpoint, edition
        self._versions = {package: version_of(package) for package in packages}
        query = f"SELECT path FROM written WHERE edition IN ({marks(edition.names)})"
        self._written = {_absolute(os.fsdecode(it)) for (it,) in index.read(query, *edition.names)}
        self._content, self._warned = lru_cache(4096)(_content_of), False
        self._latest: tuple[dict[Read, Any] | None, str] = None, NOTHING
        self.history: dict[Read, str] | None = None  # all that a live state rests on, if one does
        home = namespace_of(sys.modules.get(package_of(edition.subject.home)))
        self._home = tuple(os.path.join(folder, "") for folder in home.get("__path__") or ())

    def save(self, reads: Reads | None) -> str:
        """The name of the list of what counts among these."""
        if not self._versions and (reads is None or not (reads.found or reads.written)):
            return NOTHING
        reads = reads or Reads()
        found, name = self._latest  # most calls read what the last one did
        if reads.written or reads.found != found:
            packages: list[Found] = [("package", *item) for item in self._versions.items()]
            name = self._save([*packages, *self.note(reads)])
            self._latest = None if reads.written else dict(reads.found), name
        return name

    def _save(self, found: list[Found]) -> str:
        if not found:
            return NOTHING
        text = json.dumps(sorted(found))
        self._index.put("reads", name := short_digest(text), text, on_conflict="IGNORE")
        return name

    def note(self, reads: Reads) -> list[Found]:
        """What counts among these, which is added to the history."""
        written = set(map(_absolute, list(reads.written)))
        for path in list(reads.written):
            if _absolute(path) not in self._written and os.path.exists(path):
                self._written.add(_absolute(path))
                self._index.put("written", self._edition.name, os.fsencode(path))
        seen = dict(reads.found)
        for kind, name in list(seen):
            # A file that was only named, and has changed since, is where the output went.
            if kind == "name" and (stamp := seen.pop((kind, name))) == stamp_of(name):
                seen.setdefault(("file", name), stamp)
        found = [
            (kind, name, self._digest(kind, name, value))
            for (kind, name), value in seen.items()
            if self._counts(kind, name) and not _is_written(kind, name, written)
        ]
        self.remember(found)
        return found

    def remember(self, found: Iterable[Found]) -> None:
        """A state that comes from two contents of a file is that of neither."""
        if (history := self.history) is not None:
            for kind, name, digest in found:
                if history.setdefault((kind, name), digest) != digest:
                    history[kind, name] = _UNKNOWN

    def changes(self, name: str) -> list[str]:
        """What is no longer as this list has it, in words. If nothing, its work is reused."""
        if name == NOTHING:
            return []
        with suppress(ValueError, TypeError, KeyError):
            ((text,),) = self._index.read("SELECT list FROM reads WHERE name = ?", name)
            if not (changes := self.changes_among(found := json.loads(text))):
                self.remember(found)
            return changes
        return ["the record of what it read"]  # which is damaged

    def changes_among(self, found: Iterable[Found]) -> list[str]:
        return [
            _IN_WORDS[kind].format(name)
            for kind, name, digest in found
            if self._has_changed(kind, name, digest)
        ]

    def report(self, changes: list[str]) -> None:
        if changes and not self._warned:
            self._warned = True
            logging.getLogger("amr").warning(
                "checkpoint %s: %s runs again where it read %s, which changed",
                *(os.fspath(self._checkpoint.folder), self._edition.subject.title, changes[0]),
            )

    def _has_changed(self, kind: Kind, name: str, digest: str) -> bool:
        now = self._look(kind, name)
        if not {name, os.path.basename(name)}.isdisjoint(self._checkpoint.ignore):
            return False
        return self._counts(kind, name) and self._digest(kind, name, now) != digest

    def _look(self, kind: Kind, name: str) -> Any:
        if kind == "package":
            return self._versions[name] if name in self._versions else version_of(name)
        if kind == "variable":
            return os.environ.get(name)
        return list(os.environ) if kind == "variables" else look_at(kind, name)

    def _counts(self, kind: Kind, name: str) -> bool:
        if kind == "variable":
            return not (_OF_A_SESSION.fullmatch(name) or is_incidental(name))
        if kind not in _OF_A_FILE + _OF_A_FOLDER:
            return True
        path = os.path.abspath(name)
        return not (
            path.startswith(_SYSTEM)
            or _is_written(kind, path, self._written)
            or (is_installed(os.path.dirname(path)) and not path.startswith(self._home))
            or os.path.basename(path) in ("credentials", "token")
        )

    def _digest(self, kind: Kind, name: str, seen: Any) -> str:
        if kind == "package":
            return str(seen)
        if kind == "variable":
            return short_digest(seen and without_credentials(seen))
        if kind == "variables":
            return short_digest(sorted(it for it in seen if self._counts("variable", it)))
        if kind not in ("file", "folder"):
            return short_digest(seen)
        if seen is None:
            return ""
        return self._content(name, seen, kind == "folder")


def forget_unused(database: Database) -> None:
    used = "SELECT reads FROM calls UNION SELECT reads FROM outputs"
    database.execute(f"DELETE FROM reads WHERE name NOT IN ({used})")


def _content_of(path: str, stamp: tuple[int, ...], listed: bool) -> str:
    """A copy or a checkout gives a file a new time, which is no reason to pay for it again."""
    mode, size, time, *_ = stamp
    try:
        if stat.S_ISDIR(mode):
            digest = short_digest(listed and sorted(os.listdir(path)))
        elif not stat.S_ISREG(mode):  # a pipe, which has something else each time
            return _UNKNOWN + os.urandom(8).hex()
        elif size > MOST_HASHED:
            return short_digest((size, time))
        else:
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        digest = short_digest(error.errno)
    return digest if stamp_of(path) == stamp else _UNKNOWN + os.urandom(8).hex()


def _is_written(kind: Kind, name: str, written: set[str]) -> bool:
    """So is all in a folder that the function made, and the list of a folder that it wrote to."""
    if not written or kind not in _OF_A_FILE + _OF_A_FOLDER:
        return False
    path = os.path.abspath(name)
    if kind in _OF_A_FOLDER and any(os.path.dirname(other) == path for other in list(written)):
        return True
    folders = (f"{folder}/" for folder in (path, *PurePath(path).parents))
    return path in written or not written.isdisjoint(folders)


def _absolute(path: str) -> str:
    return os.path.abspath(path) + "/" * path.endswith("/")
