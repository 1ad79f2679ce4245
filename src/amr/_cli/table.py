"""Results as a person reads them on a terminal."""

import math
import os
from collections.abc import Sequence
from typing import IO, Any

from rich.cells import cell_len, set_cell_size

from amr._rows.text import cell
from amr._stats.words import visible

_EIGHTHS = " ▏▎▍▌▋▊▉"
_GAP = "  "
_SHORTEST_BAR, _LONGEST_BAR = 3, 60
_NARROWEST = 8  # that text is cut to


class TerminalTable:
    """Aligned columns, of which the first `keys` hold text. It can be printed a batch at a time."""

    def __init__(self, terminal: IO[bytes], header: Sequence[str] | None, keys: int) -> None:
        self._width = os.get_terminal_size(terminal.fileno()).columns or 80
        self._header, self._keys = header, keys
        self._widths: dict[int, int] = {}

    def lines(self, rows: Sequence[Sequence[Any]], bars: bool, cut: bool) -> list[str]:
        """With `bars`, the first column of numbers has them. With `cut`, keys are made to fit."""
        header, self._header = self._header, None
        columns = list(zip(*rows, strict=True)) or [()] * len(header or ())
        numeric = [at >= self._keys and _are_numbers(each) for at, each in enumerate(columns)]
        texts = [
            _figures(column) if numeric[at] else [_label(value, at) for value in column]
            for at, column in enumerate(columns)
        ]
        if header:
            texts = [[visible(name), *text] for name, text in zip(header, texts, strict=True)]
        widths = self._measure(texts, cut)
        for at, width in enumerate(widths):
            fit = str.rjust if numeric[at] else _fit if cut and at < self._keys else _pad
            texts[at] = [fit(text, width) for text in texts[at]]
        room = min(self._width - 1 - sum(width + len(_GAP) for width in widths), _LONGEST_BAR)
        if bars and any(numeric) and room >= _SHORTEST_BAR:
            at = numeric.index(True)
            room = min(room, _LONGEST_BAR // 3) if columns[at + 1 :] else room
            texts.insert(at + 1, [" " * room] * bool(header) + _bars(columns[at], room))
        return [_GAP.join(row).rstrip() for row in zip(*texts, strict=True)]

    def _measure(self, texts: list[list[str]], cut: bool) -> list[int]:
        widths = [max(map(cell_len, column)) for column in texts]
        left = self._width - 1 - sum(widths[self._keys :]) - len(_GAP) * len(widths)
        share = min(left, self._width // 2) if cut else self._width // 2
        most = self._width  # narrow keys leave their room to the wide ones
        while most > _NARROWEST and sum(min(w, most) for w in widths[: self._keys]) > share:
            most -= 1
        for at, width in enumerate(widths):
            width = min(width, most) if at < self._keys else min(width, self._width)
            self._widths[at] = max(self._widths.get(at, 0), width)
        return [self._widths[at] for at in range(len(widths))]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _are_numbers(column: Sequence[Any]) -> bool:
    return all(value is None or _is_number(value) for value in column)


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


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _fit(text: str, width: int) -> str:
    return set_cell_size(text, width - 1) + "…" if cell_len(text) > width else _pad(text, width)


def _bars(column: Sequence[Any], room: int) -> list[str]:
    lengths = [value if value is not None and 0 < value < 1e308 else 0 for value in column]
    largest = max(lengths, default=0)
    return [_bar(length / largest, room) if length else " " * room for length in lengths]


def _bar(share: float, room: int) -> str:
    whole, eighths = divmod(max(round(share * room * 8), 1), 8)
    bar = ("█" * whole + _EIGHTHS[eighths]).rstrip()
    coloured = bar if os.environ.get("NO_COLOR") else f"\x1b[36m{bar}\x1b[0m"
    return coloured + " " * (room - len(bar))
