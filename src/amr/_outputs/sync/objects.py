"""The user's own target, with its digests in the checkpoint.

A call and the saving of its digests cannot be one step. So its rows are first marked as in doubt,
and after a kill the next run writes or deletes each of them again.
"""

import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from amr._base.errors import Error
from amr._base.waits import in_thread
from amr._checkpoint.archive import entry_name
from amr._checkpoint.index import Index
from amr._checkpoint.secrets import is_incidental, without_credentials
from amr._model.target import Target
from amr._outputs.sync.replica import BATCH, KEY_NAMES, Entry, Replica
from amr._rows.shape import Row
from amr._rows.survey import storable

# `cells` is a pickle of the row's key columns, which holds only the standard library's types.
_TABLE = """CREATE TABLE IF NOT EXISTS digests
    (target TEXT, key BLOB, cells BLOB, digest BLOB, PRIMARY KEY (target, key)) WITHOUT ROWID"""
_nameless: WeakValueDictionary[tuple[str, str], Target] = WeakValueDictionary()


class ObjectReplica(Replica):
    def __init__(self, target: Target, key: Sequence[str], folder: str) -> None:
        super().__init__(key)
        self._target, self._folder, self._index = target, folder, Index(folder)
        self._title = type(target).__qualname__

    def open(self) -> None:
        folder, texts = os.path.realpath(self._folder), _texts_of(self._target)
        self._index = Index(folder)  # the same, should the working folder change
        self.name, other = entry_name(self._title, texts), self._target
        if not texts:
            with suppress(TypeError):  # it has slots
                other = _nameless.setdefault((folder, self.name), other)
        if other is not self._target:
            raise Error(
                f"this {self._title} cannot be told from another that was synced with this "
                "checkpoint; give each a `name` attribute, the same if they are one target"
            )
        self._index.read(_TABLE)
        query = "SELECT key, digest FROM digests WHERE target = ? ORDER BY key LIMIT 2"
        first = self._index.read(query, self.name)
        if len(first) > 1 and first[0] != (KEY_NAMES, self.key_digest):
            raise Error(
                f"this {self._title} was synced by another key than {list(self.key)}; "
                "empty it, and give it a new `name` attribute"
            )
        self._index.put("digests", self.name, KEY_NAMES, None, self.key_digest)

    def close(self) -> None:
        self._index.close()

    def entries(self) -> Iterator[Entry]:
        query = "SELECT key, cells, digest FROM digests WHERE target = ? AND key > ?"
        key = KEY_NAMES
        while found := self._index.read(f"{query} ORDER BY key LIMIT {BATCH}", self.name, key):
            for key, cells, digest in found:
                yield Entry(key, pickle.loads(cells), digest)

    def stored(self, row: Row) -> Row:
        stored: Row = storable(row)
        return stored | {name: _hashable(stored.get(name)) for name in self.key}

    async def upsert(self, entries: list[Entry]) -> int:
        def mark() -> None:
            rows = [
                (it.key, pickle.dumps({name: it.row[name] for name in self.key})) for it in entries
            ]
            self._save("REPLACE INTO digests VALUES (?1, ?2, ?3, x'')", rows)

        await in_thread(mark)
        await self._target.upsert([entry.row for entry in entries])
        await in_thread(self._save, _SET_DIGEST, [(it.key, it.digest) for it in entries])
        return len(entries)

    async def delete(self, entries: list[Entry]) -> None:
        await in_thread(self._save, _SET_DIGEST, [(it.key, b"") for it in entries])
        await self._target.delete([self.key_value(entry.row) for entry in entries])
        statement = "DELETE FROM digests WHERE target = ?1 AND key = ?2"
        await in_thread(self._save, statement, [(entry.key,) for entry in entries])

    def _save(self, statement: str, rows: list[tuple[Any, ...]]) -> None:
        self._index.write(lambda db: db.executemany(statement, [(self.name, *it) for it in rows]))


_SET_DIGEST = "UPDATE digests SET digest = ?3 WHERE target = ?1 AND key = ?2"


def _texts_of(target: object) -> list[tuple[str, str]]:
    """What tells it from others of its class: its `name`, or else all its text but secrets."""
    if isinstance(name := getattr(target, "name", None), str):
        return [("name", name)]
    names = [*getattr(target, "__dict__", ()), *getattr(target, "__slots__", ())]
    return sorted(
        (name, without_credentials(os.fsdecode(value)))
        for name in names
        if isinstance(value := getattr(target, name, None), str | os.PathLike)
        and not is_incidental(name)
    )


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
