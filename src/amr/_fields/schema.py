"""What the cells of a source mean: `types=`, `missing=` and the marks in its numbers.

A schema knows nothing of formats. It is applied to each dict that a reader has made. The functions
here are the reference for whatever reads typed columns in the kernel.
"""

import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from amr._base.errors import BadRecord, brief
from amr._base.functions import name_of
from amr._fields.numbers import MARKERS, SPACE, unmarked

Kind = Callable[..., Any]  # one of `KINDS`, or the user's function
Types = tuple[tuple[str, Kind], ...]

KINDS: dict[str, Kind] = {
    kind.__name__.lower(): kind for kind in (int, float, Decimal, bool, date, datetime, str)
}

_BOOLS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}
_WHOLE = re.compile(r"([+-]?+\d++)(?:\.0*+)?", re.A)  # pandas writes 3.0 in a column with gaps


class Schema(NamedTuple):
    types: Types = ()
    missing: tuple[str, ...] = ()
    decimal: str = "."
    thousands: str | None = None

    def converter(self) -> Callable[[Any], None]:
        """A function that changes a record in place, or raises `BadRecord`."""
        missing = frozenset(self.missing)
        readers = [(name, self.reader(name, kind)) for name, kind in self.types]

        def convert(record: Any) -> None:
            if type(record) is not dict:
                return
            if missing:
                for name, value in record.items():
                    if type(value) is str and value in missing:
                        record[name] = None
            for name, read in readers:
                if name in record:
                    record[name] = read(record[name])
                else:
                    _convert_nested(record, name, read)

        return convert

    def reader(self, name: str, kind: Kind) -> Callable[[Any], Any]:
        """From a cell of this field to its value. In a column of `str`, markers stay text."""
        markers = frozenset(self.missing) if kind is str else MARKERS.union(self.missing)
        parse = self._parser(kind)

        def read(cell: Any) -> Any:
            if cell is None or (type(cell) is str and cell.strip(SPACE) in markers):
                return None
            try:
                return parse(cell)
            except Exception as error:
                problem = f"the field {name!r} holds {brief(cell)}, {self._why(kind, cell, error)}"
                raise BadRecord(problem) from error

        return read

    def _parser(self, kind: Kind) -> Callable[[Any], Any]:
        if kind is int or kind is float or kind is Decimal:
            return partial(self._number, _whole if kind is int else kind)
        if kind is date or kind is datetime:
            return lambda cell: kind.fromisoformat(_text(cell).strip(SPACE))
        if kind is bool:
            return lambda cell: _BOOLS[_text(cell).strip(SPACE).lower()]
        return _text if kind is str else kind

    def _number(self, make: Callable[[str], Any], cell: Any) -> Any:
        if (text := unmarked(_text(cell), self.decimal, self.thousands)) is None:
            raise ValueError("it is not a number")
        return make(text)

    def _why(self, kind: Kind, cell: Any, error: Exception) -> str:
        if kind not in KINDS.values():
            return f"for which {name_of(kind)} raised {error!r}"
        if kind is date or kind is datetime:
            return f"which is no ISO {name_of(kind)}; for another form, give types= a function"
        fix = "check types=, or list it in missing="
        if kind is not bool and re.fullmatch(r"[+-]?[\d\s.,']*\d[\s.,'][\d\s.,']+", str(cell)):
            fix = "check types=, or say what its marks mean with thousands= or decimal="
        return f"which is no {name_of(kind)}; {fix}"


def _convert_nested(record: dict[str, Any], path: str, read: Callable[[Any], Any]) -> None:
    head, dot, rest = path.partition(".")
    if dot and type(inner := record.get(head)) is dict:
        if rest in inner:
            inner[rest] = read(inner[rest])
        else:
            _convert_nested(inner, rest, read)


def _text(cell: Any) -> str:
    """JSON's numbers and booleans are read as their text would be."""
    if isinstance(cell, list | dict):
        raise TypeError("it is not a single value")
    return str(cell).lower() if type(cell) is bool else str(cell)


def _whole(text: str) -> int:
    if (match := _WHOLE.fullmatch(text)) is None:
        raise ValueError("it is not a whole number")
    return int(match[1])
