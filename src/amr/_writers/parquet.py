"""Rows into a Parquet file, a row group at a time."""

from collections.abc import Iterable, Sequence
from typing import IO, Any

from amr._model.arrow import schema_of, table_of
from amr._model.rows import Row
from amr._model.survey import Survey

_GROUP_SIZE = 32 * 2**20


def write_parquet(
    file: IO[bytes], batches: Iterable[tuple[Sequence[Any], list[Row]]], survey: Survey, room: int
) -> None:
    """It holds about `room` bytes of rows at most."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = schema_of(survey)
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        tables, size = [], 0
        for keys, rows in batches:
            tables.append(table := table_of(keys, rows, survey, schema))
            size += table.nbytes
            if size >= min(room, _GROUP_SIZE):
                writer.write_table(pa.concat_tables(tables))
                tables, size = [], 0
        if tables:
            writer.write_table(pa.concat_tables(tables))
