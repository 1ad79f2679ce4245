"""The formats. Each is a module with a reader, and writers if amr writes it, and a line here.

A format's name is that of its function in `amr`, whose parameters are its options. Its module
is imported when its reader or writer is asked for, so code on the loop loads `module_of` it first.
"""

import inspect
from importlib import import_module
from typing import Any, NamedTuple

from amr._formats.base import Reader
from amr._formats.writing import FunctionWriter, Line, RowWriter
from amr._model import sources
from amr._model.sources import Reading, TextOptions
from amr._storage.opening import suffix_of


class Part(NamedTuple):
    """A reader or a writer."""

    module: str
    name: str  # of its class
    suffixes: tuple[str, ...] = ()  # of what it writes, by which its format is also known

    def imported(self) -> Any:
        return getattr(import_module(self.module), self.name)


FORMATS = {
    "lines": Part("amr._formats.lines", "LineReader"),
    "log": Part("amr._formats.log", "LogReader"),
    "jsonl": Part("amr._formats.jsonl", "JsonReader"),
    "csv": Part("amr._formats.csv", "CsvReader"),
    "parquet": Part("amr._formats.parquet", "ParquetReader"),
    "files": Part("amr._formats.file", "FileReader"),
}
WRITERS = {
    "jsonl": Part("amr._formats.jsonl", "JsonWriter", (".jsonl", ".ndjson")),
    "tsv": Part("amr._formats.csv", "TsvWriter", (".tsv",)),
    "csv": Part("amr._formats.csv", "CsvWriter", (".csv",)),
    "parquet": Part("amr._formats.parquet", "ParquetWriter", (".parquet",)),
}
# A table's blocks are as Parquet's. Objects are never in blocks, so any reader will do.
_READERS = FORMATS | {"table": FORMATS["parquet"], "objects": FORMATS["files"]}


def module_of(format: str) -> str:
    return _READERS[format].module


def reader_for(reading: Reading) -> Reader[Any]:
    reader: type[Reader[Any]] = _READERS[reading.format].imported()
    return reader(reading)


def format_of(path: str) -> str:
    """The format to read a file in, by its suffix."""
    module = writer.module if (writer := _by_suffix(path)) else None
    return next((name for name, reader in FORMATS.items() if reader.module == module), "lines")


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
    kind: type[RowWriter] = writer.imported()
    kind.check(path)
    return kind(escape_formulas)


def _by_suffix(path: str) -> Part | None:
    return next((each for each in WRITERS.values() if suffix_of(path) in each.suffixes), None)
