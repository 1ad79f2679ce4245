"""Whether a log's new file starts with a header. After a truncation, its writer knows of none.

A line that is like the header of the file before is a header. Any other is held against the log's
records, and is refused if it could be either.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

from amr._base.errors import brief
from amr._fields.numbers import MARKERS
from amr._formats.text import BLOCK_SIZE, as_lines, last_line_end
from amr._model.sources import Reading
from amr._storage.unreadable import Unreadable

_MISSING = {marker.casefold() for marker in MARKERS}
_NUMBER_OR_TIME = re.compile(r"[-+]?\d[\d\Wtz]*")


def lacks_header(
    reads: Iterator[bytes], first: bytes, top: bytes, former: list[bytes], reading: Reading
) -> bool:
    """`first` is the file's start. `top` and `former` are the header and parts of those before.

    A header may gain or change columns, but not ones that are called by a number or a date.
    """
    if not (above := list(filter(None, top.splitlines()))):
        return False
    names, blocks = _cells(above[-1]), as_lines(reads, 0, reading, BLOCK_SIZE)
    lines = filter(None, chain.from_iterable(map(bytes.splitlines, blocks)))
    line, has_number = b"", True
    for line in islice(lines, len(above)):
        cells = _cells(line)
        new = [cell for cell in cells if cell not in names]
        has_number = any(cell.lstrip("-")[:1].isdigit() for cell in new)
        if not has_number and (2 * len(new) <= len(cells) or len(cells) != len(names)):
            return False
    if has_number:
        return True
    others = _lines_in(first) - {line}  # a header may be repeated
    return _is_record(line, others.union(*map(_lines_in, former)) - {*above}, reading)


def _lines_in(part: bytes) -> set[bytes]:
    """Less those at its ends, which may be cut."""
    return set(part[: last_line_end(part)].splitlines()[1:])


def _is_record(line: bytes, others: set[bytes], reading: Reading) -> bool:
    """It is if it has a value that its column has, and is not if it is text above numbers."""
    cells = _cells(line)
    rows = [row for row in map(_cells, others) if len(row) == len(cells)]
    columns = [{row[at] for row in rows} - _MISSING for at in range(len(cells))]
    filled = [pair for pair in zip(cells, columns, strict=True) if pair[0] not in _MISSING]
    if any(cell in column for cell, column in filled):
        return True
    if any(column and all(map(_NUMBER_OR_TIME.fullmatch, column)) for _, column in filled):
        return False
    if reading.names or len(filled) < len(cells):
        return True
    raise Unreadable(
        f"{brief(line.decode('utf-8-sig', 'replace'))} may be a new header, or a record under the "
        "header of the log's file before; if it is a record, pass names= and skip=1, and if not, "
        "follow the files with each header in a job of their own"
    )


def _cells(line: bytes) -> list[str]:
    text = line[:BLOCK_SIZE].decode("utf-8-sig", "replace")
    delimiter = max(",;\t| ", key=lambda it: (it in text and it != " ", text.count(it)))
    return [cell.strip().casefold() for cell in next(csv.reader([text], delimiter=delimiter), [])]
