"""The `checkpoint` option."""

import os
from dataclasses import KW_ONLY, dataclass

from amr._model.checks import StrPath, check_type


@dataclass(frozen=True)
class Checkpoint:
    """A folder in which finished work is kept for later runs. Trust it as you would a pickle.

    Change `version` when something changes that the mapper uses but does not contain.
    """

    folder: StrPath
    _: KW_ONLY
    version: str | int = ""

    def __post_init__(self) -> None:
        check_type("a checkpoint's folder", self.folder, str | os.PathLike, "a path")
        check_type("version", self.version, str | int, "a string or an integer")
