"""Merging the states that runs hold for a key, and sifting runs by key."""

from collections.abc import Iterable
from typing import Any, Self

from amr._kernel.accumulators import Accumulator, Row
from amr._kernel.pure.merge import Merge
from amr._kernel.pure.sinks import Writer


class StateMerge:
    """Iterates over each key and the states that are left for the fold to merge.

    The compiled kernel leaves a single state wherever it knows the fold and the types. If an exact
    quantile makes the states large, it gives an iterator that reads them one at a time.
    """

    def __init__(self, merge: Merge, layout: Accumulator | Row) -> None:
        self._merge = merge
        self.keys = 0  # how many it has passed

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, Iterable[Any]]:
        key, states = next(self._merge)
        self.keys += 1
        return key, states

    def copy(self, writer: Writer, wary: bool) -> tuple[Any, list[Any]] | None:
        """Write one state for each key, up to the next that is left to the caller, or the end.

        With `wary`, so is each state that is a pickle. The compiled kernel frees the GIL.
        """
        for key, found in self:
            if len(states := list(found)) > 1 or wary:
                return key, states
            writer.answer(self._merge, states[0])
        return None


def copy_keys(merge: Merge, writer: Writer) -> None:
    """Write each key once, with no values."""
    for _ in merge:
        writer.entry(merge.key, b"", merge.original, b"")


def sift(merge: Merge, writer: Writer) -> None:
    """The first run has keys alone. Copy the other runs' entries of those keys."""
    for _ in merge:
        if merge.run == 0:
            for key, suffix, original, values in merge.entries():
                if values:
                    writer.entry(key, suffix, original, values)
