"""Results as lines of text."""

import csv
import io
import json
import os
from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

from amr._storage import compression_of

Line = Callable[[Any, Any], str]

_TSV_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".tsv": "tsv", ".csv": "csv"}


class Format(NamedTuple):
    line: Line  # without its line end
    header: str = ""


def choose_format(format: str | Line | None, path: str, escape_formulas: bool) -> Format:
    if callable(format):
        return Format(format)
    if format is None:
        stem = os.path.splitext(path)[0] if compression_of(path) else path
        format = _SUFFIXES.get(os.path.splitext(stem)[1].lower())
        if format is None:
            raise ValueError(
                f"the suffix of {path!r} names no format; end it in .jsonl, .tsv or .csv, "
                "or pass format="
            )
    if format == "csv":
        return Format(_safe_csv_line if escape_formulas else _csv_line, "key,value\n")
    if format in ("jsonl", "tsv"):
        return Format(_json_line if format == "jsonl" else _tsv_line)
    raise ValueError(
        f'format must be "jsonl", "tsv", "csv" or a function of (key, value), not {format!r}'
    )


def _for_json(value: Any) -> Any:
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, (UUID, Decimal, os.PathLike)):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (set, frozenset)):
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=repr)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    raise TypeError(
        f"a {type(value).__name__} has no text form here; convert it in the reducer, "
        "or pass format=lambda key, value: ..."
    )


_json = json.JSONEncoder(ensure_ascii=False, default=_for_json).encode


def cell(value: Any) -> str:
    """Text as it is, nothing for `None`, and anything else as JSON has it."""
    if type(value) is int:
        return str(value)
    if value is None:
        return ""
    if not isinstance(value, (str, int, float, list, tuple, dict)):
        value = _for_json(value)
    return str.__str__(value) if isinstance(value, str) else _json(value)


def _json_line(key: Any, value: Any) -> str:
    return _json({"key": key, "value": value})


def _tsv_line(key: Any, value: Any) -> str:
    return f"{_escaped(cell(key))}\t{_escaped(cell(value))}"


def _escaped(text: str) -> str:
    return text if text.isprintable() and "\\" not in text else text.translate(_TSV_ESCAPES)


def _csv_line(key: Any, value: Any) -> str:
    line = io.StringIO()
    csv.writer(line).writerow([cell(key), cell(value)])
    return line.getvalue().removesuffix("\r\n")


def _safe_csv_line(key: Any, value: Any) -> str:
    return _csv_line(_as_text(key), _as_text(value))


def _as_text(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text. Numbers stay numbers."""
    if isinstance(value, (int, float, Decimal)):
        return value
    text = cell(value)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
