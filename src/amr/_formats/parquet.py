"""`amr.parquet`, by way of pyarrow. A file is cut between its row groups."""

import math
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, pairwise
from typing import IO, Any, TypeVar

from amr._base.errors import Error, Halt, brief
from amr._base.gauge import STOP, Gauge, count_read
from amr._fields.columns import Columns
from amr._fields.fields import Field
from amr._formats.arrow import (
    NO_PYTHON_FORM,
    ROWS,
    ROWS_OF_COLUMNS,
    ArrowBlock,
    column_of,
    dicts_of,
    needed_columns,
)
from amr._formats.base import Reader
from amr._formats.folders import folder_columns, refuse_mixed
from amr._formats.lakes import refuse_logged_tables
from amr._formats.names import as_named, no_column
from amr._formats.records import Chunk, Failed, bad_record, fail
from amr._formats.splits import Piece, whole
from amr._formats.writing import RowWriter
from amr._model.steps import after_transforms
from amr._rows.arrow import check_arrow, schema_of, table_of
from amr._rows.survey import Survey
from amr._storage.fetching import fetch, opened
from amr._storage.opening import InputFile, can_seek, compression_of, reason
from amr._storage.temporary import temporary_file
from amr._storage.unreadable import Unreadable

T = TypeVar("T")

_BLOCK_BYTES = 2**20

_GROUP_SIZE = 32 * 2**20
_WIDE = 1000  # columns, beyond which a file's index can outgrow its rows
_INDEX_ENTRY = 1024  # bytes for each column of each row group, held until the file is closed
_ARRAY = 256  # bytes that an array takes beside its cells
_CELL = 16  # bytes at most, for a cell that is empty


