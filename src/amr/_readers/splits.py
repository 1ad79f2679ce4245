"""Cutting large files into pieces, and packing small neighbours together."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice, pairwise
from typing import NamedTuple

from amr._model.errors import Halt, InputError, caused_by
from amr._model.gauge import STOP, Gauge, new_gauge
from amr._model.sources import Reading
from amr._readers import text
from amr._readers.tables import Header, Rows, ends_in_quotes
from amr._storage import InputFile

_LARGEST_SPLIT = 32 * 2**20
_SMALL_SPLIT = 64 * 2**10
_SPLITS_PER_WORKER = 4


class Piece(NamedTuple):
    """The lines of a file that start from `start` up to `end`, which need not be line starts."""

    file: InputFile
    start: int
    end: int | None
    line: int | None = None  # the number of the first, if it is known
    header: Header | None = None  # for CSV, if it lies before `start`

    @property
    def size(self) -> int:
        return (self.end or 0) - self.start


class Survey(NamedTuple):
    """What one pass over a piece tells about the next."""

    start: int
    line_ends: int
    ends_in_quotes: tuple[bool, bool]  # if it starts outside a quoted field, and if inside


def default_split_size(total: int, workers: int, speculate: bool) -> int:
    """A few splits for each worker, to even out the end; one each, for a small input."""
    if speculate:  # a backup starts its task over, so short tasks lose least
        return min(max(total // (workers * 2 * _SPLITS_PER_WORKER), 1), _LARGEST_SPLIT)
    least = min(_SMALL_SPLIT, math.ceil(total / workers))
    return min(max(total // (workers * _SPLITS_PER_WORKER), least, 1), _LARGEST_SPLIT)


def whole(file: InputFile) -> Piece:
    return Piece(file, 0, file.size, line=1)


def cut(file: InputFile, size: int, reading: Reading) -> list[Piece]:
    """Even pieces of at most `size` bytes."""
    if file.size is None or file.size <= size or not text.can_cut(file, reading):
        return [whole(file)]
    first = _after_header(file, reading) if reading.format == "csv" else whole(file)
    count = math.ceil(first.size / size)
    if count < 2:
        return [whole(file)]
    edges = [first.start + first.size * i // count for i in range(count + 1)]
    return [
        Piece(file, start, end, first.line if start == first.start else None, first.header)
        for start, end in pairwise(edges)
    ]


def _after_header(file: InputFile, reading: Reading) -> Piece:
    with closing(text.read_blocks(file, 0, file.size, reading, new_gauge())) as blocks:
        rows = Rows(blocks, reading)
        try:
            header = rows.read_header()
        except text.Unreadable as error:
            raise unreadable(error, file.name, rows.line + 1) from None
    with _reading_at(file, 0, reading), closing(text.byte_lines(file, 0, reading)) as lines:
        start = sum(map(len, islice(lines, rows.line)))
    return Piece(file, start, file.size, rows.line + 1, header)


def pack(pieces: list[Piece], size: int, most: int) -> Iterator[list[Piece]]:
    """Join neighbours into splits of at most `size` bytes and `most` pieces."""
    split: list[Piece] = []
    total = 0
    for piece in pieces:
        if split and (total + piece.size > size or len(split) >= most):
            yield split
            split, total = [], 0
        split.append(piece)
        total += piece.size
    if split:
        yield split


def bounds(piece: Piece, reading: Reading) -> tuple[int, int | None]:
    """Where the piece's first line starts and its last one ends."""
    if piece.start == 0 and piece.end == piece.file.size:
        return 0, piece.end
    with _reading_at(piece.file, piece.start, reading):
        start = text.line_start(piece.file, piece.start, reading)
    assert piece.end is not None
    with _reading_at(piece.file, piece.end, reading):
        return start, text.line_start(piece.file, piece.end, reading)


def survey(piece: Piece, reading: Reading, gauge: Gauge) -> Survey:
    """Scan a piece without knowing what came before it, so that all can be scanned at once."""
    start, end = bounds(piece, reading)
    line_ends, states, at = 0, (False, True), start
    try:
        for block in text.byte_blocks(piece.file, start, end, reading):
            if gauge[STOP]:
                raise Halt
            line_ends += text.count_line_ends(block)
            at += len(block)
            if piece.header is not None:
                marks = _marks(piece.header, reading)
                after = {state: ends_in_quotes(block, state, *marks) for state in set(states)}
                states = after[states[0]], after[states[1]]
    except text.Unreadable as error:
        raise unreadable(
            error, piece.file.name, text.line_number(piece.file, at, reading)
        ) from None
    return Survey(start, line_ends, states)


def settle(pieces: list[Piece], surveys: Iterable[Survey], reading: Reading) -> list[Piece]:
    """One file's pieces with their line numbers, and no cut inside a quoted field."""
    file, _, _, line, header = pieces[0]
    assert line is not None
    starts: list[tuple[int, int]] = []
    inside = False
    for found in surveys:
        if not starts or found.start > starts[-1][0]:
            skipped: tuple[int, int] | None = (0, 0)
            if inside and header is not None:
                skipped = _rest_of_row(file, found.start, header, reading)
            if skipped is None:  # a quote is never closed, as the reader of that row will say
                break
            starts.append((found.start + skipped[0], line + skipped[1]))
        line += found.line_ends
        inside = found.ends_in_quotes[inside]
    ends = [start for start, _ in starts[1:]] + [file.size]
    return [
        Piece(file, start, end, line, header)
        for (start, line), end in zip(starts, ends, strict=True)
    ]


def _rest_of_row(
    file: InputFile, start: int, header: Header, reading: Reading
) -> tuple[int, int] | None:
    """The bytes and lines from a line that starts inside quotes to the next row."""
    size, marks = 0, _marks(header, reading)
    with _reading_at(file, start, reading), closing(text.byte_lines(file, start, reading)) as lines:
        for count, line in enumerate(lines, 1):
            size += len(line)
            if not ends_in_quotes(line, True, *marks):
                return size, count
            if size > 4 * reading.max_record:
                break
    return None


def _marks(header: Header, reading: Reading) -> tuple[str, bool]:
    """What may stand before an opening quote, in text that has one character for each byte."""
    delimiter = header.delimiter.encode(reading.encoding).removeprefix(b"\xef\xbb\xbf")
    return delimiter.decode("latin-1"), header.spaced


@contextmanager
def _reading_at(file: InputFile, offset: int, reading: Reading) -> Iterator[None]:
    try:
        yield
    except text.Unreadable as error:
        raise unreadable(error, file.name, text.line_number(file, offset, reading)) from None


def unreadable(error: text.Unreadable, path: str, line: int) -> Halt:
    return Halt(caused_by(InputError(str(error), path, line), error.__cause__))
