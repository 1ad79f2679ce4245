"""Cutting a file where it was cut before, and telling whether a piece's bytes are the same."""

import hashlib
from typing import Any

from amr._base.errors import Halt
from amr._base.gauge import new_gauge
from amr._formats.lines import LineReader
from amr._formats.splits import Piece, cut_between, even_ends, whole
from amr._storage.fetching import fetch
from amr._storage.opening import InputFile
from amr._storage.unreadable import Unreadable

_SCRAPS = 8  # small splits that may gather at the end of a log before they are mapped as one


def cut_at(reader: LineReader, file: InputFile, edges: list[int], size: int) -> list[Piece]:
    """Pieces that end at `edges`, and then even ones of about `size` bytes for what is new."""
    assert file.size is not None
    if edges == [file.size]:
        return [whole(file)]
    body = reader.body(file)
    edges = [body.start, *(edge for edge in edges if edge > body.start)]
    if edges[-1] < file.size:
        kept = len(edges)
        while kept > 1 and edges[kept - 1] - edges[kept - 2] < size // 4:
            kept -= 1
        if len(edges) - kept >= _SCRAPS:
            del edges[kept:]
        edges += even_ends(edges[-1], file.size, size)
    return cut_between(body, edges)


def content_of(reader: LineReader, piece: Piece) -> str | None:
    """A digest of all that the piece's records come from. A line that has grown has grown here.

    `None` if it cannot be read, which is for the task that maps it to report.
    """
    try:
        if piece == whole(piece.file):
            piece = reader.body(piece.file)  # which is what it will be once the file has grown
        start, end = reader.bounds(piece)
        digest = hashlib.sha256(f"({start}, {end}, {_said(piece.header)})".encode())
        options = reader.reading.storage_options
        for block in fetch(piece.file, start, end, options, 2**20, new_gauge()):
            digest.update(block)
    except (Unreadable, Halt):
        return None
    return digest.hexdigest()


def _said(header: Any) -> str:
    """These words are part of the format, whatever the classes and their fields are called."""
    if header is None:
        return "None"
    it = header.dialect
    return (
        f"Header(names={header.names!a}, dialect=Dialect(delimiter={it.delimiter!a}, "
        f"quoting={it.quoting}, escape={it.escape!a}, spaced={it.spaced}, "
        f"encoding={it.encoding!a}))"
    )
