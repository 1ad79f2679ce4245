"""Arrow's record batches as the kernel's columns, or as dicts, whatever source they came from."""

from datetime import date, datetime, timedelta, tzinfo
from itertools import repeat
from typing import Any

from amr._fields.columns import Column, Numbers, Text
from amr._fields.fields import look_up
from amr._kernel import kernel

# What these functions raise for a date beyond Python's, say, or a map whose keys repeat.
NO_PYTHON_FORM = ValueError, OverflowError, KeyError, TypeError

_STRINGS = "string", "large_string", "string_view"
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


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
        for field in array.flatten():
            _check_times_of_day(field)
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
        return kernel.decimal_column(_view(array, "B"), kind.scale, valid) or _values(array)
    if (count := _count_of_time(kind)) is not None:
        ticks = _view(array, "i" if kind.bit_width == 32 else "q")
        return kernel.time_column(ticks, *count, valid) or _values(array)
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
    array = array if array.type == "string" else array.cast("string")
    array.validate(full=True)  # that it is UTF-8
    offsets, data = array.buffers()[1:]
    edges = memoryview(offsets).cast("i")[array.offset :][: len(array) + 1]
    return Text(memoryview(data or b"").cast("B"), edges[:-1], edges[1:], valid, codes)


def _view(array: Any, code: Any) -> memoryview:
    width = array.type.bit_width // 8
    data = memoryview(array.buffers()[1])[array.offset * width :][: len(array) * width]
    view: memoryview = data.cast(code)
    return view
