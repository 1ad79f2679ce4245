"""Rows as lines of text, for a file or for stdout."""

from collections.abc import Sequence
from typing import Any

from amr._base.errors import Place
from amr._formats.writing import RowWriter, encoded
from amr._operators.errors import task_error
from amr._rows.shape import Row


def as_text(writer: RowWriter, columns: list[str], keys: Sequence[Any], rows: list[Row]) -> bytes:
    """If the rows cannot be written, it finds the key at fault."""
    try:
        return encoded(writer.lines(columns, rows))
    except Exception as error:
        if len(keys) == 1:
            raise task_error("format", writer.line, error, Place(key=keys[0])) from error
    pairs = zip(keys, rows, strict=True)
    return b"".join([as_text(writer, columns, [key], [row]) for key, row in pairs])
