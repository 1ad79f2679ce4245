"""A target's rows beside a job's, in a scratch database, so that neither need fit in memory.

All of it blocks.
"""

import os
import pickle
import sqlite3
from collections.abc import Iterable
from itertools import starmap

from amr._base.errors import Error
from amr._outputs.sync.replica import BATCH, Entry, Replica

_TABLES = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -4000;
    CREATE TABLE target (key BLOB PRIMARY KEY, row BLOB, digest BLOB, vals BLOB) WITHOUT ROWID;
    CREATE TABLE seen (key BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE changes (entries BLOB);
"""


class Diff:
    def __init__(self, folder: os.PathLike[str]) -> None:
        self._db = sqlite3.connect(os.path.join(folder, "diff.sqlite"), check_same_thread=False)
        self._db.executescript(_TABLES)
        self._gone_after = b""

    def close(self) -> None:
        self._db.close()

    def load(self, entries: Iterable[Entry]) -> None:
        """What the target has. A digest with no cells adds to the row that came before it."""
        statement = "INSERT INTO target VALUES (?, ?, ?3, ?) ON CONFLICT DO UPDATE SET digest = ?3"
        rows = (
            (it.key, pickle.dumps(it.row) if it.row else None, it.digest, it.values)
            for it in entries
        )
        self._db.executemany(statement, rows)
        self._db.executescript(
            "CREATE TABLE lost AS SELECT key FROM target WHERE row IS NULL;"
            "DELETE FROM target WHERE key IN lost"
        )

    def take_lost(self) -> list[bytes]:
        """The next of the keys that have a digest, but whose row someone else has deleted."""
        found = self._db.execute("SELECT rowid, key FROM lost LIMIT ?", [BATCH]).fetchall()
        self._db.executemany("DELETE FROM lost WHERE rowid = ?", [it[:1] for it in found])
        return [key for _, key in found]

    def has_written(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM target WHERE digest NOTNULL").fetchone())

    def compare(self, entries: list[Entry], replica: Replica) -> None:
        """Put aside those that the target lacks, has in another version, or seems to."""
        db, keys = self._db, [entry.key for entry in entries]
        before = db.total_changes
        try:
            db.executemany("INSERT INTO seen VALUES (?)", zip(keys))
        except sqlite3.IntegrityError:
            raise Error(
                f"two rows have this key; give key= the columns that tell rows apart, "
                f"which {list(replica.key)} do not",
                key=replica.key_value(entries[db.total_changes - before].row),
            ) from None
        query = f"SELECT key, digest, vals FROM target WHERE key IN ({','.join('?' * len(keys))})"
        known = {key: (digest, values) for key, digest, values in db.execute(query, keys)}
        changed: list[tuple[object, ...]] = []
        for entry in entries:
            digest, values = known.get(entry.key, (None, None))
            if digest != entry.digest:
                changed.append((entry.key, entry.row, entry.digest, None, entry.key not in known))
            elif values is not None and values != replica.values_of(entry.row):
                changed.append(tuple(entry._replace(is_in_doubt=True)))
        if changed:
            db.execute("INSERT INTO changes VALUES (?)", [pickle.dumps(changed)])

    def take_changed(self, remember: bool) -> list[Entry]:
        """The next of them. `remember` counts them as the target's, for a later `compare`."""
        if not (found := self._db.execute("SELECT rowid, entries FROM changes").fetchone()):
            return []
        self._db.execute("DELETE FROM changes WHERE rowid = ?", found[:1])
        entries = list(starmap(Entry, pickle.loads(found[1])))
        if remember:
            rows = [(entry.key, entry.digest) for entry in entries]
            self._db.executemany("REPLACE INTO target VALUES (?, NULL, ?, NULL)", rows)
        return entries

    def forget_seen(self) -> None:
        self._db.execute("DELETE FROM seen")

    def take_gone(self) -> list[Entry]:
        """The next of the rows that amr wrote, and that no `compare` has seen."""
        found = self._db.execute(
            "SELECT key, row FROM target WHERE key > ? AND digest NOTNULL"
            " AND key NOT IN (SELECT key FROM seen) ORDER BY key LIMIT ?",
            [self._gone_after, BATCH],
        ).fetchall()
        if found:
            self._gone_after = found[-1][0]
        return [Entry(key, pickle.loads(row), b"") for key, row in found]
