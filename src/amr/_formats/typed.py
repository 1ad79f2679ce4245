"""A schema, applied to a block's columns. A cell that the kernel declines goes by its record."""

from collections.abc import Sequence
from typing import Any

from amr._fields.columns import Column, Columns, Text
from amr._fields.schema import Kind, Schema
from amr._formats.records import Chunk, fail
from amr._kernel import compiled_kernel


def typed_columns(block: Columns, names: Sequence[str], schema: Schema) -> Columns | None:
    """`names` must include each typed field, since a cell that does not fit fails its record."""
    kinds = dict(schema.types)
    if schema.missing and any("." in name and name not in kinds for name in names):
        return None  # `missing` is for a record's own cells, and this may be a path
    if any(name.startswith(f"{outer}.") for name in names for outer in kinds):
        return None
    columns, unusual = [], set(block.unusual)
    for name, column in zip(names, block.columns, strict=True):
        if (typed := _typed(column, block.count, kinds.get(name), schema)) is None:
            return None
        columns.append(typed[0])
        unusual.update(typed[1])

    def record(row: int) -> Any:
        path, line = block.place(row)[:2]
        return Chunk([block.record(row)], path, [0], line or 0).typed(schema, fail).records[0]

    return Columns(block.count, columns, sorted(unusual), record, block.place)


def _typed(
    column: Column, rows: int, kind: Kind | None, schema: Schema
) -> tuple[Column, list[int]] | None:
    if column is None or (kind is None and not schema.missing):
        return column, []
    if isinstance(column, Text):
        return compiled_kernel.typed_column(column, rows, kind, schema)  # type: ignore[no-any-return]
    if not isinstance(column, list):
        return (column, []) if kind is None else None  # only text can be `missing`
    found = set(map(type, column)) - {type(None)}
    is_settled = str not in found and (kind is None or found <= {kind})
    return (column, []) if is_settled else None
