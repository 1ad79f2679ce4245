"""Arrow's record batches as the kernel's columns, or as dicts, whatever source they came from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, tzinfo
from itertools import repeat
from typing import Any, Self

from amr._base.errors import Place
from amr._fields.columns import Column, Numbers, Text
from amr._fields.fields import Field, look_up
from amr._formats.records import Chunk
from amr._kernel import compiled_kernel

# What these functions raise for a date beyond Python's, say, or a map whose keys repeat.
NO_PYTHON_FORM = ValueError, OverflowError, KeyError, TypeError

ROWS = 2048  # at most, in a block that becomes dicts
ROWS_OF_COLUMNS = 65_536

_SMALL = 4096  # bytes of text, as in most dictionaries
_STRINGS = "string", "large_string", "string_view"
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


@dataclass(slots=True)
class ArrowBlock:
    batch: Any
    path: str | None
    first: int  # the number of its first row
    origin: Place | None = None  # of all its rows, if a `transform` made them
    log: int | None = None

    @property
    def size(self) -> int:
        return int(self.batch.nbytes)

    def __len__(self) -> int:
        return len(self.batch)

    def part(self, start: int, stop: int | None) -> Self:
        return replace(self, batch=self.batch[start:stop], first=self.first + start)

    def place(self, index: int) -> Place:
        return self.origin or Place(self.path, self.first + index)

    def chunk(self, records: list[Any], rows: Sequence[int]) -> Chunk:
        if self.origin:
            return Chunk(records, lines=[self.origin] * len(rows), place_of=Place._make)
        return Chunk(records, self.path, rows, self.first)

    def __reduce__(self) -> tuple[Any, ...]:
        import pyarrow

        arrays = list(map(_detached, self.batch.columns))
        batch = pyarrow.RecordBatch.from_arrays(arrays, self.batch.schema.names)
        return ArrowBlock, (batch, self.path, self.first)


def _detached(array: Any) -> Any:
    """A slice would take along all that it is a slice of, and codes their whole dictionary."""
    import pyarrow.compute

    kind = array.type
    if not pyarrow.types.is_dictionary(kind) or len(array.dictionary) <= len(array):
        return pyarrow.concat_arrays([array])
    used = array.indices.unique().drop_null().sort()
    codes = pyarrow.compute.index_in(array.indices, used).cast(kind.index_type)
    values = array.dictionary.take(used)
    return pyarrow.DictionaryArray.from_arrays(codes, values, ordered=kind.ordered)


def needed_columns(names: Collection[str], fields: Sequence[Field]) -> list[str]:
    """Those that hold the fields. If one is not there, all, so that the error can list them."""
    needed = {it if it in names else str(it).partition(".")[0] for it in fields}
    return [name for name in names if name in needed or not needed or not needed <= set(names)]


def dicts_of(batch: Any) -> list[dict[str, Any]]:
    rows = zip(*map(_values, batch.columns), strict=True)
    return list(map(dict, map(zip, repeat(batch.schema.names), rows)))


def _values(array: Any) -> list[Any]:
    if array.type == "date32":  # which pyarrow is slow to convert, and which mostly repeat
        coded = array.dictionary_encode(null_encoding="encode")
        return list(map(coded.dictionary.to_pylist().__getitem__, coded.indices.to_pylist()))
    kind = str(array.type)
    if "time64[ns]" in kind:
        _check_times_of_day(array)
    values: list[Any] = array.to_pylist(maps_as_pydicts="strict" if "map<" in kind else None)
    return values


def _check_times_of_day(array: Any) -> None:
    """Python's have no nanoseconds, which pyarrow would drop without a word."""
    import pyarrow

    if array.type == "time64[ns]":
        array.cast("time64[us]")
    elif pyarrow.types.is_struct(array.type):
        for part in array.flatten():
            _check_times_of_day(part)
    elif pyarrow.types.is_nested(array.type):
        _check_times_of_day(pyarrow.concat_arrays([array]).values)  # of this slice alone


def column_of(batch: Any, name: str) -> Column:
    """A field of each row. Text, numbers, decimals and times need no Python object."""
    from pyarrow import types

    head, dot, rest = name.partition(".")
    if name not in batch.schema.names:
        if not dot or head not in batch.schema.names:
            return None
        outer = _values(batch.column(head))
        if all(look_up(rest, value, ...) is ... for value in outer):
            return None
        return [look_up(rest, value) for value in outer]
    array = batch.column(name)
    kind = array.type
    if array.null_count == len(array):  # it may have no buffers
        return [None] * len(array)
    valid = _view(array.is_valid().cast("uint8"), "B") if array.null_count else None
    if str(kind) in _STRINGS:
        return _text(array, valid, None)
    if types.is_dictionary(kind) and str(kind.value_type) in _STRINGS:
        codes = array.indices if kind.index_type == "int32" else array.indices.cast("int32")
        return _text(array.dictionary, valid, _view(codes, "i"))
    if types.is_integer(kind) and kind != "uint64":
        return Numbers(_view(array if kind == "int64" else array.cast("int64"), "q"), valid)
    if kind in ("float32", "float64"):
        return Numbers(_view(array if kind == "float64" else array.cast("float64"), "d"), valid)
    if types.is_decimal128(kind):
        return compiled_kernel.decimal_column(_view(array, "B"), kind.scale, valid) or _values(
            array
        )
    if (count := _count_of_time(kind)) is not None:
        ticks = _view(array, "i" if kind.bit_width == 32 else "q")
        return compiled_kernel.time_column(ticks, *count, valid) or _values(array)
    return _values(array)


def _count_of_time(kind: Any) -> tuple[date | timedelta, int] | None:
    """What a type counts from, and the nanoseconds in its unit."""
    from pyarrow import types

    if types.is_date(kind):
        return date(1970, 1, 1), 86_400 * 10**9 if kind.bit_width == 32 else 10**6
    if types.is_duration(kind):
        return timedelta(), _NANOSECONDS[kind.unit]
    if not types.is_timestamp(kind):
        return None
    epoch = datetime.fromtimestamp(0, _zone(kind.tz)) if kind.tz else datetime(1970, 1, 1)
    return epoch, _NANOSECONDS[kind.unit]


def _zone(name: str) -> tzinfo | None:
    """pyarrow would import pandas to say."""
    from zoneinfo import ZoneInfo

    return (
        datetime.fromisoformat(f"1970-01-01T00{name}").tzinfo if name[0] in "+-" else ZoneInfo(name)
    )


def _text(array: Any, valid: memoryview | None, codes: memoryview | None) -> Text:
    import pyarrow

    if array.type != "string":  # casting a slice takes as long as casting all before it
        array = (pyarrow.concat_arrays([array]) if array.offset else array).cast("string")
    offsets, buffer = array.buffers()[1:]
    edges = memoryview(offsets).cast("i")[array.offset :][: len(array) + 1]
    data = memoryview(buffer or b"").cast("B")
    if not bytes(data[edges[0] : edges[-1]]).isascii():
        array.validate(full=True)  # that it is UTF-8, which takes a pass for each row
    if len(data) < _SMALL:  # the kernel is quickest with a text that 16 more bytes follow
        data = memoryview(bytes(data) + bytes(16))
    return Text(data, edges[:-1], edges[1:], valid, codes)


def _view(array: Any, code: Any) -> memoryview:
    width = array.type.bit_width // 8
    data = memoryview(array.buffers()[1])[array.offset * width :][: len(array) * width]
    view: memoryview = data.cast(code)
    return view
