"""`amr.lines`, and with it how any file of lines is cut and read."""

import codecs
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from amr._base.errors import Halt
from amr._base.gauge import STOP, Gauge, new_gauge
from amr._fields.fields import Field
from amr._formats import text
from amr._formats.base import Reader, block_encoding
from amr._formats.blocks import LineAt, TextBlock
from amr._formats.records import Chunk, Failed, Origin, number_of
from amr._formats.splits import Piece, PieceSurvey, cut_between, even_ends, whole
from amr._formats.starts import FIX, joined, next_start, whole_records
from amr._formats.text import tokeniser
from amr._kernel.pure.tokeniser import BETWEEN_ROWS, STATES
from amr._storage.opening import InputFile, can_seek, compression_of, is_remote
from amr._storage.unreadable import Unreadable, too_long


class LineReader(Reader[TextBlock]):
    def can_cut(self, file: InputFile, tolerant: bool = False) -> bool:
        fetched_twice = self.needs_survey(tolerant) and is_remote(file.location)
        return self._has_offsets(file) and not fetched_twice

    def _has_offsets(self, file: InputFile) -> bool:
        """Whether a line end can be found from any offset."""
        is_plain = bool(file.size) and can_seek(file) and not compression_of(file.name)
        return is_plain and block_encoding(self.reading.encoding) is not None

    def cut(self, file: InputFile, size: int) -> list[Piece]:
        if file.size is None or file.size <= size or not self._has_offsets(file):
            return [whole(file)]
        body = self.body(file)
        return cut_between(body, [body.start, *even_ends(body.start, body.start + body.size, size)])

    def body(self, file: InputFile) -> Piece:
        """The part of a file that holds its records."""
        return whole(file)

    def needs_survey(self, tolerant: bool) -> bool:
        # Otherwise a line's number is worked out only if it fails, by reading up to it.
        return tolerant or self.reading.located

    def survey(self, piece: Piece, gauge: Gauge) -> PieceSurvey:
        start, end = self.bounds(piece)
        line_ends, states, at = 0, tuple(STATES), start
        try:
            for data in text.line_blocks(
                piece.file, start, end, self.reading, new_gauge(), text.LARGE_BLOCK
            ):
                if gauge[STOP]:
                    raise Halt
                line_ends += tokeniser.count_lines(data)
                states = self._states_after(data, states, piece)
                at += len(data)
        except Unreadable as error:
            raise self._halt(error, piece.file, at) from error.__cause__
        return PieceSurvey(None if start == end else start, line_ends, states)

    def _states_after(self, data: bytes, states: tuple[int, ...], piece: Piece) -> tuple[int, ...]:
        return states

    def settle(self, pieces: list[Piece], surveys: Iterable[PieceSurvey]) -> list[Piece]:
        file, start, _, line, header = pieces[0]
        assert line is not None
        starts, state = [(start, line)], BETWEEN_ROWS
        for found in surveys:
            if found.start is not None and found.start > starts[-1][0]:
                rest = pieces[0]._replace(start=found.start, line=line)
                if (skipped := self._next_record(rest, state)) is None:
                    break  # a quote is never closed, as the reader of that row will say
                starts.append(skipped)
            line += found.line_ends
            state = found.states[state]
        ends = [start for start, _ in starts[1:]] + [file.size]
        return [
            Piece(file, start, end, line, header)
            for (start, line), end in zip(starts, ends, strict=True)
        ]

    def _next_record(self, piece: Piece, state: int) -> tuple[int, int] | None:
        """The offset and line of the first record from a line that starts in this state."""
        assert piece.line is not None
        return piece.start, piece.line

    def peel(
        self, piece: Piece, size: int, tolerant: bool, gauge: Gauge
    ) -> tuple[Piece, Piece | None]:
        if piece.size <= size or not self._has_offsets(piece.file):
            return piece, None
        body = self.body(piece.file) if piece == whole(piece.file) else piece
        if body.size <= size:
            return piece, None
        middle = body.start + size
        halves = [body._replace(end=middle), body._replace(start=middle, line=None)]
        if self.needs_survey(tolerant):
            rest = PieceSurvey(self.bounds(halves[1])[0], 0, tuple(STATES))
            halves = self.settle(halves, [self.survey(halves[0], gauge), rest])
        return halves[0], halves[1] if halves[1:] and halves[1].size else None

    def bounds(self, piece: Piece) -> tuple[int, int | None]:
        """Where the piece's first record starts and its last one ends."""
        file, start, end = piece[:3]
        if end is None or file.size is None:
            return start, end
        with self._reading_at(file, start):
            if piece.line is None:
                # One further, to see whether a CR at the very end has its LF.
                start = self._record_start(file, start, min(end + 1, file.size))
            if start >= end:
                return end, end
            # A record that goes on for longer than this is refused when it is read.
            stop = min(end + 4 * self.reading.max_record + 2 * text.LARGE_BLOCK, file.size)
            return start, self._record_start(file, end, stop)

    def _record_start(self, file: InputFile, offset: int, stop: int) -> int:
        """The first at or after `offset`, or `stop` if that is sooner."""
        reading = self.reading
        at = text.line_start(file, offset, stop, reading)
        if reading.starts and 0 < at < stop:
            reads = text.line_blocks(file, at, file.size, reading, new_gauge(), first=4096)
            try:
                for data in reads:
                    at += (found := next_start(data, 0, reading))
                    if found < len(data) or at >= stop:
                        break
            except Unreadable as error:
                raise self._halt(error, file, at) from error.__cause__
            finally:
                reads.close()
        return min(at, stop)

    @contextmanager
    def _reading_at(self, file: InputFile, offset: int) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            raise self._halt(error, file, offset) from error.__cause__

    def _halt(self, error: Unreadable, file: InputFile, offset: int) -> Halt:
        return error.at(file.name, text.line_number(file, offset, self.reading))

    def read(
        self, piece: Piece, gauge: Gauge, fields: Sequence[Field] = ()
    ) -> Generator[TextBlock]:
        start, end = self.bounds(piece)
        origin = piece.line or LineAt(piece.file, start, self.reading)
        size = text.LARGE_BLOCK if fields else text.BLOCK_SIZE
        with closing(text.line_blocks(piece.file, start, end, self.reading, gauge, size)) as reads:
            yield from self.blocks(reads, piece._replace(start=start), origin)

    def blocks(self, reads: Iterator[bytes], piece: Piece, origin: Origin) -> Iterator[TextBlock]:
        line, is_first = 0, piece.start == 0 and text.is_utf8(self.reading)
        starts = self.reading if self.reading.starts else None
        try:
            for data in whole_records(reads, starts) if starts else reads:
                if is_first and data:
                    data, is_first = data.removeprefix(codecs.BOM_UTF8), False
                if data:
                    count = tokeniser.count_lines(data) + (data[-1] not in b"\r\n")
                    yield TextBlock(data, count, piece.file.name, origin, line, starts=starts)
                    line += count
        except Unreadable as error:
            raise error.at(piece.file.name, number_of(origin) + line) from error.__cause__

    def records(self, block: TextBlock, failed: Failed) -> Chunk:
        lines = self._text(block, failed)
        if "\r" in lines:
            lines = lines.replace("\r\n", "\n").replace("\r", "\n")
        records = lines.split("\n")
        del records[block.count :]
        numbers: Sequence[int] = range(block.first, block.first + len(records))
        if self.reading.starts:
            records, firsts = joined(records, self.reading.starts)
            numbers = [block.first + first for first in firsts]
            for first, record in zip(firsts, records, strict=True):
                if len(record) > self.reading.max_record:
                    raise too_long(self.reading.max_record, FIX).at(*block.place(first)[:2])
        return Chunk(records, block.path, numbers, block.origin)

    def _text(self, block: TextBlock, failed: Failed) -> str:
        try:
            return text.decode(block.data, self.reading)
        except UnicodeDecodeError as error:
            problem, line = error, tokeniser.count_lines(block.data[: error.start])
        # Whatever is wrong with the records before it comes first, wherever blocks begin.
        before = block.part(0, line)
        if len(before) > line:  # it is in a row that began on an earlier line
            before = block.part(0, 0)
        self.records(before, failed)
        raise text.undecodable(problem, self.reading.encoding).at(*block.place(line)[:2])

    def _is_utf8(self, block: TextBlock) -> bool:
        """Whether its bytes are those of its text in UTF-8."""
        return tokeniser.is_utf8(block.data) if text.is_utf8(self.reading) else block.data.isascii()

    def _as_utf8(self, block: TextBlock, failed: Failed) -> bytes:
        if self._is_utf8(block):
            return block.data
        return self._text(block, failed).encode("utf-8", "surrogatepass")

    def _strict_utf8(self, block: TextBlock) -> bytes | None:
        """None if it cannot be decoded, or has what only `surrogatepass` can encode."""
        try:
            return (
                block.data
                if self._is_utf8(block)
                else text.decode(block.data, self.reading).encode()
            )
        except UnicodeError:
            return None
