"""`amr.csv`. A line end inside quotes is no end of a record, which is what sets it apart."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from amr._base.gauge import new_gauge
from amr._fields.columns import Column, Columns, Text
from amr._formats import text
from amr._formats.blocks import TextBlock
from amr._formats.folders import folder_columns
from amr._formats.footer import footer_of, refuse_total, without_footer
from amr._formats.header import SKIP, Header, Top, is_repeat, read_header, tokeniser_for
from amr._formats.lines import LineReader
from amr._formats.names import as_named, no_column
from amr._formats.records import Chunk, Failed, Origin, bad_record, fail, number_of
from amr._formats.splits import Piece
from amr._formats.text import tokeniser
from amr._formats.writing import RowWriter, Spelling
from amr._kernel.pure import tokeniser as twin
from amr._kernel.pure.tokeniser import (
    AFTER_ESCAPE,
    BAD_QUOTE,
    BETWEEN_ROWS,
    BROKEN,
    IN_QUOTES,
    LIKE_HEADER,
    SPANS_LINES,
    Dialect,
)
from amr._model.steps import hint_for
from amr._rows.shape import Row
from amr._rows.text import cell, simpler
from amr._storage.opening import InputFile
from amr._storage.unreadable import Unreadable

_TSV_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_MISLEADING = re.compile(r"[,;|\t]|^[\s\ufeff]")  # like another delimiter, padding or a BOM
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)

_BAD_QUOTE = (
    'a quote in this row is not closed, or text follows it; write one inside quotes as "", or '
    'pass escape= if it is written \\", or quoting=False if quotes are text, and check delimiter='
)
_LACKING = "pass ragged=True if some files lack it, or skip= if lines stand above the header; "
_ESCAPED_END = "the file ends with the escape character; check escape="
_AMBIGUOUS = (
    "a quote in this row spans lines that would each be a whole row; pass quoting=False if quotes "
    "are text, or quoting=True if this is one cell"
)


class CsvReader(LineReader):
    adds_folders = True

    def needs_survey(self, tolerant: bool) -> bool:
        return True

    def body(self, file: InputFile) -> Piece:
        blocks = text.line_blocks(
            file, 0, file.size, self.reading, new_gauge(), first=text.BLOCK_SIZE
        )
        with closing(blocks):
            top = Top(blocks, self.reading)
            header = _header(top, file)
        if header and self.reading.footer is None and not self.reading.follow:
            start, line = self._footer(file, header)
            with self._reading_at(file, start):
                refuse_total(line if start >= top.size else b"", header.dialect)
        return Piece(file, top.size, file.size, top.line + 1, header)

    def _footer(self, file: InputFile, header: Header) -> tuple[int, bytes]:
        with self._reading_at(file, 0):
            return footer_of(file, self.reading, header.dialect)

    def bounds(self, piece: Piece) -> tuple[int, int | None]:
        start, end = super().bounds(piece)
        if self.reading.footer and piece.header and end is not None:
            end = max(start, min(end, self._footer(piece.file, piece.header)[0]))
        return start, end

    def _states_after(self, data: bytes, states: tuple[int, ...], piece: Piece) -> tuple[int, ...]:
        dialect = piece.header.dialect
        possible = {BETWEEN_ROWS: True, IN_QUOTES: dialect.quoting, AFTER_ESCAPE: dialect.escape}
        scan = tokeniser_for(dialect).scan
        after = {state: scan(data, dialect, state)[1] for state in set(states) if possible[state]}
        return tuple(after.get(state, state) for state in states)

    def _next_record(self, piece: Piece, state: int) -> tuple[int, int] | None:
        file, at, _, line, header = piece
        assert line is not None
        if state == BETWEEN_ROWS:
            return at, line
        scan = tokeniser_for(header.dialect).scan
        blocks = text.line_blocks(file, at, file.size, self.reading, new_gauge(), first=4096)
        with self._reading_at(file, at), closing(blocks):
            for data in blocks:
                end, state = scan(data, header.dialect, state, True)
                at, line = (
                    at + (end or len(data)),
                    line + tokeniser.count_lines(data[: end or None]),
                )
                if end:
                    return at, line
                if at - piece.start > 4 * self.reading.max_record:
                    break
        return None

    def blocks(self, reads: Iterator[bytes], piece: Piece, origin: Origin) -> Iterator[TextBlock]:
        header, line = piece.header, 0
        if header is None:
            top = Top(reads, self.reading)
            if (header := _header(top, piece.file)) is None:
                return
            reads, line = top.rest(), top.line
            if self.reading.footer != 0 and not self.reading.follow:
                reads = without_footer(reads, self.reading, header.dialect)
        try:
            for data in self._whole_rows(reads, header.dialect):
                count = tokeniser.count_lines(data) + (data[-1] not in b"\r\n")
                yield TextBlock(data, count, piece.file.name, origin, line, header)
                line += count
        except Unreadable as error:
            raise error.at(piece.file.name, number_of(origin) + line) from error.__cause__

    def _whole_rows(self, blocks: Iterator[bytes], dialect: Dialect) -> Iterator[bytes]:
        scan, state = tokeniser_for(dialect).scan, BETWEEN_ROWS

        def last_end(data: bytes) -> int:
            nonlocal state
            end, state = scan(data, dialect, state)
            return int(end)

        def first_end(data: bytes) -> int:
            return int(scan(data, dialect, state, True)[0])

        def closed() -> Iterator[bytes]:
            yield from blocks
            if state != BETWEEN_ROWS:
                raise Unreadable(_BAD_QUOTE if state == IN_QUOTES else _ESCAPED_END)

        fix = ", or close the quote that opens in it, or pass quoting=False if quotes are text"
        return text.whole(closed(), self.reading, last_end, first_end, fix)

    def records(self, block: TextBlock, failed: Failed) -> Chunk:
        return self._rows(self._as_utf8(block, failed), self._names(block), block, failed)

    def _names(self, block: TextBlock) -> tuple[str, ...]:
        """The header's, as the job spells them. A file with rows must have all that it names."""
        assert block.header is not None
        try:
            names = as_named(block.header.names, self.reading)
            folders = folder_columns(block.path, self.reading)
            for name in () if self.reading.ragged else self.reading.wanted:
                if name not in names and name not in folders:
                    fix = hint_for(name, self.reading.steps) + _LACKING
                    raise no_column(name, [*names, *folders], fix)
        except Unreadable as error:
            raise error.at(block.path, None) from None
        return names

    def _own_header(self, header: Header) -> tuple[str, ...]:
        """Names that were given stand for no row, and a lone name may well be a value."""
        return () if self.reading.names or len(header.names) == 1 else header.names

    def _rows(self, data: bytes, names: tuple[str, ...], block: TextBlock, failed: Failed) -> Chunk:
        header, repeats = block.header, set()
        assert header is not None
        records, lines, odd = tokeniser_for(header.dialect).rows(
            data, header.dialect, names, self.reading.ragged, self._own_header(header)
        )
        for line, start, end, kind in odd:
            row = data[start:end].decode("utf-8", "surrogatepass").rstrip("\r\n")
            try:
                if self._repeats(data[start:end], kind, header):
                    repeats.add(line)
            except Unreadable as error:
                halt = error.at(*block.place(line)[:2])
                halt.error.record = row
                raise halt from None
            if kind not in (SPANS_LINES, LIKE_HEADER):
                failed(bad_record(self._problem(kind, header), block.place(line), row))
        chunk = Chunk(records, block.path, lines, number_of(block.origin) + block.first)
        if repeats:
            return chunk.only([at for at, line in enumerate(lines) if line not in repeats])
        return chunk

    def _repeats(self, row: bytes, kind: int, header: Header) -> bool:
        """Whether an odd row is the header again. Raises if those after it cannot be trusted."""
        if kind == BROKEN:
            raise Unreadable(_BAD_QUOTE)
        if kind == SPANS_LINES and self.reading.quoting is None:
            unquoted = header.dialect._replace(quoting=False)
            rows, _, odd = twin.rows(row, unquoted, header.names, False)
            if rows[1:] and all(other[3] == SPANS_LINES for other in odd):
                raise Unreadable(_AMBIGUOUS)
        return kind == LIKE_HEADER and is_repeat(row.decode("utf-8", "surrogatepass"), header)

    def _problem(self, kind: int, header: Header) -> str:
        if kind == BAD_QUOTE:
            return _BAD_QUOTE
        width = len(header.names)
        short = "pass ragged=True if rows may be short, or " if kind < width else ""
        against = "names= has" if self.reading.names else "the header has"
        return (
            f"the row has {kind} cells but {against} {width}, split on "
            f"{header.dialect.delimiter!r}; {short}check delimiter=, escape= and the row's quotes "
            f"or, {SKIP}, or footer= for those below the table"
        )

    def named_columns(self, block: TextBlock, names: list[str]) -> Columns | None:
        header, data = block.header, self._strict_utf8(block)
        if header is None or data is None or tokeniser_for(header.dialect) is twin:
            return None
        own = self._names(block)
        present = [name for name in names if name in own]
        wanted = list(map(own.index, present))
        spans = tokeniser_for(header.dialect).spans(
            data, header.dialect, len(own), self.reading.ragged, wanted, self._own_header(header)
        )
        try:
            if spans is None or any(
                self._repeats(data[start:end], kind, header) for _, start, end, kind in spans.odd
            ):
                return None
        except Unreadable:
            return None
        found = {name: Text(data, *cells) for name, cells in zip(present, spans.cells, strict=True)}
        columns: list[Column] = [found.get(name) for name in names]
        count = len(spans.lines)

        def record(row: int) -> Any:
            end = spans.offsets[row + 1] if row + 1 < count else None
            within = replace(block, first=block.first + spans.lines[row])
            return self._rows(data[spans.offsets[row] : end], own, within, fail).records[0]

        return Columns(
            count, columns, spans.unusual, record, lambda row: block.place(spans.lines[row])
        )


