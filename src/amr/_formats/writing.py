"""The formats that results are written in, and their lines of text."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, NamedTuple

from amr._rows.arrow import check_arrow
from amr._rows.shape import Row
from amr._rows.text import cell as cell
from amr._rows.text import for_json, simpler
from amr._storage.opening import compression_of

Line = Callable[[Any, Any], str]

_TSV_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_MISLEADING = re.compile(r"[,;|\t]|^[\s\ufeff]")  # like another delimiter, padding or a BOM
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".tsv": "tsv",
    ".csv": "csv",
    ".parquet": "parquet",
}


class Format(NamedTuple):
    name: str | None  # None for the user's own function
    escape_formulas: bool = True
    line: Line | None = None

    @property
    def header(self) -> str:
        """What comes before pairs."""
        return "key,value\n" if self.name == "csv" else ""

    def pairs(self, keys: Sequence[Any], values: Sequence[Any]) -> bytes:
        pairs = zip(keys, values, strict=True)
        if self.line is not None:
            return _encoded(_checked(self.line(key, value)) for key, value in pairs)
        if self.name == "jsonl":
            return _json_lines([{"key": key, "value": value} for key, value in pairs], spaced=True)
        if self.name == "tsv":  # a line for each, as `cut`, `sort` and Hadoop expect
            return _encoded(f"{_escaped(key)}\t{_escaped(value)}\n" for key, value in pairs)
        return self._table(pairs)

    def heading(self, columns: Sequence[str]) -> bytes:
        """What comes before rows."""
        return b"" if self.name == "jsonl" or not columns else self._table([columns], guarded=True)

    def rows(self, columns: Sequence[str], rows: list[Row]) -> bytes:
        if self.name == "jsonl":
            return _json_lines(rows, spaced=False)
        return self._table((map(row.get, columns) for row in rows), guarded=len(columns) == 1)

    def _table(self, rows: Iterable[Iterable[Any]], guarded: bool = False) -> bytes:
        """Readers tell the dialect by the header or a lone column, so those are `guarded`."""
        as_cell = _safe_cell if self.escape_formulas else cell
        mark, lines = "\t" if self.name == "tsv" else ",", list[str]()
        # It quotes a cell for the characters of its line end, so that must have both.
        usual, quoting = (
            csv.writer(
                SimpleNamespace(write=lines.append),
                delimiter=mark,
                lineterminator="\r\n",
                quoting=how,
            )
            for how in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        )
        for row in rows:
            cells = list(map(as_cell, row))
            (quoting if guarded and any(map(_MISLEADING.search, cells)) else usual).writerow(cells)
            if not "".join(cells).strip() and lines[-1][0] != '"':  # it would pass for a blank line
                lines[-1] = f'"{cells[0]}"{lines[-1][len(cells[0]) :]}'
        return _encoded(line[:-2] + "\n" for line in lines)


def choose_format(format: str | Line | None, path: str, escape_formulas: bool) -> Format:
    if callable(format):
        return Format(None, line=format)
    if format is None:
        stem = os.path.splitext(path)[0] if compression_of(path) else path
        format = _SUFFIXES.get(os.path.splitext(stem)[1].lower())
        if format is None:
            raise ValueError(
                f"the suffix of {path!r} names no format; end it in .jsonl, .tsv, .csv or "
                ".parquet, or pass format="
            )
    if format not in _SUFFIXES.values():
        raise ValueError(
            'format must be "jsonl", "tsv", "csv", "parquet" or a function of (key, value), '
            f"not {format!r}"
        )
    if format == "parquet":
        if compression_of(path):
            raise ValueError("Parquet is compressed within the file; end its name in .parquet")
        check_arrow()
    return Format(format, escape_formulas)


def _encoded(lines: Iterable[str]) -> bytes:
    # A lone surrogate, which UTF-8 cannot hold, becomes the escape that JSON has for it.
    return "".join(lines).encode("utf-8", "backslashreplace")


def _checked(line: object) -> str:
    if not isinstance(line, str):
        raise TypeError(f"it must return a str, not {type(line).__name__}")
    return line if line.endswith("\n") else line + "\n"


def _json_lines(rows: list[Row], spaced: bool) -> bytes:
    import msgspec

    def encode(rows: list[Row]) -> bytes:
        data = msgspec.json.Encoder().encode_lines(rows)
        if not spaced:
            return data
        return b"".join([msgspec.json.format(line, indent=0) + b"\n" for line in data.splitlines()])

    # msgspec has forms of its own for other types, such as sets in no order, and bytes in Base64.
    with suppress(TypeError, ValueError, RecursionError):
        if msgspec.to_builtins(rows, str_keys=True) == rows:
            return encode(rows)
    rows = list(map(for_json, rows))
    try:
        return encode(rows)
    except UnicodeEncodeError:
        if len(rows) > 1:
            return b"".join(_json_lines([row], spaced) for row in rows)
    separators = (", ", ": ") if spaced else (",", ":")
    return _encoded([json.dumps(rows[0], ensure_ascii=False, separators=separators), "\n"])


def _escaped(value: Any) -> str:
    text = cell(value)
    return text if text.isprintable() and "\\" not in text else text.translate(_TSV_ESCAPES)


def _safe_cell(value: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running text. Numbers stay numbers."""
    text = value if type(value) is str else cell(value)
    if not text.startswith(_FORMULA_STARTS) or isinstance(simpler(value), (int, float, Decimal)):
        return text
    return text if _NEGATIVE_NUMBER.fullmatch(text) else f"'{text}"
