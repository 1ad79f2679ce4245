"""The top of a CSV file: its names, and how its rows are written."""

import codecs
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, count, dropwhile, islice
from operator import not_
from typing import Any, NamedTuple

from amr._base.errors import brief
from amr._formats import text
from amr._formats.base import block_encoding
from amr._kernel.pure import tokeniser as twin
from amr._kernel.pure.tokeniser import BETWEEN_ROWS, Dialect
from amr._model.sources import Reading
from amr._storage.opening import suffix_of
from amr._storage.unreadable import Unreadable

SKIP = "if lines stand above the header, pass skip= their number"
NAMES = "if the file has no header, pass names="

_DELIMITERS = ",;\t|"
_MOST_COLUMNS = 1_000_000
_ROWS_SEEN = 40  # below a header of one column, for a table that it may be the title of
_NUMBER = re.compile(r"\s*[-+]?\d[\d.,]*\s*")


class Header(NamedTuple):
    names: tuple[str, ...]
    dialect: Dialect


def tokeniser_for(dialect: Dialect) -> Any:
    return text.tokeniser if (dialect.delimiter + (dialect.escape or "")).isascii() else twin


class Top:
    """Looks ahead in a file's blocks of lines. `line` and `size` count what it has dropped."""

    def __init__(self, blocks: Iterator[bytes], reading: Reading) -> None:
        self.line = self.size = 0
        self.reading = reading
        self._blocks = blocks
        self._held: deque[memoryview] = deque()
        self.fault: Unreadable | None = None  # met in looking ahead, so not yet due

    def _more(self) -> Iterator[memoryview]:
        try:
            for block in self._blocks:
                self._held.append(memoryview(block))
                yield self._held[-1]
        except Unreadable as error:
            self.fault = error

    def rows(self, dialect: Dialect, wait: bool = True) -> Iterator[bytes]:
        """Those ahead, up to any that does not end. Without `wait`, only from what was read."""
        scan, state, parts, size = tokeniser_for(dialect).scan, BETWEEN_ROWS, [], 0
        for view in chain(list(self._held), self._more() if wait else ()):
            while view:
                end, state = scan(view, dialect, state, True)
                parts.append(view[: end or None])
                view, size = view[len(parts[-1]) :], size + len(parts[-1])
                if end:
                    yield b"".join(parts)
                    parts, size = [], 0
                elif size > self.reading.max_record:
                    return

    def next_line(self) -> bytes:
        return next(self.rows(Dialect(quoting=False)), b"")

    def drop(self, data: bytes) -> None:
        self.line += text.tokeniser.count_lines(data)
        self.size += (left := len(data))
        while left:
            view = self._held.popleft()
            if len(view) > left:
                self._held.appendleft(view[left:])
            left -= min(left, len(view))

    def rest(self) -> Iterator[bytes]:
        while self._held:
            yield bytes(self._held.popleft())
        if self.fault:
            raise self.fault
        yield from self._blocks

    def cells(self, row: bytes, dialect: Dialect) -> list[str]:
        """Good enough to count. Bytes that are no text are refused when their row is parsed."""
        return twin.cells(row.decode(dialect.encoding, "replace"), dialect)


def read_header(top: Top, path: str) -> Header | None:
    """Drop everything above the first row. A file with no text in it has no header."""
    reading = top.reading
    if text.is_utf8(reading) and top.next_line().startswith(codecs.BOM_UTF8):
        top.drop(codecs.BOM_UTF8)
    while top.line < reading.skip and (line := top.next_line()):
        top.drop(line)
    encoding = block_encoding(reading.encoding) or "utf-8"
    dialects = [
        Dialect(delimiter, reading.quoting is not False, reading.escape, False, encoding)
        for delimiter in reading.delimiter or _DELIMITERS
    ]
    if reading.names:
        return Header(reading.names, _dialect_for_names(top, dialects, len(reading.names), path))
    while (line := top.next_line()) and _is_blank(line, dialects):
        top.drop(line)
    if not line:
        if top.fault:
            raise top.fault
        return None
    dialect, row = _dialect_of_header(top, dialects, path)
    try:
        names = _own_names(_unpadded(twin.cells(text.decode(row, reading), dialect)))
    except UnicodeDecodeError as error:
        raise text.undecodable(error, reading.encoding) from error
    top.drop(row)
    if len(names) == 1 and reading.delimiter is None:
        _check_is_no_title(top, names[0], dialects)
    return Header(names, dialect)


def is_repeat(row: str, header: Header) -> bool:
    """Whether a row is the header again, as where files were joined with `cat`."""
    cells = _unpadded(twin.cells(row.removeprefix("\ufeff"), header.dialect))
    again, names = (
        _numbered([twin.bare(name).decode("latin-1") for name in each])
        for each in (cells, header.names)
    )
    if again != names and sorted(again) == sorted(names):
        raise Unreadable(
            "this row is a header with the columns in another order; read each table from a file "
            "of its own or, if it is a record, pass names= and skip=1"
        )
    return again == names


def _is_blank(line: bytes, dialects: list[Dialect]) -> bool:
    marks = " \t\r\n" + "".join(dialect.delimiter for dialect in dialects)
    return not line.decode(dialects[0].encoding, "replace").replace('""', "").strip(marks)


def _filled(top: Top, dialect: Dialect, wait: bool = True) -> Iterator[list[str]]:
    """The cells of the rows ahead that are not blank."""
    rows = (row for row in top.rows(dialect, wait) if not _is_blank(row, [dialect]))
    return (top.cells(row, dialect) for row in rows)


def _is_tsv(path: str) -> bool:
    return suffix_of(path) in (".tsv", ".tab")


