"""`amr.parquet`, by way of pyarrow. A file is cut between its row groups."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, repeat
from typing import IO, Any

from amr._model.columns import Column, Columns, Numbers, Text
from amr._model.errors import Halt, Place, brief
from amr._model.fields import Field, look_up
from amr._model.gauge import STOP, Gauge, count_read
from amr._readers.base import Reader
from amr._readers.fetching import fetch, opened
from amr._readers.records import Chunk, Failed, bad_record
from amr._readers.splits import Piece, whole
from amr._readers.unreadable import Unreadable
from amr._storage import InputFile, can_seek, reason

_BLOCK_BYTES = 2**20
_ROWS = 2048  # at most, in a block that becomes dicts
_ROWS_OF_COLUMNS = 65_536
_STRINGS = "string", "large_string", "string_view"
# A date beyond Python's, say, or a map whose keys repeat or are lists.
_NO_PYTHON_FORM = ValueError, OverflowError, KeyError, TypeError


@dataclass(slots=True)
class ArrowBlock:
    batch: Any
    path: str
    first: int  # the number of its first row

    @property
    def size(self) -> int:
        return int(self.batch.nbytes)

    def __len__(self) -> int:
        return len(self.batch)

    def part(self, start: int, stop: int | None) -> "ArrowBlock":
        return replace(self, batch=self.batch[start:stop], first=self.first + start)

    def place(self, index: int) -> Place:
        return Place(self.path, self.first + index)

    def __reduce__(self) -> tuple[Any, ...]:
        import pyarrow

        # A slice would take along all that it is a slice of.
        arrays = [pyarrow.concat_arrays([array]) for array in self.batch.columns]
        batch = pyarrow.RecordBatch.from_arrays(arrays, schema=self.batch.schema)
        return ArrowBlock, (batch, self.path, self.first)


class ParquetReader(Reader[ArrowBlock]):
    """A piece has the row groups whose share of the file's bytes starts in it."""

    def cut(self, file: InputFile, size: int) -> list[Piece]:
        if file.size is None or file.size <= size or not can_seek(file):
            return [whole(file)]
        starts = self._starts(file)
        step = file.size / math.ceil(file.size / size)
        edges = {start // step: start for start in reversed(starts)}
        edges_in_order = [*sorted({0, *edges.values()}), file.size]
        return [Piece(file, start, end) for start, end in pairwise(edges_in_order)]

    def peel(
        self, piece: Piece, size: int, tolerant: bool, gauge: Gauge
    ) -> tuple[Piece, Piece | None]:
        if piece.size <= size:
            return piece, None
        starts = piece.header or self._starts(piece.file)
        if (edge := next((at for at in starts if at >= piece.start + size), None)) is None:
            return piece, None
        return Piece(piece.file, piece.start, edge), Piece(
            piece.file, edge, piece.end, None, starts
        )

    def _starts(self, file: InputFile) -> list[int]:
        try:
            with opened(file, self.reading.storage_options) as raw:
                return _shares(_open(raw).metadata, file.size or 0)[:-1]
        except Unreadable as error:
            raise error.at(file.name, None) from error.__cause__

    @contextmanager
    def _seekable(self, file: InputFile, gauge: Gauge) -> Iterator[IO[bytes]]:
        """The index is at the end, so what can only be read once is first copied."""
        import tempfile

        if can_seek(file):
            with opened(file, self.reading.storage_options) as raw:
                yield raw
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(fetch(file, 0, None, self.reading.storage_options, 2**20, gauge))
            yield copy

    def read(
        self, piece: Piece, gauge: Gauge, fields: Sequence[Field] = ()
    ) -> Generator[ArrowBlock]:
        file, row = piece.file, None
        try:
            with self._seekable(file, gauge) as raw:
                table = _open(raw)
                metadata, names = table.metadata, self._names(table.schema_arrow.names, fields)
                if fields:
                    table = _open(raw, metadata=metadata, read_dictionary=_coded(metadata, names))
                row = 1
                for number, (start, end) in enumerate(pairwise(_shares(metadata, file.size or 0))):
                    group = metadata.row_group(number)
                    if piece.end is not None and not piece.start <= start < piece.end:
                        row += group.num_rows
                        continue
                    for batch in _batches(table, number, names, bool(fields)):
                        if gauge[STOP]:
                            raise Halt
                        yield ArrowBlock(batch, file.name, row)
                        row += len(batch)
                    count_read(gauge, (end - start) * can_seek(file))  # a copy was counted
        except Unreadable as error:
            raise error.at(file.name, row) from error.__cause__

    def _names(self, present: list[str], fields: Sequence[Field]) -> list[str]:
        """Of the columns to read."""
        names = list(self.reading.columns or present)
        for name in names:
            if name not in present:
                listed = ", ".join(map(brief, present[:60]))
                raise Unreadable(f"there is no column {name!r}; the columns are: {listed}")
            if present.count(name) > 1:
                raise Unreadable(f"two columns are called {brief(name)}; pass columns= without it")
        needed = [field if field in names else str(field).partition(".")[0] for field in fields]
        if fields and set(needed) <= set(names) and not self.reading.located:
            return [name for name in names if name in needed]
        return names  # also so that the error for a missing field can list them

    def records(self, block: ArrowBlock, failed: Failed) -> Chunk:
        try:
            return Chunk(_dicts(block.batch), block.path, range(len(block)), block.first)
        except _NO_PYTHON_FORM:
            pass  # find the rows at fault
        records, lines = [], []
        for row in range(len(block)):
            try:
                records += _dicts(block.batch[row : row + 1])
                lines.append(row)
            except _NO_PYTHON_FORM as error:
                problem = f"a value has no Python form ({error}); leave it out with columns="
                failed(bad_record(problem, block.place(row), None, error))
        return Chunk(records, block.path, lines, block.first)

    def named_columns(self, block: ArrowBlock, names: list[str]) -> Columns | None:
        batch = block.batch
        try:
            columns = [_column(batch, name) for name in names]
        except _NO_PYTHON_FORM:
            return None
        return Columns(
            len(batch), columns, (), lambda row: _dicts(batch[row : row + 1])[0], block.place
        )


def _open(raw: IO[bytes], **options: Any) -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise Unreadable("Parquet needs pyarrow; install amr with its [arrow] extra") from error
    with _damage():
        return pyarrow.parquet.ParquetFile(raw, pre_buffer=False, **options)


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, NotImplementedError) as error:
        raise Unreadable(
            f"the file is not Parquet, or is cut short or damaged ({reason(error).strip()})"
        ) from error


