"""Rows into a Parquet file, a row group at a time."""

from collections.abc import Iterable, Sequence
from typing import IO, Any

from amr._base.errors import Error
from amr._rows.arrow import schema_of, table_of
from amr._rows.shape import Row
from amr._rows.survey import Survey

_GROUP_SIZE = 32 * 2**20
_WIDE = 1000  # columns, beyond which a file's index can outgrow its rows
_INDEX_ENTRY = 1024  # bytes for each column of each row group, held until the file is closed
_ARRAY = 256  # bytes that an array takes beside its cells
_CELL = 16  # bytes at most, for a cell that is empty


def write_parquet(
    file: IO[bytes], batches: Iterable[tuple[Sequence[Any], list[Row]]], survey: Survey, room: int
) -> None:
    """It holds about `room` bytes of rows at most."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = schema_of(survey)
    width = sum(map(_width, schema.types))
    most_rows = max(room // (_CELL * width), 1)
    group_size = min(room, _GROUP_SIZE * (1 + width // _WIDE))
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        tables, size, groups = [], 0, 1
        for keys, rows in batches:
            for at in range(0, len(rows), most_rows):
                if width > _WIDE and (groups + 1) * width * _INDEX_ENTRY > room:
                    raise Error(
                        f"the rows have {width:,} columns, too many for Parquet within memory=; "
                        "raise that, put the sparse fields in one dict, or write JSON lines"
                    )
                part = slice(at, at + most_rows)
                tables.append(table := table_of(keys[part], rows[part], survey, schema))
                size += table.nbytes + width * _ARRAY
                if size >= group_size:
                    writer.write_table(pa.concat_tables(tables))
                    tables, size, groups = [], 0, groups + 1
        if tables:
            writer.write_table(pa.concat_tables(tables))


def _width(kind: Any) -> int:
    """How many columns Parquet makes of a type."""
    return sum(_width(kind.field(at).type) for at in range(kind.num_fields)) or 1
