"""Making columns of decimals, times and typed text, with no Python object for a row.

Each function may decline, by returning None, and the caller then makes objects. This kernel always
does: see encodings.pxi for the other.
"""

from datetime import date, timedelta

from amr._fields.columns import Column, Encoded, Text
from amr._fields.schema import Kind, Schema


def decimal_column(digits: memoryview, scale: int, valid: memoryview | None) -> Encoded | None:
    """From integers of 16 bytes each."""
    return None


def time_column(
    ticks: memoryview, epoch: date | timedelta, nanoseconds: int, valid: memoryview | None
) -> Encoded | None:
    """From the ticks since `epoch`, each so many `nanoseconds` long. Its type and zone are kept."""
    return None


def typed_column(
    text: Text, rows: int, kind: Kind | None, schema: Schema
) -> tuple[Column, list[int]] | None:
    """What the schema makes of a field of this kind, and the rows that are left to the schema."""
    return None
