"""Output files. They are written in a hidden folder beside their place, then moved there.

The folder is locked while its job lives, so the next write can clear what a killed one left. A
store has no locks, so there the lock is on an empty local folder of the same name. Locks may not
reach other machines, so the name also says which machine's the folder is.
"""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import count, takewhile
from typing import Any

from amr._base.errors import Error
from amr._base.urls import decoded, is_url
from amr._storage.locks import locked_folder, sweep
from amr._storage.opening import StorageOptions, filesystem, reason

_PLACEHOLDER = re.compile(r"\{partition(?::([^{}]*))?\}")


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # each file system has its own
        raise Error(f"cannot be written: {reason(error)}", path) from error


class Destination:
    def __init__(self, to: str, partitions: int, overwrite: bool, options: StorageOptions) -> None:
        to = decoded(to)
        self.names = [numbered(to, n) for n in range(partitions if is_pattern(to) else 1)]
        self._to, self._overwrite, self._options = to, overwrite, options
        self._is_local = not is_url(to) or to.startswith(("file://", "local://"))
        self._system: Any = None
        self._made: list[str] = []  # folders that were not there, innermost first
        self._lock: tuple[str, int] | None = None
        self.staging = ""

    def prepare(self) -> None:
        """Fail now, rather than after the work, if the files cannot be put there."""
        with writing(self._to):
            to = self._to
            if self._is_local:
                to = to.split("://", 1)[1] if is_url(to) else to
                to = os.path.abspath(os.path.expanduser(to))
            self._system, self._pattern = filesystem(to, self._options)
            self._paths = [numbered(self._pattern, n) for n in range(len(self.names))]
            self._existing()
            self._folder = posixpath.dirname(fixed_part(self._pattern))
            hidden = self._claim_name()
            self._staging = posixpath.join(self._folder, hidden)
            self.staging = posixpath.join(posixpath.dirname(fixed_part(to)), hidden)
            self._make_folder(self._staging)
            self._try_writing()

    def _claim_name(self) -> str:
        """For the hidden folder."""
        if self._is_local:
            self._make_folder(self._folder)
        locks = self._folder if self._is_local else tempfile.gettempdir()
        owner = os.uname().nodename, "" if self._is_local else self._folder
        prefix = f".amr-{sha256(ascii(owner).encode()).hexdigest()[:12]}-"
        with suppress(OSError):  # a folder may be written without leave to list it
            sweep(locks, prefix, lambda name: self._remove(posixpath.join(self._folder, name)))
        self._lock = locked_folder(locks, prefix)
        return os.path.basename(self._lock[0])

    def _try_writing(self) -> None:
        try:
            if "s3" in self._system.protocol:  # a write alone would make the bucket, on SeaweedFS
                bucket, prefix, _ = self._system.split_path(self._staging)
                self._system.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix)
            self._system.pipe_file(f"{self._staging}/trial", b"")
        except FileNotFoundError as error:
            raise FileNotFoundError("there is no such bucket, or no access to it") from error

    def _make_folder(self, folder: str) -> None:
        if not self._is_local:
            # Other paths start with a bucket, which has no folders, and is not ours to make.
            if folder.startswith("/"):
                self._system.makedirs(folder, exist_ok=True)
            return
        missing = []
        while not os.path.lexists(folder):
            missing.append(folder)
            folder = os.path.dirname(folder)
        self._made = missing + self._made
        if missing:
            os.makedirs(missing[0], exist_ok=True)

    def _existing(self) -> list[str]:
        self._system.invalidate_cache()
        existing = [path for path in self._paths if self._system.exists(path)]
        for path in existing:
            name = self.names[self._paths.index(path)]
            if self._system.isdir(path):
                raise Error("is a folder; name a file in it, such as part-{partition}.jsonl", name)
            if self._is_local and not os.path.isfile(path):
                raise Error("is not a regular file, so it cannot be replaced", name)
            if not self._overwrite:
                raise Error("exists already; pass overwrite=True to replace it", name)
        return existing

    def _stale(self) -> list[str]:
        """The shards that continue the run of numbers. Last first, so that a kill leaves no gap."""
        beyond = (numbered(self._pattern, n) for n in count(len(self.names)))
        return [*takewhile(self._system.isfile, beyond)][::-1] if is_pattern(self._to) else []

    def commit(self, written: list[str]) -> None:
        """Move the finished files into place. If one cannot be, put back what was there."""
        with writing(self._to):
            existing = self._existing()
            stale = self._stale() if self._paths[0] in existing else []
            # A lone file takes the old one's place in one step, so that needs no backup.
            old = existing + stale if len(written) > 1 or stale else []
            backups = {path: f"{self._staging}/old-{i}" for i, path in enumerate(old)}
            changed = set()
            try:
                for name, path in zip(written, self._paths, strict=True):
                    self._make_folder(posixpath.dirname(path))
                    if path in backups:
                        self._move(path, backups[path])
                        changed.add(path)
                    self._move(f"{self._staging}/{name}", path)
                    changed.add(path)
                for path in stale:
                    self._move(path, backups[path])
                    changed.add(path)
                    if not self._is_local:
                        self._system.rm_file(path)
            except Exception:
                for path in changed:
                    if path in backups:
                        self._move(backups[path], path)
                    else:
                        self._system.rm_file(path)
                raise
            self._made = [folder for path in stale for folder in self._own_folders(path)]

    def _own_folders(self, path: str) -> Iterator[str]:
        """Those that the pattern names for this file, innermost first."""
        while self._is_local and (path := os.path.dirname(path)) != self._folder:
            yield path

    def _move(self, source: str, target: str) -> None:
        if self._is_local:
            os.replace(source, target)
        else:
            self._system.cp_file(source, target)  # a store replaces an object in one step

    def _remove(self, folder: str) -> None:
        with suppress(Exception):
            self._system.invalidate_cache()
            for path in self._system.find(folder):
                self._system.rm_file(path)
            self._system.rmdir(folder)

    def clean(self) -> None:
        if self._lock is not None:
            self._remove(self._staging)
            with suppress(OSError):
                os.rmdir(self._lock[0])
            os.close(self._lock[1])
        for folder in self._made:
            with suppress(OSError):
                os.rmdir(folder)


def is_pattern(to: str) -> bool:
    """Whether the name has `{partition}` in it."""
    specs = _PLACEHOLDER.findall(to)
    for spec in specs:
        if not re.fullmatch(r"(0>?[1-9]\d?)?d?", spec):
            raise ValueError(
                f"{{partition:{spec}}} cannot number files; write {{partition}}, "
                "or {partition:05d} for leading zeros"
            )
    return bool(specs)


def numbered(pattern: str, number: int) -> str:
    return _PLACEHOLDER.sub(lambda found: format(number, found[1] or ""), pattern)


def fixed_part(pattern: str) -> str:
    """What comes before the first number."""
    return _PLACEHOLDER.split(pattern)[0]
