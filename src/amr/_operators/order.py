"""`order_by`: for each row, bytes that sort as the row should.

Each column gives its cell's rank, and then the cell as a key, with all bits turned if it descends.
Text is read as `Min` and `Max` read a field, since every cell of a CSV file is text.
"""

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

from amr._base.errors import brief
from amr._fields.fields import none_if_na
from amr._fields.numbers import SPACE, is_nan, read_number
from amr._fields.ordering import rank_of, read_ordered
from amr._kernel import kernel
from amr._rows.shape import Row

_VALUE, _TEXT, _MISSING = b"\1", b"\2", b"\3"  # in this order, whichever way a column goes
_TURNED = bytes(range(255, -1, -1))
_SHORT = 64  # characters of text that is worth remembering


class RowOrder(NamedTuple):
    columns: tuple[tuple[str, bool], ...]  # each name, and whether it descends
    marks: str = "."  # the decimal mark in text, and then that of thousands if there is one

    @classmethod
    def of(cls, order_by: Iterable[str], marks: str) -> Self:
        names = [order_by] if isinstance(order_by, str) else order_by
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise TypeError(
                f'order_by must be a list of columns, such as ["month", "-revenue"], '
                f"not {brief(order_by)}"
            )
        return cls(tuple((name.removeprefix("-"), name.startswith("-")) for name in names), marks)

    def unknown(self, columns: Collection[str]) -> str | None:
        """What to say if it names a column that is not among these."""
        for name, _ in self.columns:
            if name not in columns:
                listed = ", ".join(map(brief, list(columns)[:60]))
                return f"order_by names {name!r}, but the columns are {listed}"
        return None

    def cells(self, row: Row) -> tuple[Any, ...]:
        return tuple(row.get(name) for name, _ in self.columns)

    def encoder(self) -> Callable[[Row], bytes]:
        def for_column(name: str, descends: bool) -> Callable[[Any], bytes]:
            encode = partial(_encode, name, descends, self.marks)
            known = lru_cache(4096)(encode)
            return lambda it: known(it) if type(it) is str and len(it) < _SHORT else encode(it)

        parts = [(name, for_column(name, descends)) for name, descends in self.columns]
        return lambda row: b"".join([encode(row.get(name)) for name, encode in parts])


def _encode(name: str, descends: bool, marks: str, cell: Any) -> bytes:
    if isinstance(cell, str):
        cell = read_number(cell, name, marks, or_text=True) if cell.strip(SPACE) else None
    if isinstance(cell, str):
        read = read_ordered(cell, name)  # which refuses amounts, and dates other than ISO's
        cell = rank_of(read, name) if isinstance(read, str) else cell
    if none_if_na(cell) is None or is_nan(cell):
        return _MISSING
    key = kernel.encode_key(cell) + b"\0"  # so that none is the start of another
    return (_TEXT if isinstance(cell, str) else _VALUE) + (
        key.translate(_TURNED) if descends else key
    )
