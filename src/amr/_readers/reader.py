"""What the engine asks of a format. Any of it may block."""

from collections.abc import Callable, Generator, Iterable

from amr._model.errors import Error
from amr._model.gauge import Gauge
from amr._model.sources import Reading
from amr._readers import records, splits, text
from amr._readers.records import Chunk
from amr._readers.splits import Piece, Survey
from amr._storage import InputFile


class Reader:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    def can_cut(self, file: InputFile) -> bool:
        """Whether tasks can read it in pieces. If not, one reader can pass its blocks on."""
        return self.reading.format == "files" or text.can_cut(file, self.reading)

    def cut(self, file: InputFile, size: int) -> list[Piece]:
        """Even pieces of about `size` bytes."""
        return splits.cut(file, size, self.reading)

    def needs_survey(self, tolerant: bool) -> bool:
        """Otherwise a line's number is worked out only if it fails, by reading up to it."""
        return tolerant or self.reading.located or self.reading.format == "csv"

    def survey(self, piece: Piece, gauge: Gauge) -> Survey:
        return splits.survey(piece, self.reading, gauge)

    def settle(self, pieces: list[Piece], surveys: Iterable[Survey]) -> list[Piece]:
        return splits.settle(pieces, surveys, self.reading)

    def peel(
        self, piece: Piece, size: int, tolerant: bool, gauge: Gauge
    ) -> tuple[Piece, Piece | None]:
        """The first `size` bytes or so of a whole file, or of an earlier rest; and the rest."""
        if piece.size <= size or self.reading.format == "files":
            return piece, None
        if self.reading.format == "csv" and piece.header is None:
            piece = splits._after_header(piece.file, self.reading)
            if piece.size <= size or piece.header is None:
                return piece, None
        middle = piece.start + size
        halves = [piece._replace(end=middle), piece._replace(start=middle, line=None)]
        if self.needs_survey(tolerant):
            start = splits.bounds(halves[1], self.reading)[0]
            halves = self.settle(
                halves, [self.survey(halves[0], gauge), Survey(start, 0, (False, True))]
            )
        return halves[0], halves[1] if halves[1:] and halves[1].size else None

    def read(self, piece: Piece, gauge: Gauge) -> Generator[Chunk]:
        """Blocks of whole records, which `parse` can take in any process."""
        return records.read_piece(piece, self.reading, gauge)

    def parse(self, block: Chunk, failed: Callable[[Error], None]) -> Chunk:
        """The records as the mapper gets them. Each that cannot be parsed goes to `failed`."""
        return records.parse(block, self.reading, failed)


Block = Chunk


def reader_for(reading: Reading) -> Reader:
    return Reader(reading)
