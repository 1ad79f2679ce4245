"""CSV: its header, its rows, and whether a place in it is inside a quoted field."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, module_from_spec
from itertools import chain, dropwhile, repeat
from operator import not_
from typing import Any, NamedTuple

from amr._model.errors import brief
from amr._model.sources import Reading
from amr._readers.text import Unreadable, too_long

_DELIMITERS = ",;\t|"
_SKIP = "if lines stand above the header, pass skip= their number"


def _private_csv() -> Any:
    """A second instance of the standard parser, because its field limit is shared with the host."""
    spec = find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


_csv = _private_csv()

Row = list[str] | Unreadable


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    width: int  # with the unnamed columns at the end, which spreadsheets pad rows with
    spaced: bool  # typed as `a, b`, so that the spaces before a cell are not part of it


class Rows:
    """Reads CSV from blocks of lines. `line` is where the row being read starts, from 0."""

    def __init__(self, blocks: Iterator[str], reading: Reading) -> None:
        self.line = 0
        self._reading = reading
        self._lines_read = 0
        self._lines = chain.from_iterable(self._split(blocks))
        self._put_back: list[str] = []

    def _split(self, blocks: Iterator[str]) -> Iterator[list[str]]:
        """The parser would gather a row with an unclosed quote without limit, so this sets one."""
        limit, unfinished = self._reading.max_record, 0
        for block in blocks:
            lines = io.StringIO(block, newline="").readlines()
            first, self._lines_read = self._lines_read, self._lines_read + len(lines)
            yield lines
            if self.line >= first:
                unfinished = 0
            unfinished += sum(map(len, lines[max(self.line - first, 0) :]))
            if unfinished > limit:
                raise Unreadable(f"{too_long(limit)}, or close the quote that opens in it")

    def _next_with_text(self, skip: int) -> str | None:
        blank = ' \t\r\n"' + (self._reading.delimiter or _DELIMITERS)
        for line in self._lines:
            if self.line >= skip and line.strip(blank):
                return line
            self.line += 1
        return None

    def read_header(self) -> Header | None:
        """Take everything up to the first row. A file with no text in it has no header."""
        given = self._reading.delimiter
        if (line := self._next_with_text(self._reading.skip)) is None:
            return None
        taken = [line]
        for mark in given or _DELIMITERS:
            inside = ends_in_quotes("".join(taken), False, mark, spaced=True)
            while inside and (line := next(self._lines, None)) is not None:
                taken.append(line)
                inside = ends_in_quotes(line, True, mark, spaced=True)
        header, used = _parse_header(taken, given)
        _check_names(header.names)
        self.line += used
        self._put_back = taken[used:]
        if len(header.names) == 1 and given is None and not self._put_back:
            self._check_one_column(header)
        return header

    def _check_one_column(self, header: Header) -> None:
        """A title looks like the header of one column, until the next line has several."""
        if (line := self._next_with_text(0)) is None:
            return
        self._put_back = [line]
        if any(_unpadded(_first_row([line], delimiter)[0])[1:] for delimiter in _DELIMITERS):
            raise Unreadable(
                f"the header {brief(header.names[0])} has one column but this row has more; "
                f"{_SKIP}, or else delimiter="
            )

    def read(self, header: Header) -> Iterator[tuple[list[Row], list[int]]]:
        """The rows that are not blank, and their lines, a block at a time."""
        source = chain(self._put_back, self._lines)
        reader = _reader(source, header.delimiter, header.spaced)
        first = flushed = self.line
        rows: list[Row] = []
        lines: list[int] = []
        while True:
            try:
                for row in reader:
                    if row and (row[0].strip() or "".join(row).strip()):
                        rows.append(row)
                        lines.append(self.line)
                    self.line = line = first + reader.line_num
                    if line >= flushed:  # the end of a block, or the row that crosses it
                        yield rows, lines
                        rows, lines, flushed = [], [], self._lines_read
                break
            except _csv.Error as error:
                problem = _bad_quote(error)
                if "end of data" in str(error) or first + reader.line_num > self.line + 1:
                    raise problem from error  # there is no telling where the next row starts
                rows.append(problem)
                lines.append(self.line)
                self.line += 1
        yield rows, lines


def _bad_quote(error: Exception) -> Unreadable:
    return Unreadable(
        f"a quote in this row is not closed, or text follows it ({error}); "
        'write a quote inside a quoted field as "", and check delimiter='
    )


def _reader(lines: Iterable[str], delimiter: str, spaced: bool) -> Any:
    return _csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)


def _first_row(lines: list[str], delimiter: str, spaced: bool = False) -> tuple[list[str], int]:
    """Its cells, none if it is not valid, and the lines it takes."""
    reader = _reader(lines, delimiter, spaced)
    with suppress(_csv.Error):
        return next(reader), reader.line_num
    return [], 0


def _parse_header(lines: list[str], given: str | None) -> tuple[Header, int]:
    """The delimiter is the one with which the parser finds the most columns."""
    tried = {delimiter: _first_row(lines, delimiter) for delimiter in given or _DELIMITERS}
    most = max(len(names) for names, _ in tried.values())
    best = [delimiter for delimiter, (names, _) in tried.items() if len(names) == most]
    if most == 0:
        raise Unreadable(f"a quote in the header is not closed, or text follows it; {_SKIP}")
    if most > 1 and len(best) > 1:
        raise Unreadable(f"the header splits on {best[0]!r} and {best[1]!r} alike; pass delimiter=")
    names, used = tried[best[0]]
    typed = _first_row(lines, best[0], spaced=best[0] != " ")
    if spaced := any(typed[0][1:2]) and typed[0][1] != names[1]:
        names, used = typed
    return Header(_unpadded(names), best[0], len(names), spaced), used


def _unpadded(cells: list[str]) -> list[str]:
    return list(dropwhile(not_, reversed(cells)))[::-1]


def _check_names(names: list[str]) -> None:
    if not names:
        raise Unreadable(f"the header names no column; {_SKIP}")
    if names[0].lower().removesuffix(",") == "sep=":
        raise Unreadable("this is Excel's `sep=` line, not the header; pass skip=1")
    if "\0" in "".join(names):
        raise Unreadable('the header holds NUL characters; try encoding="utf-16-le"')
    for name, count in Counter(names).items():
        if count > 1:
            problem = f"are called {brief(name)}" if name else "have no name"
            raise Unreadable(f"{count} columns of the header {problem}; rename them or, {_SKIP}")


def as_dicts(header: Header, rows: list[Any]) -> list[dict[str, str]]:
    width = len(header.names)
    for row in rows:
        if type(row) is Unreadable:
            raise row
        if len(row) != width and (len(row) != header.width or any(row[width:])):
            raise Unreadable(
                f"the row has {len(row)} cells but the header has {width}, split on "
                f"{header.delimiter!r}; check delimiter= and the row's quotes or, {_SKIP}"
            )
    return list(map(dict, map(zip, repeat(header.names), rows)))


def ends_in_quotes(lines: str, inside: bool, delimiter: str, spaced: bool) -> bool:
    """Whether whole lines end inside a quoted field, given whether they start inside one.

    Counting quotes would not do: to the parser, one in the middle of a field (5" disk) is text.
    """
    if '"' not in lines:
        return inside
    if spaced:
        lines = re.sub(rf'(\A|[\r\n]|{re.escape(delimiter)}) ++"', r'\1"', lines)
    rest = r'[^"]*+(?:""[^"]*+)*+"'
    mid_field = rf'(?<!\A")(?<![\r\n]")(?<!{re.escape(delimiter)}")'
    outside = rf'[^"]*+(?:"(?:{mid_field}|{rest})[^"]*+)*+'
    return re.fullmatch(rest + outside if inside else outside, lines) is None