def _header(top: Top, file: InputFile) -> Header | None:
    try:
        return read_header(top, file.name)
    except Unreadable as error:
        raise error.at(file.name, top.line + 1) from error.__cause__


class CsvWriter(RowWriter):
    mark = ","

    def heading(self, columns: Sequence[str]) -> str:
        return self._table([columns], guarded=True) if columns else ""

    def lines(self, columns: Sequence[str], rows: list[Row]) -> str:
        return self._table((map(row.get, columns) for row in rows), guarded=len(columns) == 1)

    def spelling(self, columns: Sequence[str]) -> Spelling | None:
        mark, formulas = self.mark.encode(), "".join(_FORMULA_STARTS) * self.escape_formulas
        before, escapes = (b"", *[mark] * (len(columns) - 1)), {ord('"'): b'""'}
        usual = Spelling(before, escapes, mark + b'"\r\n', formulas.encode())
        return usual if len(columns) > 1 else None

    def _table(self, rows: Iterable[Iterable[Any]], guarded: bool) -> str:
        """Readers tell the dialect by the header or a lone column, so those are `guarded`."""
        as_cell, lines = _safe_cell if self.escape_formulas else cell, list[str]()
        out = SimpleNamespace(write=lines.append)
        # It quotes a cell for the characters of its line end, so that must have both.
        usual = csv.writer(out, delimiter=self.mark, lineterminator="\r\n")
        quoting = csv.writer(out, usual.dialect, quoting=csv.QUOTE_ALL)
        for row in rows:
            cells = list(map(as_cell, row))
            (quoting if guarded and any(map(_MISLEADING.search, cells)) else usual).writerow(cells)
            if not "".join(cells).strip() and lines[-1][0] != '"':  # it would pass for a blank line
                lines[-1] = f'"{cells[0]}"{lines[-1][len(cells[0]) :]}'
        return "".join([line[:-2] + "\n" for line in lines])


class TsvWriter(CsvWriter):
    """Pairs have a line each and no header, as `cut`, `sort` and Hadoop expect."""

    mark = "\t"

    def heading(self, columns: Sequence[str]) -> str:
        return "" if self.of_pairs else super().heading(columns)

    def lines(self, columns: Sequence[str], rows: list[Row]) -> str:
        if not self.of_pairs:
            return super().lines(columns, rows)
        return "".join([f"{_escaped(row['key'])}\t{_escaped(row['value'])}\n" for row in rows])

    def spelling(self, columns: Sequence[str]) -> Spelling | None:
        if not self.of_pairs:
            return super().spelling(columns)
        return Spelling((b"", b"\t"), {c: text.encode() for c, text in _TSV_ESCAPES.items()}, b"")


def _escaped(value: Any) -> str:
    text = cell(value)
    return text if text.isprintable() and "\\" not in text else text.translate(_TSV_ESCAPES)


def _safe_cell(value: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running text. Numbers stay numbers."""
    text = value if type(value) is str else cell(value)
    if not text.startswith(_FORMULA_STARTS) or isinstance(simpler(value), (int, float, Decimal)):
        return text
    return text if _NEGATIVE_NUMBER.fullmatch(text) else f"'{text}"
