"""The record of `amr.files`."""

import io
import os
from dataclasses import dataclass, field
from typing import IO, Any, Literal, TextIO, overload

from amr._storage import InputFile, StorageOptions, open_bytes


@dataclass(frozen=True)
class File(os.PathLike[str]):
    """One input of `amr.files`. `path` is its path or URL, and `size` its length in bytes."""

    _file: InputFile
    _options: StorageOptions = field(repr=False, compare=False)

    @property
    def path(self) -> str:
        return self._file.name

    @property
    def size(self) -> int | None:
        return self._file.size

    @overload
    def open(
        self,
        mode: Literal["r", "rt"] = "r",
        *,
        encoding: str = ...,
        errors: str = ...,
        newline: str | None = ...,
    ) -> TextIO: ...
    @overload
    def open(self, mode: Literal["rb"]) -> IO[bytes]: ...
    def open(self, mode: str = "r", *, encoding: str = "utf-8-sig", **options: Any) -> IO[Any]:
        """Open it for reading, as text or with "rb". It is not decompressed."""
        if mode not in ("r", "rt", "rb"):
            raise ValueError(f'an input can be opened with "r" or "rb", not {mode!r}')
        file = open_bytes(self._file.location, self._options)
        return file if mode == "rb" else io.TextIOWrapper(file, encoding, **options)

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<amr.File {self.path!r}>"
