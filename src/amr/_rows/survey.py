"""Which columns rows have, and what is in them. Surveys of neighbouring rows add up."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any, Self

from amr._base.errors import Error, brief
from amr._rows.shape import Row
from amr._rows.text import is_numpy, named, simpler

_KINDS: dict[type, str] = {
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    bytes: "bytes",
    date: "date",
    list: "list",
    tuple: "list",
    dict: "dict",
}
MAX_DEPTH = 32  # well within what Arrow and Parquet's readers take


class Column:
    """The values of a column, of a field of its dicts, or of the items of its lists."""

    def __init__(self) -> None:
        self.kinds: dict[str, tuple[Any, str]] = {}  # the first of each: its key, and how it looks
        self.low = self.high = 0  # of its ints
        self.largest: tuple[Any, str] = None, ""  # the number with the most digits
        self.digits = self.scale = 0  # of its numbers, before and after the point
        self.nanos = False
        self.odd = False  # whether any value in it, however deep, must be made `storable`
        self.items: Column | None = None
        self.fields: dict[str, Column] = {}

    def add(self, keys: Sequence[Any], values: Sequence[Any], depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise Error(f"its value is nested over {MAX_DEPTH} deep; flatten it", key=keys[0])
        if len(set(map(type, values))) == 1 and (kind := _KINDS.get(type(values[0]))):
            self._add_kind(kind, keys, values, depth)
            return
        groups: dict[str, tuple[list[Any], list[Any]]] = {}
        for key, value in zip(keys, values, strict=True):
            if type(value) not in _KINDS and value is not None:
                simple = shallow(value)
                self.odd |= simple is not value
                value = simple
            if value is not None:
                kind = _KINDS.get(type(value)) or _kind_of(value)
                group = groups.get(kind) or groups.setdefault(kind, ([], []))
                group[0].append(key)
                group[1].append(value)
        for kind, group in groups.items():
            self._add_kind(kind, *group, depth)

    def _add_kind(self, kind: str, keys: Sequence[Any], values: Sequence[Any], depth: int) -> None:
        if kind not in self.kinds:
            self.kinds[kind] = keys[0], brief(values[0])
        if kind == "int":
            low, high = min(values), max(values)
            self.low, self.high = min(self.low, low), max(self.high, high)
            widest = max(low, high, key=abs)
            self._add_number(keys[values.index(widest)], Decimal(widest))
        elif kind == "Decimal":
            for key, value in zip(keys, values, strict=True):
                self._add_number(key, value)
        elif kind in ("datetime", "aware datetime", "timedelta"):
            self.nanos = self.nanos or any(map(_has_nanos, values))
        elif kind == "list":
            self.items = self.items or Column()
            owners = [key for key, items in zip(keys, values, strict=True) for _ in items]
            if owners:
                self.items.add(owners, list(chain.from_iterable(values)), depth + 1)
            self.odd |= self.items.odd
        elif kind == "dict":
            self._add_fields(keys, values, depth)

    def _add_number(self, key: Any, number: Decimal) -> None:
        digits, scale = number.adjusted() + 1, -int(number.as_tuple().exponent)
        if digits > self.digits or scale > self.scale:
            self.digits, self.scale = max(self.digits, digits), max(self.scale, scale)
            self.largest = key, str(number)[:80]

    def _add_fields(self, keys: Sequence[Any], dicts: Sequence[Row], depth: int) -> None:
        names = dict.fromkeys(chain.from_iterable(dicts))
        if any(type(name) is not str for name in names):
            self.odd, dicts = True, list(map(named, dicts))
            names = dict.fromkeys(chain.from_iterable(dicts))
        found: Mapping[str, tuple[Sequence[Any], Sequence[Any]]]
        if sum(map(len, dicts)) == len(names) * len(dicts):
            found = {name: (keys, [each[name] for each in dicts]) for name in names}
        else:  # a pass for each name would be quadratic where few dicts share one
            sparse: dict[str, tuple[list[Any], list[Any]]] = {name: ([], []) for name in names}
            found = sparse
            for key, each in zip(keys, dicts, strict=True):
                for name, value in each.items():
                    sparse[name][0].append(key)
                    sparse[name][1].append(value)
        for name, (owners, values) in found.items():
            field = self.fields.get(name) or self.fields.setdefault(name, Column())
            field.add(owners, values, depth + 1)
            self.odd |= field.odd

    def absorb(self, later: "Column") -> Self:
        self.kinds |= {kind: seen for kind, seen in later.kinds.items() if kind not in self.kinds}
        if later.digits > self.digits or later.scale > self.scale:
            self.largest = later.largest
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        self.digits, self.scale = max(self.digits, later.digits), max(self.scale, later.scale)
        self.nanos |= later.nanos
        self.odd |= later.odd
        if later.items is not None:
            self.items = (self.items or Column()).absorb(later.items)
        for name, field in later.fields.items():
            self.fields.setdefault(name, Column()).absorb(field)
        return self


class Survey(Column):
    """Rows are a column of dicts. Its `fields` are in the order in which they first came."""

    def __init__(self, header: Iterable[str] = ()) -> None:
        super().__init__()
        self.fields = {name: Column() for name in header}

    def add_types(self, keys: Sequence[Any], rows: Sequence[Row]) -> None:
        self._add_fields(keys, rows, 0)

    def add_names(self, rows: Sequence[Row]) -> None:
        for name in dict.fromkeys(chain.from_iterable(rows)):
            if name not in self.fields:
                self.fields[name] = Column()


def shallow(value: Any) -> Any:
    """`simpler`, for a format that has types."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    for base in list, tuple, bytes:
        if isinstance(value, base):
            return value if type(value) is base else base(value)
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, time) and value.tzinfo is not None:  # Arrow's times have no zone
        return value.isoformat()
    return simpler(value)


def storable(value: Any) -> Any:
    """The value as the survey saw it, all the way down."""
    value = shallow(value)
    if isinstance(value, (list, tuple)):
        return list(map(storable, value))
    if isinstance(value, dict):
        return {name: storable(item) for name, item in named(value).items()}
    return value


def _kind_of(value: Any) -> str:
    if isinstance(value, datetime):
        return "datetime" if value.utcoffset() is None else "aware datetime"
    if isinstance(value, Decimal):
        return "Decimal" if value.is_finite() else "Decimal that is not finite"
    if is_numpy(value) and value.dtype.kind in "mM":
        return "datetime" if value.dtype.kind == "M" else "timedelta"
    base = next((base for base in (date, time, timedelta) if isinstance(value, base)), None)
    return f"value of type {type(value).__name__}" if base is None else base.__name__


def _has_nanos(value: Any) -> bool:
    if type(value) in (datetime, timedelta):
        return False
    return is_numpy(value) or bool(getattr(value, "nanosecond", getattr(value, "nanoseconds", 0)))
