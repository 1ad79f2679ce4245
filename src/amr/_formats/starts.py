"""`starts=`: a record runs from one line that matches a pattern to the next.

Whether a line starts a record depends on that line alone, so a reader can find the next record from
anywhere in a file. The lines before the first match are a record too.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from amr._formats import text
from amr._model.sources import Reading
from amr._storage.unreadable import too_long

FIX = ", or check that starts= matches the first line of each record"

_LINE = re.compile(rb"(?!\Z)([^\r\n]*+)(?:\r\n?|\n)?")


def _is_start(line: bytes, reading: Reading) -> bool:
    assert reading.starts is not None
    try:
        return reading.starts.match(text.decode(line, reading)) is not None
    except UnicodeDecodeError:  # as the reader of its record will say
        return False


def next_start(data: bytes, offset: int, reading: Reading) -> int:
    """Of a record, from the line at `offset` on; or else the end of the data."""
    lines = _LINE.finditer(data, offset)
    return next((line.start() for line in lines if _is_start(line[1], reading)), len(data))


def _last_start(data: bytes, reading: Reading) -> int | None:
    at = len(data)
    for line in reversed(data.splitlines(keepends=True)):
        at -= len(line)
        if _is_start(line.rstrip(b"\r\n"), reading):
            return at
    return None


def whole_records(blocks: Iterable[bytes], reading: Reading) -> Iterator[bytes]:
    """From blocks of whole lines. Each record is held until the next begins, or the blocks end."""
    held = bytearray()
    for data in blocks:
        if (at := _last_start(data, reading)) is not None:
            yield b"".join([held, data[:at]])
            held.clear()
        held += data[at:]
        if len(held) > 4 * reading.max_record + 2:  # bytes; the reader counts the characters
            raise too_long(reading.max_record, FIX)
    yield bytes(held)


def joined(lines: list[str], starts: re.Pattern[str]) -> tuple[list[str], list[int]]:
    """The records of a block, and the index of the first line of each."""
    firsts = [at for at, found in enumerate(map(starts.match, lines)) if found or not at]
    return ["\n".join(lines[a:b]) for a, b in pairwise([*firsts, len(lines)])], firsts
