"""What the engine asks of a format. Any of it may block."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Container, Generator, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Generic, TypeVar

from amr._base.errors import Error
from amr._base.gauge import Gauge
from amr._fields.columns import Column, Columns, Text
from amr._fields.fields import Field
from amr._fields.schema import Kind, Schema
from amr._formats.folders import filler, folder_columns, refuse_mixed, with_folders
from amr._formats.records import Block, Chunk, Failed, fail
from amr._formats.splits import Piece, PieceSurvey, whole
from amr._kernel import compiled_kernel
from amr._model.sources import Reading
from amr._storage.opening import InputFile, can_seek

B = TypeVar("B", bound=Block)


class Reader(ABC, Generic[B]):
    """A format needs `read` and `records`. The rest is for those that can be cut, or be quicker."""

    adds_folders = False  # whether to add `name=value` folders, from a block's `path`, to its dicts

    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    def check(self, files: list[InputFile], named: Container[object]) -> None:
        """Refuse, before any work, what only all the files together show. Some were `named`."""
        if self.adds_folders:
            refuse_mixed((file.name for file in files), self.reading)

    def can_cut(self, file: InputFile, tolerant: bool = False) -> bool:
        """Whether tasks should read it themselves. If not, one reader can pass its blocks on."""
        return can_seek(file)

    def cut(self, file: InputFile, size: int) -> list[Piece]:
        """Even pieces of about `size` bytes. Checkpoints know them by their edges."""
        return [whole(file)]

    def needs_survey(self, tolerant: bool) -> bool:
        """Whether the pieces from `cut` must go through `survey` and `settle`."""
        return False

    def survey(self, piece: Piece, gauge: Gauge) -> PieceSurvey:
        """Scan a piece without knowing what came before it, so that all can be scanned at once."""
        return PieceSurvey(piece.start, 0, ())

    def settle(self, pieces: list[Piece], surveys: Iterable[PieceSurvey]) -> list[Piece]:
        """One file's pieces with their line numbers, and no cut inside a record."""
        return pieces

    def peel(
        self, piece: Piece, size: int, tolerant: bool, gauge: Gauge
    ) -> tuple[Piece, Piece | None]:
        """The first `size` bytes or so of a whole file, or of an earlier rest; and the rest."""
        return piece, None

    @abstractmethod
    def read(self, piece: Piece, gauge: Gauge, fields: Sequence[Field] = ()) -> Generator[B]:
        """Blocks that can be parsed in any process. Given `fields`, they may hold no others."""

    @abstractmethod
    def records(self, block: B, failed: Failed) -> Chunk: ...

    def parse(self, block: B, failed: Failed) -> Chunk:
        """The records as the mapper gets them. Each that cannot be parsed goes to `failed`."""
        errors: list[Error] = []
        try:
            chunk = self.records(block, errors.append)
            if folders := self._folders(block):
                chunk.records = list(map(filler(folders), chunk.records))
            if schema := self.reading.schema:
                chunk = chunk.typed(schema, errors.append)
        finally:
            for error in sorted(errors, key=lambda error: error.line or 0):
                failed(error)
        return chunk.located() if self.reading.located else chunk

    def columns(self, block: B, fields: Sequence[Field]) -> Columns | None:
        """Just these fields of the records, or None if it takes `parse`."""
        names = [field for field in fields if isinstance(field, str)]
        if self.reading.located or len(names) < len(fields):
            return None
        names += [name for name, _ in self.reading.types if name not in names]
        found = self.named_columns(block, names)
        found = found and with_folders(found, names, self._folders(block))
        if found and (schema := self.reading.schema):
            found = _with_types(found, names, schema)
        return found and replace(found, columns=found.columns[: len(fields)])

    def _folders(self, block: Any) -> dict[str, Any]:
        return folder_columns(block.path, self.reading) if self.adds_folders else {}

    def named_columns(self, block: B, names: list[str]) -> Columns | None:
        return None


def _with_types(block: Columns, names: Sequence[str], schema: Schema) -> Columns | None:
    """A cell that the kernel declines goes by its record.

    `names` must include each typed field, since a cell that does not fit fails its record.
    """
    kinds = dict(schema.types)
    if schema.missing and any("." in name and name not in kinds for name in names):
        return None  # `missing` is for a record's own cells, and this may be a path
    if any(name.startswith(f"{outer}.") for name in names for outer in kinds):
        return None
    columns, unusual = [], set(block.unusual)
    for name, column in zip(names, block.columns, strict=True):
        if (typed := _typed(column, block.count, kinds.get(name), schema)) is None:
            return None
        columns.append(typed[0])
        unusual.update(typed[1])

    def record(row: int) -> Any:
        path, line = block.place(row)[:2]
        return Chunk([block.record(row)], path, [0], line or 0).typed(schema, fail).records[0]

    return Columns(block.count, columns, sorted(unusual), record, block.place)


def _typed(
    column: Column, rows: int, kind: Kind | None, schema: Schema
) -> tuple[Column, list[int]] | None:
    if column is None or (kind is None and not schema.missing):
        return column, []
    if isinstance(column, Text):
        return compiled_kernel.typed_column(column, rows, kind, schema)  # type: ignore[no-any-return]
    if not isinstance(column, list):
        return (column, []) if kind is None else None  # only text can be `missing`
    found = set(map(type, column)) - {type(None)}
    is_settled = str not in found and (kind is None or found <= {kind})
    return (column, []) if is_settled else None


@cache
def block_encoding(encoding: str) -> str | None:
    """The encoding's name, if its bytes below 128 are always ASCII. Others are made UTF-8."""
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    kinds = "utf-8", "ascii", "iso8859", "cp125", "koi8", "mac-"
    return name if name.startswith(kinds) else None
