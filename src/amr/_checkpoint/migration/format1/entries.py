"""The entries of format 1, found by the rule that they were saved under.

That rule does not see globals, so it would go on finding them after those had changed. They
belong to the first edition that comes with their name, and to no later one.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.editions import Edition
from amr._checkpoint.index import Index
from amr._checkpoint.migration.format1.commands import as_released
from amr._checkpoint.migration.format1.describe import built_in, describe
from amr._checkpoint.migration.format1.values import encode
from amr._checkpoint.migration.format2 import arguments
from amr._checkpoint.migration.stored import OldSplit
from amr._checkpoint.pickles import Unloadable
from amr._checkpoint.work import Work
from amr._executors.loop.caller import Answer
from amr._fields.numbers import is_nan
from amr._formats.splits import Piece
from amr._operators.program import Step
from amr._storage.opening import InputFile


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Format1:
    def __init__(self, index: Index, archive: Archive, version: str | int) -> None:
        self.index, self.version = index, version
        files = os.listdir(archive.folder)
        self.names = {it[:-4] for it in files if re.fullmatch(r"[0-9a-f]{32}(-\d+)*\.amr", it)}

    def calls(self, work: Work, function: object, keyed: bool) -> "Calls1 | None":
        if not self.names:
            return None
        name, role = _digest(self.version, describe(function)), work.edition.subject.role
        return Calls1(work, name, role, keyed) if self._claim(role + name, work.edition) else None

    def splits(self, edition: Edition, step: Step) -> "Splits1 | None":
        if not self.names or step.window:
            return None
        step = as_released(step)
        reading = step.reading._replace(storage_options=None)
        shape = step.keyed, step.partitions, step.partitioner, step.sort_key, step.combiner
        mapper = _digest(self.version, describe(step.mapper))
        name = _digest(mapper, describe((reading, step.batch, shape)))
        return Splits1(self.names, name, step.combiner) if self._claim(name, edition) else None

    def _claim(self, name: str, edition: Edition) -> bool:
        table = "adoptions (former TEXT PRIMARY KEY, edition TEXT)"
        self.index.read(f"CREATE TABLE IF NOT EXISTS {table}")
        self.index.put("adoptions", name, edition.name, on_conflict="IGNORE")
        owners = self.index.read("SELECT edition FROM adoptions WHERE former = ?", name)
        return any(owner in edition.names for (owner,) in owners)


@dataclass
class Calls1:
    work: Work
    name: str
    role: str
    keyed: bool

    def find(self, first: Any, sides: Sequence[Iterable[Any]]) -> tuple[Answer, str] | None:
        """The answer for a record, or for a key and its values, and the file that has it."""
        archive, codec = self.work.archive, self.work.pickles.codec
        identity = encode(first, codec)
        if self.role == "reducer":
            digest = hashlib.blake2b(identity)
            for values in sides:
                for value in values:
                    digest.update(b"," + encode(value, codec))
                digest.update(b";")
            identity = digest.digest()
        name = _digest(self.name, self.role, self.keyed, hashlib.blake2b(identity).hexdigest())
        try:
            entry = archive.load(file := f"{name}.amr", 1)
            return entry and (self.work.pickles.unpack(entry[0]), file)
        except Unloadable as error:
            archive.report(file, str(error))
            return None


class Splits1:
    def __init__(self, entries: set[str], name: str, fold: Any) -> None:
        self._name, self._fold = name, fold
        names = (name.split("-") for name in entries)
        self._sizes = {file: int(numbers[0]) for file, *numbers in names if numbers}

    def _file(self, file: InputFile) -> str:
        # Entries have a URL's secrets in their digests, where a file's name no longer has them.
        names = (
            _digest(self._name, name, file.location, file.size, file.version)
            for name in (file.name, file.location)
        )
        return next((name for name in names if name in self._sizes), "")

    def split_size(self, file: InputFile) -> int | None:
        return self._sizes.get(self._file(file))

    def file(self, piece: Piece) -> str:
        file = self._file(piece.file)
        return f"{file}-{self._sizes.get(file)}-{piece.start}-{piece.end}.amr"

    def convert(self, old: OldSplit) -> str | None:
        shown = old.file.name
        old.saved["errors"] = [
            (message.replace(path, shown), {"path": shown, "line": line})
            for message, path, line in old.saved["errors"]
        ]
        return None if self._is_sound(old) else "a NaN may have misled its fold"

    def _is_sound(self, old: OldSplit) -> bool:
        """`Min`, `Max` and `TopK` were thrown by a NaN, which then stayed in their states."""
        if self._fold is None or (kind := built_in(self._fold)) not in ("Min", "Max", "TopK"):
            return True
        key = arguments(self._fold)[1] if kind == "TopK" else None
        for state in old.states():
            with suppress(Exception):  # if the key fails now, it will in the mapper too
                if not _has_nan(state if key is None else list(map(key, state))):
                    continue
            return False
        return True


def _has_nan(value: Any) -> bool:
    return any(map(_has_nan, value)) if isinstance(value, list | tuple) else is_nan(value)