def _fits(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not any(cells[width:])


def _dialect_for_names(top: Top, dialects: list[Dialect], width: int, path: str) -> Dialect:
    if len(dialects) == 1 or width == 1:
        return dialects[2 if dialects[1:] and _is_tsv(path) else 0]
    first = {dialect: next(_filled(top, dialect), []) for dialect in dialects}
    fitting = [dialect for dialect in dialects if _fits(first[dialect], width)]
    fitting = fitting or [dialect for dialect in dialects if len(first[dialect]) > 1]
    if _is_tsv(path) and dialects[2] in fitting:
        return dialects[2]
    if fitting[1:]:
        raise _ambiguous("the first row", fitting)
    if not fitting and top.reading.ragged and any(first.values()):
        raise Unreadable("the first row has one cell, so it shows no delimiter; pass delimiter=")
    return (fitting or dialects)[0]


def _ambiguous(what: str, dialects: list[Dialect]) -> Unreadable:
    one, other = (dialect.delimiter for dialect in dialects[:2])
    return Unreadable(f"{what} splits on {one!r} and {other!r} alike; pass delimiter=")


def _header_row(top: Top, dialect: Dialect) -> bytes:
    row = next(top.rows(dialect), b"")
    if row.count(dialect.delimiter.encode()) >= _MOST_COLUMNS:
        raise Unreadable(
            f"the header is over the limit of {_MOST_COLUMNS:,} columns; check the file's line "
            "ends, or read it with amr.lines"
        )
    return row


def _dialect_of_header(top: Top, dialects: list[Dialect], path: str) -> tuple[Dialect, bytes]:
    """The delimiter that gives the most columns, unless the suffix or the first row says no."""
    names = {dialect: top.cells(_header_row(top, dialect), dialect) for dialect in dialects}
    ranked = sorted(dialects, key=lambda dialect: -len(names[dialect]))
    if not names[best := ranked[0]]:
        raise top.fault or Unreadable(
            f"a quote in the header is not closed, or text follows it; {SKIP}, or else "
            "quoting=False"
        )
    rivals = [dialect for dialect in ranked if len(names[dialect]) > 1]
    tabbed = [dialect for dialect in rivals if dialect.delimiter == "\t"]
    if tabbed and _is_tsv(path):
        best = tabbed[0]
    elif rivals[1:]:
        fitting = [
            dialect
            for dialect in rivals
            if _fits(next(islice(_filled(top, dialect), 1, None), []), len(names[dialect]))
        ]
        tied = [dialect for dialect in rivals if len(names[dialect]) == len(names[best])]
        if len(fitting) == 1 and not top.reading.ragged:
            best = fitting[0]
        elif tied[1:]:
            raise _ambiguous("the header", tied)
        elif tabbed and best != tabbed[0] and {best, *tabbed} <= {*fitting}:
            raise _ambiguous("the header", [best, *tabbed])
    spaced = best._replace(spaced=best.delimiter != " ")
    typed = top.cells(next(top.rows(spaced), b""), spaced) if names[best][1:] else []
    if any(typed[1:2]) and typed[1] != names[best][1]:
        best = spaced
    return best, next(top.rows(best))


def _check_is_no_title(top: Top, name: str, dialects: list[Dialect]) -> None:
    """A title looks like the header of one column, until a row has several."""
    problem = (
        f"the header {brief(name)} has one column but this row has more; {SKIP}, or else delimiter="
    )
    next(_filled(top, dialects[0]._replace(quoting=False)), None)  # wait for one row, not for all
    for dialect in dialects:
        rows = list(islice(top.rows(dialect, wait=False), _ROWS_SEEN))
        filled = [at for at, row in enumerate(rows) if not _is_blank(row, dialects)]
        widths = [len(_unpadded(top.cells(rows[at], dialect))) for at in filled]
        for at, width in enumerate(widths[: _ROWS_SEEN // 2]):
            # Further down it takes a table to tell: a lone cell may well hold a semicolon.
            below = [other for other in widths[at + 1 :] if 1 < other <= width]
            is_table = below.count(width) and len(below) >= 0.75 * len(widths[at + 1 :])
            if width > 1 and (at == 0 or is_table):
                top.drop(b"".join(rows[: filled[at]]))
                raise Unreadable(problem)


def _unpadded(cells: list[str]) -> list[str]:
    """Without the empty cells at the end, which spreadsheets pad rows with."""
    return list(dropwhile(not_, reversed(cells)))[::-1]


def _own_names(names: list[str]) -> tuple[str, ...]:
    counts = Counter(names)
    if not names:
        raise Unreadable(f"the header names no column; {SKIP}")
    if names[0].lower().removesuffix(",") == "sep=":
        raise Unreadable("this is Excel's `sep=` line, not the header; pass skip=1")
    if "\0" in "".join(names):
        raise Unreadable('the header holds NUL characters; try encoding="utf-16-le"')
    if counts[""] > 1 and counts[""] == len(names) - 1:
        raise Unreadable(f"only one column of the header has a name; {SKIP}, or {NAMES}")
    for name, times in counts.items():
        if times > 1 and _NUMBER.fullmatch(name):
            raise Unreadable(f"{times} columns of the header are called {brief(name)}; {NAMES}")
    return _numbered(names)


def _numbered(names: list[str]) -> tuple[str, ...]:
    """A different name for each column."""
    taken, own = set(names), list(names)
    numbers: dict[str, Iterator[int]] = {}
    for at, name in enumerate(names):
        if not name:
            name = own[at] = f"column_{at + 1}"
            if name in taken:
                numbers.setdefault(name, count(2))
        if name in numbers:
            own[at] = next(new for n in numbers[name] if (new := f"{name}_{n}") not in taken)
        numbers.setdefault(name, count(2))
        taken.add(own[at])
    return tuple(own)
