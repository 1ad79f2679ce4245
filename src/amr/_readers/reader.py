"""The reader of each format."""

from typing import Any

from amr._model.sources import Reading
from amr._readers.base import Reader
from amr._readers.csv import CsvReader
from amr._readers.file import FileReader
from amr._readers.jsonl import JsonReader
from amr._readers.lines import LineReader
from amr._readers.parquet import ParquetReader

_READERS: dict[str, type[Reader[Any]]] = {
    "lines": LineReader,
    "jsonl": JsonReader,
    "csv": CsvReader,
    "parquet": ParquetReader,
    "files": FileReader,
    "objects": LineReader,  # which are never in blocks
}


def reader_for(reading: Reading) -> Reader[Any]:
    return _READERS[reading.format](reading)
