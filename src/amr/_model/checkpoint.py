"""The `checkpoint` option."""

import os
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass

from amr._base.checks import StrPath, check_type
from amr._base.errors import brief


@dataclass(frozen=True)
class Checkpoint:
    """A folder in which finished work is kept for later runs. Trust it as you would a pickle.

    Work is done again when the code or data that a function can reach changes, except for the
    names in `ignore`. Change `version` when something else does, such as what a server holds.
    With `prune=True`, a job that succeeds deletes the saved calls that it had no use for.
    """

    folder: StrPath
    _: KW_ONLY
    version: str | int = ""
    ignore: Collection[str] = ()
    prune: bool = False

    def __post_init__(self) -> None:
        check_type("a checkpoint's folder", self.folder, str | os.PathLike, "a path")
        check_type("version", self.version, str | int, "a string or an integer")
        check_type("prune", self.prune, bool, "True or False")
        if isinstance(self.ignore, str):
            raise TypeError(f"ignore takes a list of names; write ignore=[{self.ignore!r}]")
        check_type("ignore", self.ignore, Collection, "a list of names")
        for name in self.ignore:
            if not isinstance(name, str):
                raise TypeError(f'ignore takes names, as in ignore=["cache"], not {brief(name)}')
        object.__setattr__(self, "ignore", tuple(self.ignore))
