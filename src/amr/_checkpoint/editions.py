"""An edition is a function together with all that it can reach. Work is saved under one."""

import json
import logging
import os
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import MAGIC_NUMBER
from typing import Any, NamedTuple

from amr._checkpoint.archive import short_digest
from amr._checkpoint.fingerprint.anatomy import INNER
from amr._checkpoint.fingerprint.digests import IGNORED, LISTING, Fingerprint, fingerprint
from amr._checkpoint.fingerprint.reach import Reach
from amr._checkpoint.index import Database, Index
from amr._model.checkpoint import Checkpoint

_PAUSE = 0.5  # seconds between the first reviews of a running job
_LEISURE = 20  # a running job goes on this many times as long as a review takes, before the first
VOLATILE = "*"  # for the digest of a name that the job itself has been seen to change

Stored = dict[str, str]  # a digest for each name's digest, since a dict's key may be a secret


class Subject(NamedTuple):
    role: str  # editions are compared only within one
    title: str  # what the log calls it
    stage: int
    home: str | None  # the module whose globals go by their bare names
    roots: Mapping[str, Any]  # all that its work depends on, under names for the log

    def fingerprint(
        self, checkpoint: Checkpoint, like: Fingerprint | None = None, rules: type[Reach] = Reach
    ) -> Fingerprint:
        roots = {"version=": checkpoint.version, "Python's version": MAGIC_NUMBER, **self.roots}
        return fingerprint(roots, self.home, checkpoint.ignore, like, rules)


class Edition:
    """Make it before the function is entered or called, which may change what it can reach."""

    def __init__(
        self, index: Index, checkpoint: Checkpoint, subject: Subject, adopt: "Adopt"
    ) -> None:
        self._index, self._checkpoint, self.subject = index, checkpoint, subject
        self.start = subject.fingerprint(checkpoint)
        self._keys = {name: hidden(name) for name in self.start.digests}
        self.title = hidden((subject.title, subject.stage))
        # New work is saved under `name`. That of all `names` is good, and the oldest comes first.
        self.name, self.names, changed = index.write(partial(self._find, adopt(self)))
        if changed:
            logging.getLogger("amr").warning(
                "checkpoint %s: %s runs again, because %s changed",
                *(os.fspath(checkpoint.folder), subject.title, _in_words(changed)),
            )

    def _find(self, near: list[list[str]], database: Database) -> tuple[str, list[str], list[str]]:
        """If no work is good, also how it differs from the nearest edition of its subject."""
        role, title = self.subject.role, self.title
        own, good, near = None, [], list(near)
        query = "SELECT edition, title, names FROM editions WHERE role = ? ORDER BY rowid"
        for edition, other_title, data in database.execute(query, (role,)).fetchall():
            if (stored := unpack(data)) is None:
                continue
            changes = changes_in(self.start.digests, self._keys, stored)
            # Work done while a name is ignored is kept from those who do not ignore it.
            own = own if changes else edition
            if not (changes := [name for name in changes if self.start.digests[name] != IGNORED]):
                good.append(edition)
            elif other_title == title:
                near.append(changes)
        changed = [] if good else min(reversed(near), key=len, default=[])
        if own is None:
            good.append(own := os.urandom(8).hex())
            stored = {self._keys[name]: it for name, it in self.start.digests.items()}
            row = own, role, title, pack(stored)
            database.execute("INSERT INTO editions VALUES (?, ?, ?, ?)", row)
        return own, good, changed

    def review(self) -> None:
        """Remember what the job has changed since the start, to leave it out from now on."""
        try:
            start, now = self.start, self.subject.fingerprint(self._checkpoint, self.start)
        except (RuntimeError, ValueError):  # something changed as it was being read
            return
        # What the function cannot have assigned, something else did: a new prompt, perhaps. The
        # work then comes from two values, and is good only for one who ignores that name.
        rebound = [name for name, it in start.fixed.items() if now.fixed.get(name, it) is not it]
        changed = [
            name for name, digest in start.digests.items() if now.digests.get(name) != digest
        ]
        marks = {
            self._keys[name]: IGNORED if any(_is_in(name, it) for it in rebound) else VOLATILE
            for name in changed
        }
        # To leave out a name that stands for many items would hide the others among them.
        unsure = [self._keys[it] for it in start.coarse.intersection(changed, now.digests)]

        def remember(database: Database) -> None:
            query = "SELECT names FROM editions WHERE edition = ?"
            for (data,) in database.execute(query, (self.name,)).fetchall():
                if (stored := unpack(data)) is not None:
                    # Those that have gone were left by an earlier job, as entries of a log are.
                    kept = {name: stored[name] for name in self._keys.values() if name in stored}
                    kept |= marks | {name: IGNORED for name in unsure if name in stored}
                    change = "UPDATE editions SET names = ? WHERE edition = ?"
                    database.execute(change, (pack(kept), self.name))

        self._index.write(remember)


# Takes over the editions of older formats that are the same, and says how the others differ.
Adopt = Callable[[Edition], list[list[str]]]


class Editions:
    """Those of one job."""

    def __init__(self, index: Index, checkpoint: Checkpoint, adopt: Adopt) -> None:
        self._index, self._checkpoint, self._adopt = index, checkpoint, adopt
        self.all: list[Edition] = []
        self._pause, self._due = 0.0, time.monotonic()
        self._reviewing = threading.Lock()

    def add(self, subject: Subject) -> Edition:
        began = time.monotonic()
        self.all.append(edition := Edition(self._index, self._checkpoint, subject, self._adopt))
        pause = _LEISURE * (time.monotonic() - began)
        self._pause, self._due = self._pause + pause, self._due + pause
        return edition

    def review(self) -> None:
        for edition in self.all:
            edition.review()

    def review_if_due(self) -> None:
        """Ever less often while the job runs, so that one that is killed has left word."""
        if time.monotonic() >= self._due and self._reviewing.acquire(blocking=False):
            try:
                self.review()
                self._pause = max(2 * self._pause, _PAUSE)
                self._due = time.monotonic() + self._pause
            finally:
                self._reviewing.release()


def changes_in(digests: Stored, keys: Mapping[str, str], stored: Stored) -> list[str]:
    """A name that only one side has lies below one that differs, or that is left out."""
    return [
        name
        for name, digest in digests.items()
        if (then := stored.get(keys[name], digest)) != digest
        and (then != VOLATILE or digest == IGNORED)
    ]


def hidden(name: object) -> str:
    return short_digest(name)[:20]


def pack(stored: Stored) -> bytes:
    return zlib.compress(json.dumps(stored).encode())


def unpack(data: bytes) -> Stored | None:
    with suppress(zlib.error, TypeError):  # it is damaged
        return dict(json.loads(zlib.decompress(data)))
    return None


def _is_in(name: str, other: str) -> bool:
    return name.startswith(other) and name[len(other) : len(other) + 1] in ("", ".", "[", "(")


def _in_words(changed: list[str]) -> str:
    shown: list[str] = []
    for name in (name.removesuffix(LISTING).partition(INNER)[0] for name in changed):
        if len(shown) < 4 and not any(_is_in(name, other) for other in shown):
            shown.append(name)
    told = [f"the code of {name[:-2]}" if name.endswith("()") else name for name in shown[:3]]
    return ", ".join(told) + (" and more" if shown[3:] else "")
