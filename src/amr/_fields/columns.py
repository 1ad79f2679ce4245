"""Some fields of a block of records, laid out so that the kernel needs no object for a record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from amr._base.errors import Place


class Text(NamedTuple):
    """Row `i` is the `str` in `data[starts[i]:ends[i]]`, which is valid UTF-8."""

    data: bytes | memoryview
    starts: memoryview  # int32
    ends: memoryview  # int32
    valid: memoryview | None = None  # a byte for each row: 0 where the value is None
    codes: memoryview | None = None  # int32; with them, row `i` has the text number `codes[i]`


class Numbers(NamedTuple):
    values: memoryview  # of format "q" for `int`, or "d" for `float`
    valid: memoryview | None = None


class Encoded(NamedTuple):
    """Decimals or times. Row `i` is the value that starts at `data[i * width]`, as the kernel
    stores values."""

    data: bytes
    width: int
    valid: memoryview | None = None


# None if no record of the block has the field. Buffers are contiguous, and may be read-only.
Column = Text | Numbers | Encoded | list[Any] | None


@dataclass(slots=True)
class Columns:
    """`count` rows, in input order, and a column for each field that was asked for.

    What the columns hold for an `unusual` row means nothing: it is for `record` to say.
    """

    count: int
    columns: list[Column]
    unusual: Sequence[int]  # ascending
    record: Callable[[int], Any]  # any row as `parse` gives it; or raises its InputError
    place: Callable[[int], Place]