class ParquetReader(Reader[ArrowBlock]):
    """A piece has the row groups whose share of the file's bytes starts in it."""

    def check(self, files: list[InputFile], named: Container[object]) -> None:
        options = self.reading.storage_options
        refuse_logged_tables([f for f in files if f.location and f.name not in named], options)
        refuse_mixed((file.name for file in files), self.reading)
        typed = [name for name, _ in self.reading.types if "." not in name]
        missing = [*(self.reading.columns or ()), *typed]
        if not missing or not all(map(can_seek, files)):  # `read` holds those to every column
            return
        for file in reversed(files):  # a table gains columns, so the last most often has them all
            present = self._from_footer(
                file, lambda table: as_named(table.schema_arrow.names, self.reading)
            )
            present += tuple(folder_columns(file.name, self.reading))
            if not (missing := [name for name in missing if name not in present]):
                return
        raise no_column(missing[0], present).at(files[0].name, None).error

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
        return self._from_footer(file, lambda table: _shares(table.metadata, file.size or 0)[:-1])

    def _from_footer(self, file: InputFile, take: Callable[[Any], T]) -> T:
        try:
            with opened(file, self.reading.storage_options) as raw:
                return take(_open(raw))
        except Unreadable as error:
            raise error.at(file.name, None) from error.__cause__

    @contextmanager
    def _seekable(self, file: InputFile, gauge: Gauge) -> Iterator[IO[bytes]]:
        """The index is at the end, so what can only be read once is first copied."""
        if can_seek(file):
            with opened(file, self.reading.storage_options) as raw:
                yield raw
            return
        with temporary_file() as copy:
            copy.writelines(fetch(file, 0, None, self.reading.storage_options, 2**20, gauge))
            yield copy

    def read(
        self, piece: Piece, gauge: Gauge, fields: Sequence[Field] = ()
    ) -> Generator[ArrowBlock]:
        file, row = piece.file, None
        try:
            with self._seekable(file, gauge) as raw:
                table = _open(raw)
                metadata, folders = table.metadata, folder_columns(file.name, self.reading)
                names = self._names(file, table.schema_arrow, folders, fields)
                # A transform is to get the same types from every file.
                is_coded = fields and not after_transforms(self.reading.steps)
                coded = _coded(metadata, names.values()) if is_coded else None
                tables = [
                    _open(raw, metadata=metadata, read_dictionary=coded, **unit)
                    for unit in _time_units(metadata)
                ]
                row = 1
                for number, (start, end) in enumerate(pairwise(_shares(metadata, file.size or 0))):
                    group = metadata.row_group(number)
                    if piece.end is not None and not piece.start <= start < piece.end:
                        row += group.num_rows
                        continue
                    for batch in _batches(tables, number, names, folders, bool(fields)):
                        if gauge[STOP]:
                            raise Halt
                        yield ArrowBlock(batch, file.name, row)
                        row += len(batch)
                    count_read(gauge, (end - start) * can_seek(file))  # a copy was counted
        except Unreadable as error:
            raise error.at(file.name, row) from error.__cause__

    def _names(
        self, file: InputFile, schema: Any, folders: dict[str, Any], fields: Sequence[Field]
    ) -> dict[str, str | None]:
        """The columns to read, each with its name in this file, if the file has it."""
        stored = dict(zip(as_named(schema.names, self.reading), schema.names, strict=True))
        names = {name: stored.get(name) for name in self.reading.columns or stored | folders}
        for name, own in names.items():
            if own is None and name not in folders and not can_seek(file):
                raise no_column(name, stored | folders)
            if own is not None and schema.get_field_index(own) < 0:
                raise Unreadable(f"two columns are called {brief(name)}; pass columns= without it")
        if not fields or self.reading.located:
            return names
        return {it: names[it] for it in needed_columns(names, (*fields, *dict(self.reading.types)))}

    def records(self, block: ArrowBlock, failed: Failed) -> Chunk:
        try:
            return block.chunk(dicts_of(block.batch), range(len(block)))
        except NO_PYTHON_FORM:
            pass  # find the rows at fault
        records, lines = [], []
        for row in range(len(block)):
            try:
                records += dicts_of(block.batch[row : row + 1])
                lines.append(row)
            except NO_PYTHON_FORM as error:
                problem = f"a value has no Python form ({error}); leave it out with columns="
                failed(bad_record(problem, block.place(row), None, error))
        return block.chunk(records, lines)

    def named_columns(self, block: ArrowBlock, names: list[str]) -> Columns | None:
        batch = block.batch
        try:
            columns = [column_of(batch, name) for name in names]
        except NO_PYTHON_FORM:
            return None

        def record(row: int) -> Any:
            return self.records(block.part(row, row + 1), fail).records[0]

        return Columns(len(batch), columns, (), record, block.place)


def _open(raw: IO[bytes], **options: Any) -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise Unreadable("Parquet needs pyarrow; install amr with its [arrow] extra") from error
    with _damage():
        return pyarrow.parquet.ParquetFile(
            raw, pre_buffer=False, page_checksum_verification=True, **options
        )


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


