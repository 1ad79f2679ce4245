"""An edition is a function together with all that it can reach. Work is saved under one."""

import hashlib
import json
import logging
import os
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from typing import Any, NamedTuple

from amr._checkpoint.fingerprint.anatomy import INNER
from amr._checkpoint.fingerprint.digests import IGNORED, LISTING, Fingerprint, fingerprint
from amr._checkpoint.index import Database, Index
from amr._model.checkpoint import Checkpoint
from amr._model.functions import name_of, unwrap

_PAUSE = 0.5  # seconds between the first reviews of a running job
_LEISURE = 20  # a running job goes on this many times as long as a review takes, before the next


class _Names(NamedTuple):
    """As stored. A name is stored as a digest too, since a dict's key may be a secret."""

    digests: dict[str, str]
    volatile: list[str]  # those that the job itself has been seen to change


def _hidden(name: str) -> str:
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:20]


def _pack(names: _Names) -> bytes:
    return zlib.compress(json.dumps(names).encode())


def _unpack(data: bytes) -> _Names | None:
    with suppress(zlib.error, TypeError):
        return _Names(*json.loads(zlib.decompress(data)))
    return None


class Edition:
    """Make it before the function is entered or called, which may change what it can reach.

    `shape` has all else that its output depends on, by name.
    """

    def __init__(
        self,
        index: Index,
        checkpoint: Checkpoint,
        role: str,
        function: Any,
        shape: Mapping[str, Any],
    ) -> None:
        self._index, self._folder, self._role = index, os.fspath(checkpoint.folder), role
        self._function = name_of(function)
        self._title = _hidden(self._function)
        home = getattr(unwrap(function), "__module__", None)
        roots = {"version=": checkpoint.version, "Python's version": MAGIC_NUMBER}
        roots |= {f"the {role}": function, **shape}
        self._take: Callable[[Fingerprint | None], Fingerprint] = lambda like: fingerprint(
            roots, home, checkpoint.ignore, like
        )
        began = time.monotonic()
        self._start = self._take(None)
        self._pause = _LEISURE * (time.monotonic() - began)
        self._due = began + self._pause
        self._reviewing = threading.Lock()
        self._hidden = {name: _hidden(name) for name in self._start.digests}
        self.classes = self._start.classes
        self.name, changed = index.write(self._find)
        if changed:
            self._tell(changed)

    def _changes(self, stored: _Names) -> list[str]:
        """A name that only one side has lies below one that differs, or that is left out."""
        volatile = set(stored.volatile)
        return [
            name
            for name, digest in self._start.digests.items()
            if digest != IGNORED
            and self._hidden[name] not in volatile
            and stored.digests.get(self._hidden[name], digest) != digest
        ]

    def _find(self, database: Database) -> tuple[str, list[str]]:
        """Its name; and if it is new, how it differs from the last edition of this function."""
        rows = database.execute(
            "SELECT edition, title, names FROM editions WHERE role = ? ORDER BY used DESC",
            (self._role,),
        ).fetchall()
        changed: list[str] = []
        for edition, title, data in rows:
            if (stored := _unpack(data)) is None:
                continue
            if not (changes := self._changes(stored)):
                database.execute(
                    "UPDATE editions SET used = ? WHERE edition = ?", (time.time_ns(), edition)
                )
                return edition, []
            if title == self._title and not changed:
                changed = changes
        edition = os.urandom(16).hex()
        self._store(database, edition, self._names())
        return edition, changed

    def _names(self) -> _Names:
        return _Names({self._hidden[name]: it for name, it in self._start.digests.items()}, [])

    def _store(self, database: Database, edition: str, names: _Names) -> None:
        row = edition, self._role, self._title, _pack(names), time.time_ns()
        database.execute("INSERT OR REPLACE INTO editions VALUES (?, ?, ?, ?, ?)", row)

    def _tell(self, changed: list[str]) -> None:
        names = list(
            dict.fromkeys(name.removesuffix(LISTING).partition(INNER)[0] for name in changed)
        )
        shown: list[str] = []
        for name in names:
            if not any(_is_below(name, other) for other in shown):
                shown.append(name)
        told = [f"the code of {name[:-2]}" if name.endswith("()") else name for name in shown[:3]]
        logging.getLogger("amr").warning(
            "checkpoint %s: the %s %s runs again, because %s changed",
            *(self._folder, self._role, self._function),
            ", ".join(told) + (" and more" if shown[3:] else ""),
        )

    def review_if_due(self) -> None:
        """Now and then while the job runs, so that one that is killed has left word."""
        if time.monotonic() >= self._due and self._reviewing.acquire(blocking=False):
            try:
                self.review()
                self._pause = max(2 * self._pause, _PAUSE)
                self._due = time.monotonic() + self._pause
            finally:
                self._reviewing.release()

    def review(self) -> None:
        """Remember what the job has changed since the start, to leave it out from now on."""
        try:
            start, now = self._start, self._take(self._start)
        except (RuntimeError, ValueError):  # something changed as it was being read
            return
        changed = [name for name, it in start.digests.items() if now.digests.get(name) != it]
        # What the function cannot have assigned, something else did: a new prompt, perhaps. The
        # work then comes from two values, and is good only for one who ignores that name.
        rebound = [name for name, it in start.fixed.items() if now.fixed.get(name, it) is not it]
        foreign = {name for name in changed if any(_is_below(name, it) for it in rebound)}

        def remember(database: Database) -> None:
            query = "SELECT names FROM editions WHERE edition = ?"
            row = database.execute(query, (self.name,)).fetchone()
            digests, volatile = (row and _unpack(row[0])) or self._names()
            digests |= {self._hidden[name]: IGNORED for name in foreign}
            volatile += [self._hidden[name] for name in changed if name not in foreign]
            self._store(database, self.name, _Names(digests, sorted({*volatile})))

        self._index.write(remember)


def _is_below(name: str, other: str) -> bool:
    return name.startswith(other) and name[len(other) : len(other) + 1] in ("", ".", "[", "(")
