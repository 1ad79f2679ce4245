"""Whether a log's new file starts with a header. After a truncation, its writer knows of none."""

import csv
from collections.abc import Iterator
from itertools import chain, islice

from amr._formats.text import BLOCK_SIZE, as_lines
from amr._model.sources import Reading


def lacks_header(reads: Iterator[bytes], top: bytes, reading: Reading) -> bool:
    """Whether none of its first lines is like the last of `top`, the header of the file before.

    A header may gain or change columns, but not ones that are called by a number or a date.
    """
    if not (above := list(filter(None, top.splitlines()))):
        return False
    names, blocks = _cells(above[-1]), as_lines(reads, 0, reading, BLOCK_SIZE)
    lines = filter(None, chain.from_iterable(map(bytes.splitlines, blocks)))
    for cells in map(_cells, islice(lines, len(above))):
        new = [cell for cell in cells if cell not in names]
        is_alike = 2 * len(new) <= len(cells) or len(cells) != len(names)
        if is_alike and not any(cell.lstrip("-")[:1].isdigit() for cell in new):
            return False
    return True


def _cells(line: bytes) -> list[str]:
    text = line[:BLOCK_SIZE].decode("utf-8-sig", "replace")
    delimiter = max(",;\t| ", key=lambda it: (it in text and it != " ", text.count(it)))
    return [cell.strip().casefold() for cell in next(csv.reader([text], delimiter=delimiter), [])]