def _shares(metadata: Any, size: int) -> list[int]:
    """Edges that share out the file's bytes among its row groups, by their rows."""
    rows = [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]
    total = sum(rows) or 1
    return [before * size // total for before in accumulate(rows, initial=0)]


def _coded(metadata: Any, names: list[str]) -> list[str]:
    """Columns of text so repetitive that it pays to keep them as codes."""
    if not metadata.num_row_groups:
        return []
    group = metadata.row_group(0)
    return [
        column.path_in_schema
        for column in map(group.column, range(group.num_columns))
        if column.path_in_schema in names
        and column.physical_type == "BYTE_ARRAY"
        and column.total_uncompressed_size < 4 * column.num_values  # plain text takes more
    ]


def _batches(table: Any, number: int, names: list[str], as_columns: bool) -> Iterator[Any]:
    group = table.metadata.row_group(number)
    rows = _BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1)
    rows = min(max(16 * rows, 1), _ROWS_OF_COLUMNS) if as_columns else min(max(rows, 1), _ROWS)
    with _damage():
        # The job's workers are its parallelism, so pyarrow is to start no threads of its own.
        for batch in table.iter_batches(rows, [number], names, use_threads=False):
            yield batch.select(names)  # a name with a dot also brings the struct that it spells


def _dicts(batch: Any) -> list[dict[str, Any]]:
    rows = zip(*map(_values, batch.columns), strict=True)
    return list(map(dict, map(zip, repeat(batch.schema.names), rows)))


def _values(array: Any) -> list[Any]:
    if array.type == "date32":  # which pyarrow is slow to convert, and which mostly repeat
        coded = array.dictionary_encode(null_encoding="encode")
        return list(map(coded.dictionary.to_pylist().__getitem__, coded.indices.to_pylist()))
    values: list[Any] = array.to_pylist(
        maps_as_pydicts="strict" if "map<" in str(array.type) else None
    )
    return values


def _column(batch: Any, name: str) -> Column:
    from pyarrow import types

    head, dot, rest = name.partition(".")
    if name not in batch.schema.names:
        if not dot or head not in batch.schema.names:
            return None
        outer = _values(batch.column(head))
        if all(look_up(rest, value, ...) is ... for value in outer):
            return None
        return [look_up(rest, value) for value in outer]
    array = batch.column(name)
    kind = array.type
    valid = _view(array.is_valid().cast("uint8"), "B") if array.null_count else None
    if str(kind) in _STRINGS:
        return _text(array, valid, None)
    if types.is_dictionary(kind) and str(kind.value_type) in _STRINGS:
        codes = array.indices if kind.index_type == "int32" else array.indices.cast("int32")
        return _text(array.dictionary, valid, _view(codes, "i"))
    if types.is_integer(kind) and kind != "uint64":
        return Numbers(_view(array if kind == "int64" else array.cast("int64"), "q"), valid)
    if kind in ("float32", "float64"):
        return Numbers(_view(array if kind == "float64" else array.cast("float64"), "d"), valid)
    if types.is_date(kind):  # they repeat, and are slow to convert
        coded = array.dictionary_encode(null_encoding="encode")
        return list(map(_values(coded.dictionary).__getitem__, _view(coded.indices, "i")))
    return _values(array)


def _text(array: Any, valid: memoryview | None, codes: memoryview | None) -> Text:
    array = array if array.type == "string" else array.cast("string")
    array.validate(full=True)  # that it is UTF-8
    offsets, data = array.buffers()[1:]
    edges = memoryview(offsets).cast("i")[array.offset :][: len(array) + 1]
    return Text(memoryview(data or b"").cast("B"), edges[:-1], edges[1:], valid, codes)


def _view(array: Any, code: Any) -> memoryview:
    width = array.type.bit_width // 8
    data = memoryview(array.buffers()[1])[array.offset * width :][: len(array) * width]
    view: memoryview = data.cast(code)
    return view
