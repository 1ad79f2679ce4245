"""Telling whether someone has edited a row since it was written.

A row's digest says what was written, and not what the table holds now. So the cells are read back,
and their values are compared with the job's. If they are equal, as nearly all are, that settles it.

If not, the row is in doubt, since a column may pad, round or parse what it is given. Only the
database knows how. So the row goes into an `UPDATE` that finds it only if that would change a cell.
"""

from datetime import UTC, datetime, timedelta
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import sqlalchemy as sa

from amr._outputs.sync.replica import digest_of
from amr._rows.shape import Row

_EXACT = Context(prec=MAX_PREC, traps=[])
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_POSTGRES_TYPES = sa.text(
    "SELECT json_object_agg(attname, format_type(atttypid, atttypmod)) FROM pg_attribute"
    " WHERE attrelid = to_regclass(quote_ident(:table))"
)


def unrounded(column: sa.Column[Any]) -> sa.ColumnElement[Any]:
    """SQLite holds any number in these, which reading them by their type would hide."""
    if isinstance(column.type, sa.Numeric | sa.Boolean):
        return sa.type_coerce(column, sa.types.NullType())
    return column


def digest_of_values(row: Row) -> bytes:
    """It is the same for 1 and 1.0, and for one instant in two zones. It is never stored."""
    return digest_of({name: _canonical(value) for name, value in row.items()})


def _canonical(value: Any) -> Any:
    if isinstance(value, int | float | Decimal):
        return Decimal(repr(value) if isinstance(value, float) else value).normalize(_EXACT)
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return (value - _EPOCH) // _TICK
    return value


def would_change(
    db: sa.Connection, table: str, columns: dict[str, sa.Column[Any]]
) -> sa.ColumnElement[bool]:
    """The condition that these columns would change, if each got the parameter that it is under."""
    held: list[Any] = list(columns.values())
    given: list[Any] = [sa.bindparam(name, type_=it.type) for name, it in columns.items()]
    if db.dialect.name == "sqlite":  # where comparing converts a value just as storing it does
        held = [sa.type_coerce(column, sa.Text).collate("BINARY") for column in held]
    elif db.dialect.name == "postgresql":  # where not every type has an equality, but all have text
        types = db.scalar(_POSTGRES_TYPES, {"table": table})
        given = [
            sa.text(f"CAST(CAST(:{it.key} AS {types[column.name]}) AS text)").bindparams(it)
            for it, column in zip(given, held, strict=True)
        ]
        held = [sa.cast(column, sa.Text).collate("C") for column in held]
    return sa.tuple_(*held).is_distinct_from(sa.tuple_(*given))
