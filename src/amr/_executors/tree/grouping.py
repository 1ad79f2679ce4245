"""Where a level of a `Tree` is cut into groups.

Filling each group to the brim would let one value that grows move every later cut, and so void
every later call in a checkpoint. Instead each value has a rank, and a group ends at the highest
among those that leave it full enough. Cuts that were moved soon fall on the same values again.
"""

from array import array
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import NamedTuple

_FULL_ENOUGH = 0.5


class Groups(NamedTuple):
    lengths: "array[int]"
    ranks: "array[int]"  # of each one's last value, which its result inherits


def ranked(sizes: Iterable[float]) -> Iterator[tuple[float, int]]:
    """A rank comes from the latest sizes and, between equals, from the position.

    So an edit that keeps a value's size moves no cut, and an insertion changes few ranks.
    """
    latest: tuple[float, ...] = ()
    for position, size in enumerate(sizes):
        latest = (*latest[-2:], size)
        yield size, _scrambled(latest) << 32 | _scrambled(position)


def _scrambled(thing: object) -> int:
    return int.from_bytes(blake2b(repr(thing).encode(), digest_size=4).digest())


def cut(values: Iterable[tuple[float, int]], limit: float) -> Groups:
    """From sizes and ranks. A value is left alone only at the end, or if the next does not fit."""
    groups = Groups(array("Q"), array("Q"))
    waiting: list[tuple[float, int]] = []
    total: float = 0

    def end_group(length: int) -> None:
        groups.lengths.append(length)
        groups.ranks.append(waiting[length - 1][1])
        del waiting[:length]

    for size, rank in values:
        while waiting and total + size > limit:
            end_group(_best_length(waiting, max(_FULL_ENOUGH * limit, total + size - limit)))
            total = sum(size for size, _ in waiting)
        waiting.append((size, rank))
        total += size
    if waiting:
        end_group(len(waiting))
    return groups


def _best_length(waiting: list[tuple[float, int]], least: float) -> int:
    best = waiting[-1][1], len(waiting)
    total: float = 0
    for length, (size, rank) in enumerate(waiting, 1):
        total += size
        if total >= least and length > 1:
            best = max(best, (rank, length))
    return best[1]
