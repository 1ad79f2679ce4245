"""The entries of format 1, found by the rule that they were saved under.

That rule does not see globals, so it would go on finding them after those had changed. They
belong to the first edition that comes with their name, and to no later one.
"""

import hashlib
import io
import os
import pickle
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.editions import Edition
from amr._checkpoint.index import Index
from amr._checkpoint.migration.format1.describe import as_released, describe
from amr._checkpoint.pickles import Unloadable
from amr._checkpoint.work import Work
from amr._executors.loop.caller import Answer
from amr._fields.located import Located
from amr._formats.splits import Piece
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._kernel.picklers import is_local
from amr._operators.program import Step
from amr._storage.opening import InputFile

_PLAIN = type(None), bool, int, float, str, bytes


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
        return Splits1(self.names, name) if self._claim(name, edition) else None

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
        identity = _encode(first, codec)
        if self.role == "reducer":
            digest = hashlib.blake2b(identity)
            for values in sides:
                for value in values:
                    digest.update(b"," + _encode(value, codec))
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
    def __init__(self, entries: set[str], name: str) -> None:
        self._name = name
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


def _encode(value: Any, codec: Codec) -> bytes:
    """A call's input as the bytes that its name was made from. This must not change.

    All but the plain types were pickled, though some now have a layout of their own.
    """
    try:
        return kernel.encode_value(_with_pickles(value, codec), _Verbatim())
    except (RecursionError, pickle.PicklingError):  # it holds itself, or code
        return kernel.encode_value(value, codec)


def _with_pickles(value: Any, codec: Codec) -> Any:
    if (kind := type(value)) in _PLAIN:
        return value
    if kind is dict:
        return {_with_pickles(key, codec): _with_pickles(it, codec) for key, it in value.items()}
    if kind in (tuple, list, set):
        return kind(_with_pickles(item, codec) for item in value)
    _Pickler1(file := io.BytesIO(), codec).dump(value)
    return _Pickled(file.getvalue())


class _Pickled:
    def __init__(self, data: bytes) -> None:
        self.data = data


class _Verbatim(Codec):
    def dumps(self, value: object) -> bytes:
        return value.data if isinstance(value, _Pickled) else super().dumps(value)


def _class_for(token: bytes) -> None:
    """Only its name is used."""


_HOMES = {Located: "amr._model.sources", _class_for: "amr._kernel.codec"}


class _Pickler1(pickle._Pickler):
    def __init__(self, file: io.BytesIO, codec: Codec) -> None:
        super().__init__(file, 5)
        self._codec = codec

    def reducer_override(self, thing: Any) -> Any:
        return (_class_for, (self._codec.token(thing),)) if is_local(thing) else NotImplemented

    def save_global(self: Any, thing: Any, name: str | None = None) -> None:
        if thing is not Located and thing is not _class_for:
            super().save_global(thing, name)  # type: ignore[misc]
            return
        self.save(_HOMES[thing])
        self.save(thing.__name__)
        self.write(pickle.STACK_GLOBAL)
        self.memoize(thing)
