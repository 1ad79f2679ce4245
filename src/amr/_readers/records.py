"""From a piece of a file to records, in two steps.

`read_piece` finds where records begin and end, which takes one reader. `parse` makes them what the
mapper gets, and can be done anywhere: so a pipe is read in one place and parsed on every core.
"""

import json
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import repeat
from typing import Any

from amr._model.errors import Error, InputError, Place, caused_by
from amr._model.gauge import BYTES, Gauge
from amr._model.sources import Located, Reading
from amr._readers import splits, text
from amr._readers.file import File
from amr._readers.tables import Header, Rows, as_dicts


@dataclass(slots=True)
class Chunk:
    """Neighbouring records, and where they are from."""

    records: list[Any]
    path: str | None = None
    lines: Sequence[int] | None = None  # counted from `origin`; for items, their positions
    origin: int | Callable[[], int] = 0  # a function, where finding it means reading the file
    header: Header | None = None

    def __len__(self) -> int:
        return len(self.records)

    def place(self, index: int) -> Place:
        if self.lines is not None:
            origin = self.origin() if callable(self.origin) else self.origin
            return Place(self.path, origin + self.lines[index])
        if self.path is not None:
            return Place(self.path)
        return Place(key=self.records[index][0])  # the result of another job

    def part(self, start: int, stop: int | None) -> "Chunk":
        lines = None if self.lines is None else self.lines[start:stop]
        return replace(self, records=self.records[start:stop], lines=lines)


def read_piece(piece: splits.Piece, reading: Reading, gauge: Gauge) -> Generator[Chunk]:
    """The piece's lines, or its CSV rows as lists."""
    file = piece.file
    if reading.format == "files":
        yield Chunk([File(file, reading.storage_options)], file.name)
        gauge[BYTES] += piece.size
        return
    start, end = splits.bounds(piece, reading)
    origin = piece.line or cache(partial(text.line_number, file, start, reading))
    rows, line = None, 0
    try:
        with closing(text.read_blocks(file, start, end, reading, gauge)) as blocks:
            if reading.format != "csv":
                for block in blocks:
                    records = text.split_lines(block)
                    yield Chunk(records, file.name, range(line, line + len(records)), origin)
                    line += len(records)
                return
            rows = Rows(blocks, reading)
            if header := piece.header or rows.read_header():
                for cells, lines in rows.read(header):
                    yield Chunk(cells, file.name, lines, origin, header)
    except text.Unreadable as error:
        line = (origin() if callable(origin) else origin) + (rows.line if rows else line)
        raise splits.unreadable(error, file.name, line) from None


def parse(chunk: Chunk, reading: Reading, failed: Callable[[Error], None]) -> Chunk:
    """The records as the mapper gets them. Each that cannot be parsed goes to `failed`."""
    if chunk.header is not None:
        chunk = _convert(chunk, partial(as_dicts, chunk.header), failed)
    elif reading.format == "jsonl":
        chunk = _convert(chunk, lambda lines: list(map(json.loads, lines)), failed)
    if reading.located:
        assert chunk.lines is not None and isinstance(chunk.origin, int)
        rows = zip(repeat(chunk.path), map(chunk.origin.__add__, chunk.lines), chunk.records)
        chunk = replace(chunk, records=list(map(tuple.__new__, repeat(Located), rows)))
    return chunk


def _convert(
    chunk: Chunk, convert: Callable[[list[Any]], list[Any]], failed: Callable[[Error], None]
) -> Chunk:
    faults = (text.Unreadable, ValueError, RecursionError)
    try:
        return replace(chunk, records=convert(chunk.records))
    except faults:
        pass  # go through it again, one record at a time
    assert chunk.lines is not None
    records, lines = [], []
    for index, raw in enumerate(chunk.records):
        if isinstance(raw, str) and not raw.strip():
            continue
        try:
            records += convert([raw])
            lines.append(chunk.lines[index])
        except faults as error:
            message = f"{_explain(error)}; max_errors= skips such records"
            failed(caused_by(InputError(message, *chunk.place(index)), error.with_traceback(None)))
    return replace(chunk, records=records, lines=lines)


def _explain(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deep"
    if isinstance(error, json.JSONDecodeError):
        return f"the line is not one whole JSON value ({error.msg}: column {error.colno})"
    return str(error)
