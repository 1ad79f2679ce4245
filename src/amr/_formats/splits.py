"""Pieces of files, and packing small neighbours together."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from amr._storage.opening import InputFile

_LARGEST_SPLIT = 32 * 2**20
_SMALL_SPLIT = 64 * 2**10
_SPLITS_PER_WORKER = 4


class Piece(NamedTuple):
    """The records of a file that start from `start` up to `end`, wherever those fall."""

    file: InputFile
    start: int
    end: int | None
    line: int | None = None  # the number of the first, if one is known to be at `start`
    header: Any = None  # what its reader learnt from before `start`

    @property
    def size(self) -> int:
        return (self.end or 0) - self.start


class PieceSurvey(NamedTuple):
    """What one pass over a piece tells about the next."""

    start: int | None  # of its first line, if any starts in it
    line_ends: int
    states: tuple[int, ...]  # the tokeniser's at its end, for each that it might start in


def default_split_size(total: int, workers: int, speculate: bool) -> int:
    """A few splits for each worker, to even out the end; one each, for a small input."""
    if speculate:  # a backup starts its task over, so short tasks lose least
        return min(max(total // (workers * 2 * _SPLITS_PER_WORKER), 1), _LARGEST_SPLIT)
    least = min(_SMALL_SPLIT, math.ceil(total / workers))
    return min(max(total // (workers * _SPLITS_PER_WORKER), least, 1), _LARGEST_SPLIT)


def whole(file: InputFile) -> Piece:
    return Piece(file, 0, file.size, line=1)


def even_ends(start: int, end: int, size: int) -> list[int]:
    """The ends of the fewest equal ranges of at most `size` bytes that cover `start` to `end`."""
    count = math.ceil((end - start) / size)
    return [start + (end - start) * n // count for n in range(1, count + 1)]


def cut_between(body: Piece, edges: list[int]) -> list[Piece]:
    if len(edges) < 3:
        return [whole(body.file)]
    return [
        Piece(body.file, start, end, body.line if start == body.start else None, body.header)
        for start, end in pairwise(edges)
    ]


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
