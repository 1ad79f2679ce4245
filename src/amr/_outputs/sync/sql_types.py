"""Which SQL type a column gets, and whether one that is there holds its values without loss.

Text holds anything, as a CSV file would. So it is the type of mixed columns, and of what SQLite has
no exact type for: decimals, integers over 64 bits, times with a zone, and durations.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from amr._rows.survey import Column, shallow
from amr._rows.text import cell, for_json

Type = TypeEngine[Any]

_NUMBERS = {"int", "float", "Decimal", "Decimal that is not finite"}
_KINDS: dict[type[Type], set[str]] = {
    sa.Boolean: {"bool"},
    sa.LargeBinary: {"bytes"},
    sa.Date: {"date"},
    sa.Time: {"time"},
    sa.Interval: {"timedelta"},
    sa.JSON: {"list", "dict"},
}


def type_for(values: Column, is_key: bool, is_sqlite: bool) -> Type:
    types: list[Type] = [sa.BigInteger(), sa.Double(), sa.DateTime(), sa.Date(), sa.Time()]
    types += [sa.Boolean(), sa.LargeBinary()]
    types += [] if is_key else [sa.JSON(none_as_null=True)]  # which has no equality
    types += [] if is_sqlite else [sa.Numeric(), sa.DateTime(timezone=True), sa.Interval()]
    fitting = (it for it in types if values.kinds and holds(it, values, is_sqlite=False))
    return next(fitting, sa.Text())


def holds(type: Type, values: Column, is_sqlite: bool) -> bool:
    """A type that is not known here, such as an extension's, is left to the database."""
    kinds, widest = set(values.kinds), max(values.high, -values.low - 1)
    if not kinds or isinstance(type, sa.String):
        return "bytes" not in kinds
    if values.nanos:
        return False
    if isinstance(type, sa.Integer):
        return kinds <= ({"int", "float"} if is_sqlite else {"int"}) and widest < 2**63
    if isinstance(type, sa.Float):
        return (
            kinds <= {"int", "float"}
            and widest < 2**53
            and (is_sqlite or not isinstance(type, sa.REAL))
        )
    if isinstance(type, sa.Numeric):
        is_rounded = type.scale is not None and (values.scale > type.scale or "float" in kinds)
        is_float = is_sqlite and values.digits + values.scale > 15
        return kinds <= _NUMBERS and not is_rounded and not is_float
    if isinstance(type, sa.DateTime):
        return kinds == {"aware datetime" if type.timezone else "datetime"}
    return all(kinds <= held for base, held in _KINDS.items() if isinstance(type, base))


def converter(type: Type, values: Column, is_sqlite: bool) -> Callable[[Any], Any] | None:
    """From a value that is not None to what the column gives back. None if they are the same."""
    if isinstance(type, sa.String):
        return _text if values.odd or set(values.kinds) - {"str"} else None
    if isinstance(type, sa.JSON):
        return for_json
    if isinstance(type, sa.Numeric) and not isinstance(type, sa.Float):
        return _decimal
    if is_sqlite and "float" in values.kinds:  # which has no NaN
        return lambda value: None if (value := shallow(value)) != value else value
    return shallow if values.odd else None


def _text(value: Any) -> str | None:
    """A time is put in UTC, so that its text sorts, and is equal, as the instant is."""
    if isinstance(value := shallow(value), datetime) and value.utcoffset() is not None:
        value = value.astimezone(UTC)
    return None if value is None else cell(value)


def _decimal(value: Any) -> Decimal | None:
    if (value := shallow(value)) is None:
        return None
    return Decimal(repr(value) if isinstance(value, float) else value)
