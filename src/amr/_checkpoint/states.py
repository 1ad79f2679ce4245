"""The state of a live view over files: plain data, replaced in one step. All of it blocks.

A state holds a list of all that was read in making it, and is resumed only while that is as it was.
Otherwise the view starts afresh, and saves to a file with a number after the same name. The first
state stays, as it does after a change to the code, since its input may be gone.
"""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import Any

from amr._base.errors import Error
from amr._checkpoint.archive import entry_name
from amr._checkpoint.pickles import Unloadable
from amr._checkpoint.reads import SavedReads
from amr._checkpoint.work import Work


class State:
    def __init__(self, work: Work, about: object, reads: Mapping[str, SavedReads]) -> None:
        """`about` is all that it depends on, other than the edition and each function's `reads`."""
        edition, self._work, self._reads = work.edition, work, reads
        editions = dict.fromkeys([edition.name, *edition.names])
        self._own, *self._others = (entry_name(name, about) for name in editions)
        self._name = self._own  # that it is saved under
        for each in reads.values():
            each.history = {}

    def load(self) -> Any:
        """The first that is good, or `None`. It comes before `save`."""
        outdated: dict[str, str] = {}
        state = None
        for name in self._saved():
            if state := load_state(self._work, f"{name}.state"):
                if not (changes := self._resume(state)):
                    break
                state, outdated[name] = None, changes[0]
        names = chain([self._own], (f"{self._own}-{number}" for number in count(1)))
        self._name = next(it for it in names if it not in outdated)
        if state and name.startswith(self._own):
            self._name = name
        self._work.own(f"{self._name}.state")
        if outdated and not state:
            logging.getLogger("amr").warning(
                "checkpoint %s: the live view starts afresh, because %s changed",
                *(self._work.archive.folder, outdated.popitem()[1]),
            )
        return state

    def _saved(self) -> Iterator[str]:
        """This edition's first, and of each edition's the oldest first."""
        files = sorted(os.listdir(self._work.archive.folder), key=lambda it: (len(it), it))
        for name in self._own, *self._others:
            for file in filter(re.compile(rf"{name}(-\d+)?\.state").fullmatch, files):
                yield file.removesuffix(".state")

    def _resume(self, state: dict[str, Any]) -> list[str]:
        """Take on what it read, unless that has changed. Returns the changes."""
        read = [(self._reads[role], found) for role, found in state.pop("reads", {}).items()]
        changes = [change for each, found in read for change in each.changes_among(found)]
        for each, found in read if not changes else ():
            each.remember(found)
        return changes

    def save(self, state: dict[str, Any]) -> bool:
        reads = {
            role: [(*read, digest) for read, digest in each.history.copy().items()]
            for role, each in self._reads.items()
            if each.history
        }
        description = self._work.pickles.pack(state | {"reads": reads}, with_pages=True)
        if description is not None:
            self._work.archive.save(self._name, "state", description)
        self._work.editions.review_if_due()
        return description is not None

    def prune(self) -> None:
        used = {f"{name}.state" for name in (self._name, *self._others)}
        self._work.archive.remove(self._work.keep_only(used, lambda name: name.endswith(".state")))


def load_state(work: Work, file: str, *version: int, **stand_ins: Any) -> Any:
    """Its input may be gone, so a state that is whole is never given up unasked."""
    try:
        entry = work.archive.load(file, *version)
        return entry and work.pickles.unpack(entry[0], True, stand_ins)
    except Unloadable as error:
        raise Error(
            f"the live view's state cannot be loaded ({error}); "
            f"undo that change, or delete {file} to start again",
            work.archive.folder,
        ) from error