def _coded(metadata: Any, names: Container[str | None]) -> list[str]:
    """Columns of text so repetitive that it pays to keep them as codes."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    return [
        column.path_in_schema
        for at, column in enumerate(
            map(groups[0].column, range(metadata.num_columns)) if groups else ()
        )
        if column.path_in_schema in names
        and column.physical_type == "BYTE_ARRAY"
        and column.total_uncompressed_size < 4 * column.num_values  # plain text takes more
        # pyarrow cannot read these as codes, and a writer may fall back on them in any group.
        and not any("DELTA" in name for group in groups for name in group.column(at).encodings)
    ]


def _time_units(metadata: Any) -> list[dict[str, str]]:
    """INT96 spans all years to the nanosecond. No one Arrow type does, so it is read in two."""
    has_int96 = any(column.physical_type == "INT96" for column in metadata.schema)
    return [{"coerce_int96_timestamp_unit": unit} for unit in ("us", "ns")[: 1 + has_int96]]


def _batches(
    tables: list[Any],
    number: int,
    names: dict[str, str | None],
    folders: dict[str, Any],
    as_columns: bool,
) -> Iterator[Any]:
    import pyarrow

    group, stored = tables[0].metadata.row_group(number), [*{*names.values()} - {None}]
    rows = _BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1)
    rows = min(max(16 * rows, 1), ROWS_OF_COLUMNS) if as_columns else min(max(rows, 1), ROWS)
    coarse, fine = tables[0].schema_arrow, tables[-1].schema_arrow
    int96 = [name for name in stored if coarse.field(name) != fine.field(name)]
    with _damage():
        # The job's workers are its parallelism, so pyarrow is to start no threads of its own.
        in_nanos = (
            tables[-1].iter_batches(rows, [number], int96, use_threads=False) if int96 else iter(())
        )
        for batch in tables[0].iter_batches(rows, [number], stored, use_threads=False):
            arrays = {name: batch.column(name) for name in stored}
            if int96:
                nanos = next(in_nanos)
                arrays |= {name: _exact(name, arrays[name], nanos.column(name)) for name in int96}
            columns = [
                pyarrow.repeat(folders.get(name), len(batch)) if own is None else arrays[own]
                for name, own in names.items()
            ]
            yield pyarrow.record_batch(columns, list(names))


def _exact(name: str | None, micros: Any, nanos: Any) -> Any:
    """Whichever reading of an INT96 column lost nothing. Far times overflow alike in both."""
    if micros.cast(nanos.type, safe=False) == nanos:
        return micros
    try:
        micros.cast(nanos.type)
    except ValueError:
        raise Unreadable(
            f"column {name!r} has times finer than a microsecond, and also times outside the years "
            "1678 to 2261, and no type holds both; leave it out with columns="
        ) from None
    return nanos


class ParquetWriter(RowWriter):
    typed = True

    @classmethod
    def check(cls, path: str) -> None:
        if compression_of(path):
            raise ValueError("Parquet is compressed within the file; end its name in .parquet")
        check_arrow()

    def write(self, file: IO[bytes], batches: Iterable[Any], survey: Survey, room: int) -> None:
        from concurrent.futures import ThreadPoolExecutor  # a worker starts without it

        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = schema_of(survey)
        width = sum(map(_width, schema.types))
        most_rows = max(room // (_CELL * width), 1)
        group_size = min(room // 2, _GROUP_SIZE * (1 + width // _WIDE))

        def tables_of(batch: Any) -> Iterator[Any]:
            if not isinstance(batch, tuple):
                yield batch
                return
            for at in range(0, len(batch[0]), most_rows):
                keys, rows = (each[at : at + most_rows] for each in batch)
                yield table_of(keys, rows, survey, schema)

        with (
            pq.ParquetWriter(file, schema, compression="zstd") as writer,
            ThreadPoolExecutor(1, "amr-parquet") as encoder,  # of one group, as the next is made
        ):
            tables, size, groups, earlier = [], 0, 1, None
            for table in chain.from_iterable(map(tables_of, batches)):
                if width > _WIDE and (groups + 1) * width * _INDEX_ENTRY > room:
                    raise Error(
                        f"the rows have {width:,} columns, too many for Parquet within memory=; "
                        "raise that, put the sparse fields in one dict, or write JSON lines"
                    )
                tables.append(table)
                size += table.nbytes + width * _ARRAY
                if size >= group_size:
                    if earlier:
                        earlier.result()
                    earlier = encoder.submit(writer.write_table, pa.concat_tables(tables))
                    tables, size, groups = [], 0, groups + 1
            if earlier:
                earlier.result()
            if tables:
                writer.write_table(pa.concat_tables(tables))


def _width(kind: Any) -> int:
    """How many columns Parquet makes of a type."""
    return sum(_width(kind.field(at).type) for at in range(kind.num_fields)) or 1
