"""Results as a person reads them on a terminal."""

import math
import os
from collections.abc import Sequence
from typing import IO, Any

from rich.bar import Bar
from rich.console import Console, OverflowMethod
from rich.table import Table
from rich.text import Text

from amr._base.errors import visible
from amr._cli.query import Pair, Query
from amr._rows.text import cell

_LONGEST_BAR = 60
_NARROWEST = 8  # that text is cut or folded to


def console_of(terminal: IO[bytes]) -> Console:
    text = open(terminal.fileno(), "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    return Console(file=text, width=size_of(terminal)[0])


def size_of(terminal: IO[bytes]) -> tuple[int, int]:
    columns, lines = os.get_terminal_size(terminal.fileno())
    return columns or 80, lines or 24


def table_of(query: Query, pairs: list[Pair], width: int, cut: bool) -> Table:
    """The first column of numbers has bars. Long text is `cut` or folded, and numbers never are."""
    shape, rows = query.printed, query.rows(pairs)
    names, keys = shape.header, len(shape.key_names)
    table = Table(box=None, pad_edge=False, show_header=not shape.whole)
    overflow: OverflowMethod = "ellipsis" if cut else "fold"
    cells: list[list[Text | Bar]] = []
    least, has_bars = 0, False
    for at, name in enumerate(names):
        title, column = visible(name), [row[name] for row in rows]
        if at < keys or not _are_numbers(column):
            table.add_column(Text(title, no_wrap=cut), overflow=overflow)
            cells.append([Text(_label(value, at), no_wrap=cut) for value in column])
            least += _NARROWEST + 2
            continue
        figures = _figures(column)
        table.add_column(Text(title), justify="right", no_wrap=True)
        cells.append(list(map(Text, figures)))
        least += max(map(len, [title, *figures])) + 2
        if not has_bars:
            lengths = [value if value is not None and 0 < value < 1e308 else 0 for value in column]
            largest = max(lengths, default=0) or 1
            table.add_column(max_width=_LONGEST_BAR // 3 if names[at + 1 :] else _LONGEST_BAR)
            cells.append([Bar(1, 0, length / largest, color="cyan") for length in lengths])
            least, has_bars = least + _NARROWEST + 2, True
    table.width = least if least > width else None
    for row in zip(*cells, strict=True):
        table.add_row(*row)
    return table


def print_table(query: Query, pairs: list[Pair], terminal: IO[bytes]) -> None:
    console = console_of(terminal)
    table = table_of(query, pairs, console.width, cut=query.top is not None)
    console.width = table.width or console.width  # what cannot fit, the terminal wraps
    console.print(table)


def _are_numbers(column: Sequence[Any]) -> bool:
    return all(isinstance(it, int | float | None) and not isinstance(it, bool) for it in column)


def _figures(column: Sequence[Any]) -> list[str]:
    """With as many decimals for each as give every one six digits, or all that it has."""
    floats = [value for value in column if isinstance(value, float) and 1e-4 <= abs(value) < 1e15]
    wanted = (f"{value:.{max(5 - math.floor(math.log10(abs(value))), 2)}f}" for value in floats)
    places = max((len(text.rstrip("0").partition(".")[2]) for text in wanted), default=0)

    def figure(value: float) -> str:
        if value and not 1e-4 <= abs(value) < 1e15:
            return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"
        return f"{value:,.{places}f}"

    return ["" if value is None else figure(value) for value in column]


def _label(value: Any, column: int) -> str:
    if column and isinstance(value, list):
        return ", ".join(_label(each, 0) for each in value)
    try:
        return visible(cell(value))
    except (TypeError, ValueError):
        return visible(repr(value))
