"""The state of a live view over files: plain data, replaced in one step. All of it blocks."""

from typing import Any

from amr._base.errors import Error
from amr._checkpoint.archive import entry_name
from amr._checkpoint.pickles import Unloadable
from amr._checkpoint.work import Work


class State:
    def __init__(self, work: Work, about: object) -> None:
        """`about` is all that it depends on, other than the edition."""
        edition, self._work = work.edition, work
        self._names = [entry_name(name, about) for name in (edition.name, *edition.names)]
        work.own(f"{self._names[0]}.state")

    def load(self) -> Any:
        return next(
            filter(None, (load_state(self._work, f"{it}.state") for it in self._names)), None
        )

    def save(self, state: object) -> bool:
        if (description := self._work.pickles.pack(state, with_pages=True)) is not None:
            self._work.archive.save(self._names[0], "state", description)
        self._work.editions.review_if_due()
        return description is not None

    def prune(self) -> None:
        used = {f"{name}.state" for name in self._names}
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
