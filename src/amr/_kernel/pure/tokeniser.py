"""Finding lines, rows and cells in bytes. This is the twin of `tokeniser/compiled.pyx`.

What a row is, the standard `csv` module says. A line ends at LF, CRLF or CR. The data that these
functions take starts at the start of a line, and ends at the end of one or of the file.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, module_from_spec
from itertools import islice, zip_longest
from typing import Any, NamedTuple

Bytes = bytes | memoryview

# Where a line can start.
BETWEEN_ROWS, IN_QUOTES, AFTER_ESCAPE = STATES = range(3)

# What is odd about a row, if not its number of cells.
BAD_QUOTE = -1  # text follows a closing quote; the next line is the next row
BROKEN = -2  # there is no telling where the next row starts
SPANS_LINES = -3  # a tab-separated row that was read, but takes several lines
LIKE_HEADER = -5  # a row that was read, but whose cells may all be names of columns

Odd = tuple[int, int, int, int]  # first line from 0, start, end, and the above or the cells
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")


class Dialect(NamedTuple):
    delimiter: str = ","
    quoting: bool = True
    escape: str | None = None
    spaced: bool = False  # typed as `a, b`, so that the spaces before a cell are not part of it
    encoding: str = "utf-8"  # of what `scan` is given; all else is UTF-8


@cache
def _csv() -> Any:
    """A second instance of the standard parser, because its field limit is shared with the host."""
    spec = find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


def _reader(lines: Iterable[str], dialect: Dialect) -> Any:
    return _csv().reader(
        (line if line.endswith(("\n", "\r")) else line + "\n" for line in lines),
        delimiter=dialect.delimiter,
        quoting=_csv().QUOTE_MINIMAL if dialect.quoting else _csv().QUOTE_NONE,
        escapechar=dialect.escape,
        skipinitialspace=dialect.spaced,
        strict=True,
    )


def cells(row: str, dialect: Dialect) -> list[str]:
    """Those of one row, or none if it is not valid."""
    try:
        found: list[str] = next(_reader(re.findall(r"[^\r\n]*\r?\n?", row)[:-1], dialect), [])
    except _csv().Error:
        return []
    return found


def count_lines(data: Bytes) -> int:
    """The number of line ends."""
    data = bytes(data)
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def skip_lines(data: Bytes, count: int) -> int:
    """The offset after so many lines, or the end."""
    return sum(len(line[0]) for line in islice(_LINE.finditer(data), count))


def is_utf8(data: Bytes) -> bool:
    try:
        str(data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def is_braced(data: Bytes) -> bool:
    """Whether every line starts with `{` and ends with `}`."""
    return all(line.startswith(b"{") and line.endswith(b"}") for line in bytes(data).splitlines())


def scan(data: Bytes, dialect: Dialect, state: int, first: bool = False) -> tuple[int, int]:
    """The end of the last row that ends in the data, or of the `first`, or 0; and the state."""
    at = end = asked = 0  # `asked` counts the reads past the end of the data
    if not data:
        return 0, state

    def lines() -> Iterator[str]:
        nonlocal at, asked
        opening = ("", '"', "x")[state]
        for line in _LINE.finditer(data):
            at = line.end()
            yield opening + line[0].decode(dialect.encoding, "surrogateescape")
            opening = ""
        asked = 1
        yield "\n"  # which ends a row unless it is in quotes
        asked = 2

    reader = _reader(lines(), dialect)
    while True:
        with suppress(_csv().Error):  # the parser goes on with the next line
            next(reader)
        if asked:
            return end, IN_QUOTES if asked == 2 else AFTER_ESCAPE
        end = at
        if first or end == len(data):
            return end, BETWEEN_ROWS


def bare(name: str) -> bytes:
    """What a name has in common with its repeat in a later header."""
    return name.removeprefix("\ufeff").strip(' \t"').encode("utf-8", "surrogatepass").lower()


def rows(
    data: bytes, dialect: Dialect, names: Sequence[str], ragged: bool, header: Sequence[str] = ()
) -> tuple[list[dict[str, Any]], Sequence[int], list[Odd]]:
    """The rows that fit the names, the line of each from 0, and the odd ones. None is blank.

    A row that has only names from `header` is `LIKE_HEADER`, as a few more are when compiled.
    """
    known = {b"", *map(bare, header)}
    lines, width = data.splitlines(keepends=True), len(names)
    texts = (line.decode("utf-8", "surrogatepass") for line in lines)
    reader = _reader(texts, dialect)
    records, numbers, odd = [], [], []
    line = start = 0
    while line < len(lines):
        try:
            row, fault = next(reader), 0
        except _csv().Error as error:
            lost = "end of data" in str(error) or reader.line_num > line + 1
            row, fault = [], BROKEN if lost else BAD_QUOTE
        end = start + sum(map(len, lines[line : reader.line_num]))
        opening = lines[line].lstrip(b" " * dialect.spaced)
        # `"",,` is a row of empty cells, unless its writer merely quotes every cell.
        meant = len(row) == width and dialect.quoting and opening.startswith(b'"')
        if meant and width > 1 and not row[-1]:
            meant = not data[start:end].rstrip(b"\r\n").endswith(b'"')
        if fault:
            odd.append((line, start, end, fault))
        elif meant or "".join(row).strip():
            if any(row[width:]) or (len(row) < width and not ragged):
                odd.append((line, start, end, len(row)))
            else:
                records.append(dict(zip_longest(names, row[:width])))
                numbers.append(line)
                if dialect.delimiter == "\t" and reader.line_num > line + 1:
                    odd.append((line, start, end, SPANS_LINES))
                if header and all(bare(cell) in known for cell in row):
                    odd.append((line, start, end, LIKE_HEADER))
        line, start = reader.line_num, end
    return records, numbers, odd
