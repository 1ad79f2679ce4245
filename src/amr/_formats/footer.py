"""The lines below a CSV table: dropped under `footer=`, and refused if they look like a total.

A footer is counted in lines that are not blank, since those can be found from the end of a file.
A file that is cut is read backwards for them, and one that is read in order holds them back.
"""

import re
from collections.abc import Iterator
from contextlib import closing

from amr._base.errors import brief
from amr._base.gauge import new_gauge
from amr._formats import text
from amr._kernel.pure import tokeniser as twin
from amr._kernel.pure.tokeniser import Dialect
from amr._model.sources import Reading
from amr._storage.fetching import fetch
from amr._storage.opening import InputFile
from amr._storage.unreadable import Unreadable, too_long

_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt)\s*(:.*|\(.*\))?", re.I
)
_LONGEST_TOTAL = 4096  # bytes


def without_footer(blocks: Iterator[bytes], reading: Reading, dialect: Dialect) -> Iterator[bytes]:
    """The blocks of lines of a whole file."""
    held = b""
    for block in blocks:
        data = held + block
        start = _last_lines(data, reading.footer or 1, dialect)
        if reading.footer is None and not _total_in(data[start:], dialect):
            start = len(data)
        held = data[start:]
        if start:
            yield data[:start]
    if reading.footer is None:
        refuse_total(held, dialect)


def footer_of(file: InputFile, reading: Reading, dialect: Dialect) -> tuple[int, bytes]:
    """Its offset and its text. If there is none, those of the last line, which may be a total."""
    assert file.size is not None
    size = 2 * _LONGEST_TOTAL
    while True:
        low = max(file.size - size, 0)
        reads = fetch(file, low, file.size, reading.storage_options, text.LARGE_BLOCK, new_gauge())
        with closing(reads):
            data = b"".join(reads)
        start = _last_lines(data, reading.footer or 1, dialect)
        if start or not low:
            return low + start, data[start:]
        if size > 4 * reading.max_record:
            raise too_long(reading.max_record)
        size *= 4


def refuse_total(line: bytes, dialect: Dialect) -> None:
    if label := _total_in(line, dialect):
        raise Unreadable(
            f"the last row is labelled {brief(label)}; pass footer=1 to leave it out, "
            "or footer=0 if it is a record"
        )


def _last_lines(data: bytes, count: int, dialect: Dialect) -> int:
    """Where the last `count` lines that are not blank start, or 0 if there are no more."""
    blank, start = b' \t\r\n"' + dialect.delimiter.encode(dialect.encoding, "ignore"), len(data)
    while start and count:
        low = max(start - _LONGEST_TOTAL, 0)  # so as not to copy all the data
        start = low + len(data[low:start].rstrip(blank))
        if start > low:
            line = data.rfind(b"\n", 0, start) + 1
            start, count = data.rfind(b"\r", line, start) + 1 or line, count - 1
    return start


def _total_in(lines: bytes, dialect: Dialect) -> str | None:
    """The first cell that is filled, if it is such a label, and not all that the row says."""
    line = lines[:_LONGEST_TOTAL].decode(dialect.encoding, "replace")
    cells = twin.cells(line, dialect) if _TOTAL.search(line) else []
    label = next(filter(None, map(str.strip, cells)), "")
    return label if (cells[1:] or ":" in label) and _TOTAL.fullmatch(label) else None
