"""The entries that format 1 has for one function, found by the rule that they were saved under.

That rule does not see globals, so it would go on finding them after those had changed. They
belong to the first edition that comes with their name, and to no later one.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.format1.describe import built_in, describe, top_arguments
from amr._checkpoint.index import Database, Index
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._model.gauge import new_gauge
from amr._model.numbers import is_nan
from amr._operators.program import Step
from amr._readers.splits import Piece
from amr._runs.runs import Run, read_pages
from amr._storage import InputFile


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def calls_name(version: str | int, function: object) -> str:
    return _digest(version, describe(function))


def splits_name(version: str | int, step: Step) -> str:
    reading = step.reading._replace(storage_options=None)
    shape = step.keyed, step.partitions, step.partitioner, step.sort_key, step.combiner
    return _digest(calls_name(version, step.mapper), describe((reading, step.batch, shape)))


def claim(index: Index, name: str, edition: str) -> bool:
    def bind(database: Database) -> bool:
        database.execute("INSERT OR IGNORE INTO adoptions VALUES (?, ?)", (name, edition))
        query = "SELECT 1 FROM adoptions WHERE former = ? AND edition = ?"
        return database.execute(query, (name, edition)).fetchone() is not None

    return index.write(bind)


class FormerCalls:
    def __init__(self, archive: Archive, name: str, role: str, keyed: bool, codec: Codec) -> None:
        self._archive, self._about, self._codec = archive, (name, role, keyed), codec

    def load(self, first: Any, sides: Sequence[Iterable[Any]]) -> tuple[str, Any] | None:
        """The entry's name and answer, for a record or for a key and its values."""
        identity = kernel.encode_value(first, self._codec)
        if self._about[1] == "reducer":
            digest = hashlib.blake2b(identity)
            for values in sides:
                for value in values:
                    digest.update(b"," + kernel.encode_value(value, self._codec))
                digest.update(b";")
            identity = digest.digest()
        name = _digest(*self._about, hashlib.blake2b(identity).hexdigest())
        entry = self._archive.load(name) if name in self._archive.former else None
        return entry and (name, self._codec.unpack(entry[0]))


class FormerSplits:
    def __init__(self, archive: Archive, name: str, step: Step, codec: Codec) -> None:
        self._archive, self._name, self._step, self._codec = archive, name, step, codec
        names = (name.split("-") for name in archive.former)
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

    def name(self, piece: Piece) -> str | None:
        file = self._file(piece.file)
        name = f"{file}-{self._sizes.get(file)}-{piece.start}-{piece.end}"
        return name if name in self._archive.former else None

    def is_sound(self, runs: list[Run]) -> bool:
        """`Min`, `Max` and `TopK` were thrown by a NaN, which then stayed in their states."""
        fold = self._step.combiner
        if fold is None or (kind := built_in(fold)) not in ("Min", "Max", "TopK"):
            return True
        key = top_arguments(fold)[1] if kind == "TopK" else None
        for run in runs:
            for _, states in kernel.Merge([read_pages(run, new_gauge())], self._codec):
                for state in states:
                    with suppress(Exception):  # if the key fails now, it will in the mapper too
                        if not _has_nan(state if key is None else list(map(key, state))):
                            continue
                    return False
        return True


def _has_nan(value: Any) -> bool:
    return any(map(_has_nan, value)) if isinstance(value, list | tuple) else is_nan(value)
