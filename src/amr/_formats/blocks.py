"""A block of text, still as bytes."""

from dataclasses import dataclass, replace

from amr._base.errors import Place
from amr._formats.header import Header, tokeniser_for
from amr._formats.records import Origin, number_of
from amr._formats.starts import next_start
from amr._formats.text import line_number, tokeniser
from amr._kernel.pure.tokeniser import BETWEEN_ROWS
from amr._model.sources import Reading
from amr._storage.opening import InputFile


@dataclass(slots=True)
class TextBlock:
    data: bytes
    count: int  # of lines
    path: str
    origin: Origin
    first: int  # its first line, counted from `origin`
    header: Header | None = None  # for CSV
    log: int | None = None  # which followed log it is from, whatever file that was in
    starts: Reading | None = None  # if it has `starts`

    @property
    def size(self) -> int:
        return len(self.data)

    def __len__(self) -> int:
        return self.count

    def place(self, index: int) -> Place:
        return Place(self.path, number_of(self.origin) + self.first + index)

    def part(self, start: int, stop: int | None) -> "TextBlock":
        low, first = self._record_from(start)
        high, last = self._record_from(self.count if stop is None else stop)
        data = self.data[low:high]
        return replace(self, data=data, count=last - first, first=self.first + first)

    def _record_from(self, line: int) -> tuple[int, int]:
        """The offset and line of the first record that starts on this line or later."""
        if line >= self.count:
            return len(self.data), self.count
        offset = tokeniser.skip_lines(self.data, line)
        if self.starts is not None and line:
            start = next_start(self.data, offset, self.starts)
            return start, line + len(self.data[offset:start].splitlines())
        if self.header is not None:
            view, dialect = memoryview(self.data), self.header.dialect
            scan = tokeniser_for(dialect).scan
            if (state := scan(view[:offset], dialect, BETWEEN_ROWS)[1]) != BETWEEN_ROWS:
                rest = scan(view[offset:], dialect, state, True)[0]
                if not rest or offset + rest == len(view):
                    return len(view), self.count
                return offset + rest, line + tokeniser.count_lines(view[offset : offset + rest])
        return offset, line


class LineAt:
    """The number of the line at an offset. It takes reading, so it waits until an error asks."""

    def __init__(self, file: InputFile, offset: int, reading: Reading) -> None:
        self._where, self._number = (file, offset, reading._replace(types=(), steps=())), 0

    def __call__(self) -> int:
        self._number = self._number or line_number(*self._where)
        return self._number
