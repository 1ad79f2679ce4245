"""`amr.files`, whose records are the files themselves."""

import io
import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO, Any, Literal, TextIO, overload

from amr._base.gauge import BYTES, Gauge, new_gauge
from amr._base.urls import is_url, is_web, without_secrets
from amr._fields.fields import Field
from amr._formats.base import Reader
from amr._formats.records import Chunk, Failed
from amr._formats.splits import Piece
from amr._kernel.picklers import stored_as
from amr._storage.http import web_reads
from amr._storage.opening import InputFile, StorageOptions, open_bytes, reason
from amr._storage.temporary import temporary_file

stored_as("InputFile")(InputFile)


@stored_as("File")
@dataclass(frozen=True)
class File(os.PathLike[str]):
    """One input of `amr.files`. `path` is its path or URL, and `size` its length in bytes."""

    _file: InputFile
    _options: StorageOptions = field(repr=False, compare=False)

    @property
    def path(self) -> str:
        return self._file.location if is_url(self._file.location) else self._file.name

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
        location, store = self._file.location, self._options
        file = _download(location, store) if is_web(location) else open_bytes(location, store)
        return file if mode == "rb" else io.TextIOWrapper(file, encoding, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self._file, self._options)

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<amr.File {self._file.name!r}>"


def _download(url: str, options: StorageOptions) -> IO[bytes]:
    """All of it, to a file with no name, since its reader may seek."""
    with ExitStack() as unless_whole:
        copy = unless_whole.enter_context(temporary_file())
        try:
            copy.writelines(web_reads(url, options, 2**20, new_gauge(), as_data=False))
        except Exception as error:
            raise OSError(without_secrets(reason(error), url)) from None
        copy.seek(0)
        unless_whole.pop_all()
    return copy


class FileReader(Reader[Any]):
    """There is nothing to parse, so what it reads is a `Chunk` already."""

    def can_cut(self, file: InputFile, tolerant: bool = False) -> bool:
        return True

    def read(self, piece: Piece, gauge: Gauge, fields: Sequence[Field] = ()) -> Generator[Chunk]:
        file = InputFile(*piece.file)  # as plain as checkpoints know it
        yield Chunk([File(file, self.reading.storage_options)], file.name)
        gauge[BYTES] += piece.size

    def records(self, block: Chunk, failed: Failed) -> Chunk:
        return block
