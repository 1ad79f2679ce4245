"""Output files. They are written in a hidden folder beside their place, then moved there."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from amr._model.errors import Error
from amr._storage import StorageOptions, filesystem, is_url, reason

PLACEHOLDER = "{partition}"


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
        count = partitions if PLACEHOLDER in to else 1
        self.names = [to.replace(PLACEHOLDER, str(partition)) for partition in range(count)]
        self._to, self._overwrite, self._options = to, overwrite, options
        self._system: Any = None
        self._made: list[str] = []  # folders that were not there, innermost first
        self.staging = ""

    def prepare(self) -> None:
        """Fail now, rather than after the work, if the files cannot be put there."""
        with writing(self._to):
            to = self._to if is_url(self._to) else os.path.abspath(os.path.expanduser(self._to))
            self._system, pattern = filesystem(to, self._options)
            self._paths = [pattern.replace(PLACEHOLDER, str(i)) for i in range(len(self.names))]
            self._existing()
            hidden = f".amr-{os.urandom(8).hex()}"
            self.staging = posixpath.join(posixpath.dirname(to.split(PLACEHOLDER)[0]), hidden)
            self._staging = filesystem(self.staging, self._options)[1]
            self._make_folder(posixpath.dirname(self._staging))
            self._system.makedirs(self._staging, exist_ok=True)

    def _make_folder(self, folder: str) -> None:
        if is_url(self._to):
            if not self._system.exists(folder.split("/")[0] or "/"):
                raise FileNotFoundError("there is no such bucket, or no access to it")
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
            if not is_url(name) and not os.path.isfile(path):
                raise Error("is not a regular file, so it cannot be replaced", name)
            if not self._overwrite:
                raise Error("exists already; pass overwrite=True to replace it", name)
        return existing

    def commit(self, written: list[str]) -> None:
        """Move the finished files into place. If one cannot be, put back what was there."""
        with writing(self._to):
            existing = self._existing()
            backups = {path: f"{self._staging}/old-{i}" for i, path in enumerate(existing)}
            placed = []
            try:
                for name, path in zip(written, self._paths, strict=True):
                    self._make_folder(posixpath.dirname(path))
                    if path in backups and len(written) > 1:
                        self._move(path, backups[path])
                        placed.append(path)
                    self._move(f"{self._staging}/{name}", path)
                    placed.append(path)
            except Exception:
                for path in set(placed):
                    if path in backups:
                        self._move(backups[path], path)
                    else:
                        self._system.rm_file(path)
                raise
            self._made = []

    def _move(self, source: str, target: str) -> None:
        if is_url(self._to):
            self._system.cp_file(source, target)  # a store replaces an object in one step
        else:
            os.replace(source, target)

    def clean(self) -> None:
        if not self.staging:
            return
        with suppress(Exception):
            self._system.invalidate_cache()
            for path in self._system.find(self._staging):
                self._system.rm_file(path)
            self._system.rmdir(self._staging)
        for folder in self._made:
            with suppress(OSError):
                os.rmdir(folder)
