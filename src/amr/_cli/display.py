"""What a person reads: tables, summaries and errors."""

import os
import re
import sys
from typing import IO, Any

from rich.cells import cell_len, set_cell_size
from rich.filesize import decimal

from amr._cli.mappers import FieldError
from amr._model.errors import Error, TaskError
from amr._model.stats import Stats
from amr._writers.formats import cell

_EIGHTHS = " ▏▎▍▌▋▊▉"
_ERRORS_SHOWN = 3
_FLAG = re.compile(
    r"\b(encoding|errors|delimiter|skip|max_record|max_errors|temp_dir|overwrite|format|timeout|"
    r'executor|speculate|memory)=(?:True|"([\w-]+)"|(?=(\d)))?'
)


def visible(text: str) -> str:
    """Data must not move the cursor, set colours or reorder a line."""
    if text.isprintable():
        return text
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def escape_controls(lines: bytes) -> bytes:
    """For lines of a format that go to a terminal, where only their own tabs and ends may act."""
    return re.sub(r"[^\t\n]+", lambda text: visible(text[0]), lines.decode()).encode()


def _shown(value: Any) -> str:
    if _is_number(value):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"
    if isinstance(value, list):
        return ", ".join(map(_label, value))
    return _label(value)


def _label(value: Any) -> str:
    try:
        return visible(cell(value))
    except (TypeError, ValueError):
        return visible(repr(value))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _fit(text: str, width: int) -> str:
    return (
        set_cell_size(text, width - 1) + "…"
        if cell_len(text) > width
        else set_cell_size(text, width)
    )


class Table:
    """Aligned columns, printed a batch at a time. Only `--top`, with its bars, cuts a key short."""

    def __init__(self, terminal: IO[bytes], bars: bool) -> None:
        self._width = os.get_terminal_size(terminal.fileno()).columns or 80
        self._bars = bars
        self._key_width = self._value_width = 0

    def lines(self, keys: list[Any], values: list[Any]) -> bytes:
        labels, figures = list(map(_label, keys)), list(map(_shown, values))
        numbers = all(map(_is_number, values))
        widest = min(max(map(cell_len, labels)), self._width // 2)
        self._key_width = max(self._key_width, widest)
        if numbers:
            self._value_width = max(self._value_width, *map(len, figures))
        room = min(self._width - self._key_width - self._value_width - 5, 60)
        largest = max(values) if numbers else 0
        rows = []
        for label, figure, value in zip(labels, figures, values, strict=True):
            if self._bars or cell_len(label) < self._key_width:
                label = _fit(label, self._key_width)
            row = f"{label}  {figure:>{self._value_width if numbers else 0}}"
            if self._bars and 0 < largest < float("inf") and value > 0 and room > 2:
                row += "  " + _bar(value / largest * room)
            rows.append(row.rstrip() + "\n")
        return "".join(rows).encode()


def _bar(cells: float) -> str:
    whole, eighths = divmod(max(round(cells * 8), 1), 8)
    bar = ("█" * whole + _EIGHTHS[eighths]).rstrip()
    return bar if os.environ.get("NO_COLOR") else f"\x1b[36m{bar}\x1b[0m"


def summarise(stats: Stats, seconds: float, always: bool) -> None:
    """One line on a terminal. What was skipped, retried or reused is said anywhere."""
    for error in stats.errors[:_ERRORS_SHOWN]:
        _say(f"skipped {_message(error)}")
    notes = {"skipped": len(stats.errors), "retried": stats.retried, "reused": stats.reused}
    parts = [f"{count:,} {name}" for name, count in notes.items() if count]
    if not (parts or always):
        return
    parts += [f"{visible(name)} {count:,}" for name, count in stats.counters.items()]
    size = f" ({decimal(stats.bytes)})" if stats.bytes else ""
    results = _count(stats.keys, "key") if stats.keys else _count(stats.pairs, "pair")
    head = f"{_count(stats.records, 'record')}{size} → {results} in {seconds:.1f} s"
    print(", ".join([head, *parts]), file=sys.stderr)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def report(error: Exception) -> None:
    if isinstance(error, TaskError) and error.cause and error.cause.__traceback__:
        for line in error.traceback.splitlines():
            print(visible(line), file=sys.stderr)
    for line in [_message(error), *map(as_flags, getattr(error, "__notes__", []))]:
        _say(line)


def _message(error: Exception) -> str:
    if isinstance(error, Error) and isinstance(error.cause, FieldError):
        return f"{error.path}, line {error.line}: {error.cause}"
    return str(error) if isinstance(error, TaskError) else as_flags(str(error))


def as_flags(message: str) -> str:
    """The library's messages name options. Here they are flags."""

    def flag(match: re.Match[str]) -> str:
        value = f" {match[2]}" if match[2] else " " if match[3] else ""
        return f"--{match[1].replace('_', '-')}{value}"

    return _FLAG.sub(flag, message)


def _say(message: str) -> None:
    print(f"amr: {visible(message)}", file=sys.stderr)
