"""The entries of format 1, found by the rule that they were saved under.

That rule does not see globals, so it would go on finding them after those had changed. They
belong to the first edition that comes with their name, and to no later one.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.editions import Edition
from amr._checkpoint.format1.commands import as_released
from amr._checkpoint.format1.describe import built_in, describe
from amr._checkpoint.index import Index
from amr._executors.loop.caller import Answer
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._model.gauge import new_gauge
from amr._model.numbers import is_nan
from amr._operators.program import Step
from amr._operators.task import Outcome
from amr._readers.splits import Piece
from amr._runs.runs import OnDisk, Run, read_pages
from amr._storage import InputFile


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


@dataclass
class Former:
    index: Index
    archive: Archive
    version: str | int
    codec: Codec

    def calls(self, edition: Edition, function: object, keyed: bool) -> "FormerCalls | None":
        if not self.archive.former:
            return None
        name, role = _digest(self.version, describe(function)), edition.subject.role
        return FormerCalls(self, name, role, keyed) if self._claim(role + name, edition) else None

    def splits(self, edition: Edition, step: Step) -> "FormerSplits | None":
        if not self.archive.former or step.window:
            return None
        step = as_released(step)
        reading = step.reading._replace(storage_options=None)
        shape = step.keyed, step.partitions, step.partitioner, step.sort_key, step.combiner
        mapper = _digest(self.version, describe(step.mapper))
        name = _digest(mapper, describe((reading, step.batch, shape)))
        return FormerSplits(self, name, step.combiner) if self._claim(name, edition) else None

    def _claim(self, name: str, edition: Edition) -> bool:
        self.index.put("adoptions", name, edition.name, on_conflict="IGNORE")
        owners = self.index.read("SELECT edition FROM adoptions WHERE former = ?", name)
        return any(owner in edition.names for (owner,) in owners)


@dataclass
class FormerCalls:
    former: Former
    name: str
    role: str
    keyed: bool

    def adopt(
        self, first: Any, sides: Sequence[Iterable[Any]], save: Callable[[Answer], bool]
    ) -> Answer | None:
        """The answer for a record, or for a key and its values."""
        archive, codec = self.former.archive, self.former.codec
        identity = kernel.encode_value(first, codec)
        if self.role == "reducer":
            digest = hashlib.blake2b(identity)
            for values in sides:
                for value in values:
                    digest.update(b"," + kernel.encode_value(value, codec))
                digest.update(b";")
            identity = digest.digest()
        name = _digest(self.name, self.role, self.keyed, hashlib.blake2b(identity).hexdigest())
        if name not in archive.former or (entry := archive.load(name)) is None:
            return None
        answer: Answer = codec.unpack(entry[0])
        if save(answer):
            archive.adopted(name)
        return answer


class FormerSplits:
    def __init__(self, former: Former, name: str, fold: Any) -> None:
        self._archive, self._codec = former.archive, former.codec
        self._name, self._fold = name, fold
        names = (name.split("-") for name in self._archive.former)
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

    def adopt(
        self,
        piece: Piece,
        restore: Callable[[dict[str, Any], OnDisk], Outcome],
        save: Callable[[Piece, Outcome], bool],
    ) -> Outcome | None:
        file, shown = self._file(piece.file), piece.file.name
        name = f"{file}-{self._sizes.get(file)}-{piece.start}-{piece.end}"
        if (entry := self._archive.load(name)) is None:
            return None
        saved = self._codec.unpack(entry[0])
        saved["errors"] = [
            (message.replace(path, shown), {"path": shown, "line": line})
            for message, path, line in saved["errors"]
        ]
        outcome = restore(saved, entry[1])
        if not self._is_sound(outcome.runs):
            return None
        if save(piece, outcome):
            self._archive.adopted(name)
        return outcome

    def _is_sound(self, runs: list[Run]) -> bool:
        """`Min`, `Max` and `TopK` were thrown by a NaN, which then stayed in their states."""
        if self._fold is None or (kind := built_in(self._fold)) not in ("Min", "Max", "TopK"):
            return True
        key = self._fold._arguments[1] if kind == "TopK" else None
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
