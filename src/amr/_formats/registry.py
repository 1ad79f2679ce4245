"""The formats. Each is a module with a reader, and writers if amr writes it, and a line here.

A format's name is that of its function in `amr`, whose parameters are its options.
"""

import inspect
from functools import cache
from typing import Any, NamedTuple

from amr._formats.base import Reader
from amr._formats.csv import CsvReader, CsvWriter, TsvWriter
from amr._formats.file import FileReader
from amr._formats.jsonl import JsonReader, JsonWriter
from amr._formats.lines import LineReader
from amr._formats.log import LogReader
from amr._formats.parquet import ParquetReader, ParquetWriter
from amr._formats.writing import FunctionWriter, Line, RowWriter
from amr._model import sources
from amr._model.sources import Reading, TextOptions
from amr._storage.opening import suffix_of


class Format(NamedTuple):
    reader: type[Reader[Any]]
    writers: tuple[type[RowWriter], ...] = ()  # it is also known by their suffixes


FORMATS = {
    "lines": Format(LineReader),
    "log": Format(LogReader),
    "jsonl": Format(JsonReader, (JsonWriter,)),
    "csv": Format(CsvReader, (TsvWriter, CsvWriter)),
    "parquet": Format(ParquetReader, (ParquetWriter,)),
    "files": Format(FileReader),
}
WRITERS = {writer.name: writer for format in FORMATS.values() for writer in format.writers}


def reader_for(reading: Reading) -> Reader[Any]:
    """A table's blocks are as Parquet's. Objects are never in blocks, so any reader will do."""
    return FORMATS.get(reading.format, FORMATS["parquet"]).reader(reading)


def format_of(path: str) -> str:
    """The format to read a file in, by its suffix."""
    writer = _by_suffix(path)
    return next((name for name, format in FORMATS.items() if writer in format.writers), "lines")


@cache
def options_of(format: str) -> frozenset[str]:
    if format not in FORMATS:
        return frozenset()
    names = set(inspect.signature(getattr(sources, format)).parameters)
    if "options" in names:
        names |= TextOptions.__annotations__.keys()
    return frozenset(names - {"paths", "options"})


def writer_for(format: str | Line | None, path: str, escape_formulas: bool) -> RowWriter:
    if callable(format):
        return FunctionWriter(line=format)
    writer = _by_suffix(path) if format is None else WRITERS.get(format)
    if writer is None and format is None:
        suffixes = ", ".join(each.suffixes[0] for each in WRITERS.values())
        raise ValueError(
            f"the suffix of {path!r} names no format; end it in one of {suffixes}, or pass format="
        )
    if writer is None:
        raise ValueError(
            f"format must be one of {list(WRITERS)} or a function of (key, value), not {format!r}"
        )
    writer.check(path)
    return writer(escape_formulas)


def _by_suffix(path: str) -> type[RowWriter] | None:
    return next((each for each in WRITERS.values() if suffix_of(path) in each.suffixes), None)
