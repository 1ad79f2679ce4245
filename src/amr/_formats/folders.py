"""Folders called `name=value`, in which Hive, Spark and DuckDB keep a table's partition columns.

Each is a column of the files below it, unless a record has that field itself.
"""

import re
from array import array
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from amr._base.errors import InputError
from amr._base.urls import is_web
from amr._fields.columns import Column, Columns, Numbers, Text
from amr._formats.names import is_alike
from amr._model.sources import Reading

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?(\d\d?|[1-9]\d{,17})", re.A)  # month=01 is one, and zip=01234 is not


def folder_columns(path: str, reading: Reading) -> dict[str, Any]:
    """Cells of CSV are text. In formats that have numbers, digits are an `int`."""
    found: dict[str, Any] = {}
    path = path.partition("?")[0] if is_web(path) else path
    for folder in path.split("/")[:-1] if "=" in path else ():
        from urllib.parse import unquote

        name, equals, text = map(unquote, folder.partition("="))
        name = next((wanted for wanted in reading.wanted if is_alike(wanted, name)), name)
        if name and equals and (reading.columns is None or name in reading.columns):
            is_text = reading.format == "csv" or name in dict(reading.types)
            is_number = not is_text and _INTEGER.fullmatch(text)
            found[name] = int(text) if is_number else None if text == _NULL else text
    return found


def refuse_mixed(paths: Iterable[str], reading: Reading) -> None:
    """One column must not be a number in some files and text in others."""
    kinds: dict[str, type] = {}
    for path in paths:
        for name, value in folder_columns(path, reading).items():
            if value is not None and kinds.setdefault(name, type(value)) is not type(value):
                raise InputError(
                    f"some folders called {name}=... hold numbers and some text; "
                    f"pass types={{{name!r}: str}}",
                    path,
                )


def filler(columns: dict[str, Any]) -> Callable[[Any], Any]:
    """A function that adds them to a record in place, and returns it."""

    def fill(record: Any) -> Any:
        if type(record) is dict:
            for name, value in columns.items():
                record.setdefault(name, value)
        return record

    return fill


def with_folders(block: Columns, names: list[str], folders: dict[str, Any]) -> Columns | None:
    """None if the file has such a field too, since some of its records may lack it."""
    if not folders:
        return block
    columns, fill = list(block.columns), filler(folders)
    for at, name in enumerate(names):
        if name in folders:
            if columns[at] is not None:
                return None
            columns[at] = _constant(folders[name], block.count)
    return replace(block, columns=columns, record=lambda row: fill(block.record(row)))


def _constant(value: str | int | None, count: int) -> Column:
    if isinstance(value, int):
        return Numbers(memoryview(array("q", [value]) * count))
    if value is None or not value.isprintable():  # which may be a name that is no UTF-8
        return [value] * count
    edges = memoryview(array("i", [0, len(data := value.encode())]))
    return Text(data, edges[:1], edges[1:], None, memoryview(array("i", [0]) * count))
