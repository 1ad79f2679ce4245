"""Rows straight from stored results, with no Python object, where the kernel is compiled.

The kernel's `Cells` is told the columns, and takes results from a merge for as long as each is a
row of just those, with plain cells: `None`, bools, ints of 64 bits, floats and text. What it
declines goes through `Shape.rows`, which is its reference. Its methods say how many they took:

- `skip_alike` passes over rows that would tell a survey nothing new.
- `buffers` gives Arrow's buffers for each column.
- `lines` gives text, in a `Spelling`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amr._kernel import compiled
from amr._kernel.codec import Codec
from amr._rows.shape import Shape, value_name


class Spelling(NamedTuple):
    """How a format makes a line of plain cells."""

    before: tuple[bytes, ...]  # each cell
    escapes: dict[int, bytes]  # for bytes of text
    quoted: bytes | None  # text that has any of these is in quotes; with None, all text
    no_start: bytes = b""  # text that starts with one of these is declined
    null: bytes = b""
    end: bytes = b"\n"


def cells_for(shape: Shape, columns: Sequence[str], codec: Codec) -> Any:
    """None if no result is sure to be a row of these columns, as it stands."""
    parts = len(shape.key_names)
    names = list(columns[parts:])
    if compiled is None or shape.several or not names or tuple(columns[:parts]) != shape.key_names:
        return None
    if shape.repeats is not False and not set(names).isdisjoint(shape.by or ()):
        return None
    return compiled.Cells(parts, names, not shape.whole, names == [value_name(shape.by)], codec)
