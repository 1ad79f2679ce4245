"""The reader of each format."""

from typing import Any

from amr._formats.base import Reader
from amr._formats.csv import CsvReader
from amr._formats.file import FileReader
from amr._formats.jsonl import JsonReader
from amr._formats.lines import LineReader
from amr._formats.parquet import ParquetReader
from amr._model.sources import Reading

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
