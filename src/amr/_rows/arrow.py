"""Rows as Arrow tables. A survey gives the types, since pyarrow's own guesses can lose data."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Context, Decimal
from functools import reduce
from importlib.util import find_spec
from typing import Any

from amr._base.errors import Error, brief
from amr._rows.shape import Row
from amr._rows.survey import Column, Survey, storable

_MAX_FIELDS = 100  # dicts with more names than this are data, such as counts by word
_MAX_DIGITS = 38  # of a decimal that Polars, Spark and DuckDB can hold
_QUOTIENT = 28  # digits, at which Python's own division rounds
_LEAST_KEPT = 17  # of those, which is still more than a float has
_PLAIN = {"null": "n", "bool": "b", "int64": "i", "double": "f", "string": "s"}
_FIX = "or write JSON lines or CSV"


def check_arrow() -> None:
    if find_spec("pyarrow") is None:
        raise ImportError("Parquet and Arrow need pyarrow; install amr with its [arrow] extra")


def schema_of(survey: Survey) -> Any:
    import pyarrow as pa

    return pa.schema([(name, _type_of(column, name)) for name, column in survey.fields.items()])


def table_of(keys: Sequence[Any], rows: Sequence[Row], survey: Survey, schema: Any) -> Any:
    import pyarrow as pa

    arrays = []
    for (name, column), kind in zip(survey.fields.items(), schema.types, strict=True):
        values = [row.get(name) for row in rows]
        if column.odd:
            values = list(map(storable, values))
        try:
            arrays.append(pa.array(values, kind))
        except (ValueError, TypeError, OverflowError):
            for at, key in enumerate(keys):
                try:
                    values[at] = _fitted(values[at], kind)
                    pa.array([values[at]], kind)
                except (ValueError, TypeError, OverflowError) as error:
                    message = f"Arrow cannot hold its {name!r}: {error}; convert it, {_FIX}"
                    raise Error(message, key=key) from error
            arrays.append(pa.array(values, kind))
    return pa.Table.from_arrays(arrays, schema=schema)


def is_plain(schema: Any) -> bool:
    """Whether the kernel can fill all its columns."""
    return all(str(kind) in _PLAIN for kind in schema.types)


def table_of_cells(schema: Any, size: int, cells: Any, merge: Any) -> tuple[int, Any]:
    """About `size` bytes of the next rows that the kernel takes, and how many they are."""
    import pyarrow as pa

    codes = "".join(_PLAIN[str(kind)] for kind in schema.types)
    count, columns = cells.buffers(merge, codes.encode(), size)
    if not count:
        return 0, None
    arrays = []
    for kind, code, (valid, offsets, data) in zip(schema.types, codes, columns, strict=True):
        buffers = list(map(pa.py_buffer, (valid, offsets, data) if code == "s" else (valid, data)))
        arrays.append(pa.Array.from_buffers(kind, count, [None] if code == "n" else buffers))
    return count, pa.Table.from_arrays(arrays, schema=schema)


def _fitted(value: Any, kind: Any) -> Any:
    """Only a decimal as long as a quotient may be rounded to its column's scale."""
    if isinstance(value, (list, tuple)):
        return [_fitted(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        items = getattr(kind, "item_type", None)  # of a map
        return {name: _fitted(item, items or kind[name].type) for name, item in value.items()}
    if not isinstance(value, Decimal):
        return value
    fitted = value.quantize(Decimal(f"1e-{kind.scale}"), context=Context(2 * _MAX_DIGITS))
    had, kept = len(value.as_tuple().digits), len(fitted.as_tuple().digits)
    if fitted != value and (had < _QUOTIENT or kept < _LEAST_KEPT):
        raise ValueError(f"{brief(value)} and the largest number need over {_MAX_DIGITS} digits")
    return fitted


def _type_of(column: Column, name: str) -> Any:
    import pyarrow as pa

    kinds, unit = set(column.kinds), "ns" if column.nanos else "us"
    if kinds == {"int"} and column.low >= -(2**63) and column.high < 2**63:
        return pa.int64()
    if kinds == {"int"} and column.low >= 0 and column.high < 2**64:
        return pa.uint64()
    if kinds == {"int", "float"}:
        if max(-column.low, column.high) > 2**53:
            raise _too_wide(column, name, "beside floats")
        return pa.float64()
    if kinds and kinds <= {"int", "Decimal"}:
        if column.digits > _MAX_DIGITS:
            raise _too_wide(column, name, f"in {_MAX_DIGITS} digits")
        return pa.decimal128(_MAX_DIGITS, min(column.scale, _MAX_DIGITS - column.digits))
    if len(kinds) > 1:
        raise _mixed(column, name)
    if column.items is not None:
        return pa.list_(_type_of(column.items, f"{name}[]"))
    if kinds == {"dict"}:
        return _type_of_dicts(column, name)
    simple = {
        None: pa.null(),
        "bool": pa.bool_(),
        "float": pa.float64(),
        "str": pa.string(),
        "bytes": pa.binary(),
        "date": pa.date32(),
        "time": pa.time64("us"),
        "datetime": pa.timestamp(unit),
        "aware datetime": pa.timestamp(unit, "UTC"),
        "timedelta": pa.duration(unit),
    }
    kind = next(iter(kinds), None)
    if kind is not None and kind not in simple:
        key, shown = column.kinds[kind]
        message = f"column {name!r} has {shown}, and Arrow cannot hold a {kind}; convert it"
        raise Error(message, key=key)
    return simple[kind]


def _type_of_dicts(column: Column, name: str) -> Any:
    import pyarrow as pa

    if not 0 < len(column.fields) <= _MAX_FIELDS:  # Parquet has no empty struct
        with suppress(Error):
            values = reduce(Column.absorb, column.fields.values(), Column())
            return pa.map_(pa.string(), _type_of(values, name))
    return pa.struct([(at, _type_of(field, f"{name}.{at}")) for at, field in column.fields.items()])


def _mixed(column: Column, name: str) -> Error:
    (kind, (key, shown)), *others = column.kinds.items()
    alike = [{"int", "float"}, {"int", "Decimal"}]
    other, (at, unlike) = next(
        (each for each in others if {kind, each[0]} not in alike), others[-1]
    )
    fix = (
        "name the key's parts with key_columns=[...]" if name == "key[]" else "convert them to one"
    )
    return Error(
        f"column {name!r} has {unlike} ({other}), but key {brief(key)} has {shown} ({kind}), "
        f"and an Arrow column has one type; {fix}, {_FIX}",
        key=at,
    )


def _too_wide(column: Column, name: str, where: str) -> Error:
    key, shown = column.largest
    return Error(
        f"column {name!r} has {shown}, which Arrow cannot hold exactly {where}; "
        f"round it or convert the column to text, {_FIX}",
        key=key,
    )
