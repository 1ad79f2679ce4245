"""Cutting a file where it was cut before, and telling whether a piece's bytes are the same."""

import hashlib
import math
from itertools import pairwise

from amr._model.errors import Halt
from amr._model.sources import Reading
from amr._readers import splits
from amr._readers.reader import reader_for
from amr._readers.splits import Piece
from amr._storage import InputFile, open_bytes

_SCRAPS = 8  # small splits that may gather at the end of a log before they are mapped as one
_BLOCK = 2**20


def can_grow(file: InputFile, reading: Reading) -> bool:
    """Whether a piece's records come from its own bytes and the header, and from nothing else."""
    return reading.format in ("lines", "jsonl", "csv") and reader_for(reading).can_cut(file)


def _body(file: InputFile, reading: Reading) -> Piece:
    """All of the file after its header, if that is not most of it."""
    assert file.size is not None
    if reading.format != "csv":
        return splits.whole(file)
    return reader_for(reading).cut(file, max(file.size // 16, 1))[0]._replace(end=file.size)


def cut_at(file: InputFile, edges: list[int], size: int, reading: Reading) -> list[Piece]:
    """Pieces that end at `edges`, and then even ones of about `size` bytes for what is new."""
    assert file.size is not None
    if edges == [file.size]:
        return [splits.whole(file)]
    body = _body(file, reading)
    if reading.format == "csv" and body.header is None:
        return [body]
    edges = [body.start, *(edge for edge in edges if edge > body.start)]
    if edges[-1] < file.size:
        kept = len(edges)
        while kept > 1 and edges[kept - 1] - edges[kept - 2] < size // 4:
            kept -= 1
        if len(edges) - kept >= _SCRAPS:
            del edges[kept:]
        start, count = edges[-1], math.ceil((file.size - edges[-1]) / size)
        edges += [start + (file.size - start) * (n + 1) // count for n in range(count)]
    if len(edges) < 3:
        return [splits.whole(file)]
    return [
        body._replace(start=start, end=end, line=body.line if start == body.start else None)
        for start, end in pairwise(edges)
    ]


def content_of(piece: Piece, reading: Reading) -> str | None:
    """A digest of all that the piece's records come from. A line that has grown has grown here.

    `None` if it cannot be read, which is for the task that maps it to report.
    """
    try:
        if piece.header is None and piece.start == 0 and piece.end == piece.file.size:
            piece = _body(piece.file, reading)  # which is what it will be once the file has grown
        start, end = splits.bounds(piece, reading)
        assert end is not None
        digest = hashlib.sha256(ascii((start, end, piece.line, piece.header)).encode())
        with open_bytes(piece.file.location, reading.storage_options) as file:
            file.seek(start)
            while block := file.read(min(_BLOCK, end - start)):
                digest.update(block)
                start += len(block)
    except (Exception, Halt):  # each file system has its own
        return None
    return digest.hexdigest() if start == end else None
