"""Results as rows: the key's columns, and then the value's."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple, Self

from amr._base.errors import Error, brief
from amr._fields.fields import labels_of, none_if_na
from amr._rows.text import is_model, named, unused

Row = dict[str, Any]


class Shape(NamedTuple):
    """What is known of a job's rows without looking at them."""

    by: tuple[str, ...] | None = None  # the names of the fields that it is grouped by
    columns: tuple[str, ...] = ()  # that every value has
    repeats: bool | None = False  # whether values hold the `by` fields again; None if not known
    several: bool = False  # whether a key's result is a list of rows
    paired: bool = False  # whether a join made that list, which it may have stored in parts
    key_columns: tuple[str, ...] | None = None  # as the user named them
    whole: bool = False  # whether a value is one column, whatever it is

    def keyed(self, key_columns: Iterable[str] | None) -> Self:
        if key_columns is None:
            return self
        names = (key_columns,) if isinstance(key_columns, str) else tuple(key_columns)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"key_columns must be a list of names, not {brief(key_columns)}")
        if len(set(names)) < len(names):
            raise ValueError(f"key_columns has a name twice: {brief(key_columns)}")
        if self.by is not None and len(self.by) != 1 and len(names) not in (0, 1, len(self.by)):
            raise ValueError(f"key_columns needs a name for each of {list(self.by)}")
        return self._replace(key_columns=names)

    @property
    def key_names(self) -> tuple[str, ...]:
        if self.key_columns is not None:
            return self.key_columns
        return ("key",) if self.by is None else self.by

    @property
    def is_table(self) -> bool:
        """Whether files of text get rows, rather than pairs."""
        return self.paired or bool(self.columns) or (self.by, self.key_columns) != (None, None)

    @property
    def header(self) -> list[str]:
        """The columns that there are even with no rows."""
        return [*self.key_names, *named(dict.fromkeys(self.columns), self.key_names)]

    def spread(self, keys: Sequence[Any], values: Sequence[Any]) -> tuple[Sequence[Any], list[Row]]:
        """For each row, its key and the cells of its value."""
        if self.several:
            lists = [value if type(value) is list else [value] for value in values]
            keys = [key for key, rows in zip(keys, lists, strict=True) for _ in rows]
            values = [row for rows in lists for row in rows]
        name = value_name(self.by)
        if self.whole:
            return keys, [{name: value} for value in values]
        return keys, [value if type(value) is dict else cells_of(value, name) for value in values]

    def is_repeated(self, keys: Sequence[Any], cells: list[Row]) -> bool:
        """Whether each of these cells that has the name of a `by` field equals that field."""
        return all(
            _equal(row.get(name, part), part)
            for key, row in zip(keys, cells, strict=True)
            for name, part in key_cells(self.by or (), key).items()
        )

    def settled(self, batches: Iterable[tuple[Sequence[Any], Sequence[Any]]]) -> Self:
        """Knowing whether these values repeat their keys. They are read only if that is open."""
        if self.repeats is not None:
            return self
        return self._replace(repeats=all(self.is_repeated(*self.spread(*it)) for it in batches))

    def rows(self, keys: Sequence[Any], cells: list[Row]) -> list[Row]:
        """With no key columns, these may be the very dicts that were given."""
        names, found = self.key_names, set[Any]().union(*cells)
        dropped = (self.by or ()) if names and self.repeats is not False else ()
        pairs = zip(keys, cells, strict=True)
        fits = names == dropped if dropped else found.isdisjoint(names)
        if fits and all(type(name) is str for name in found):
            if len(names) == 1:
                return [{names[0]: key, **row} for key, row in pairs]
            return [key_cells(names, key) | row for key, row in pairs] if names else cells
        return [
            key_cells(names, key)
            | named({name: item for name, item in row.items() if name not in dropped}, names)
            for key, row in pairs
        ]


PAIRS = Shape(columns=("value",), whole=True)


def value_name(by: Container[Any] | None) -> str:
    """The column of a value that is not spread, which must not pass for a repeated field."""
    return unused("value", by or ())


def cells_of(value: Any, name: str = "value") -> Row:
    if is_model(value):
        value = value.model_dump()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if (labels := labels_of(value)) is not None:
        return dict(zip(labels, map(none_if_na, value), strict=True))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return {name: value}


def key_cells(names: Sequence[str], key: Any) -> Row:
    if len(names) < 2:
        return dict.fromkeys(names, key)
    parts = key if isinstance(key, tuple) else tuple(cells_of(key).values())
    if len(parts) != len(names):
        raise Error(
            f"it does not have a part for each of {list(names)}; "
            "give key_columns as many names as every key has parts, or one name",
            key=key,
        )
    return dict(zip(names, parts, strict=True))


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one is other or one == other or (one != one and other != other))
    except (TypeError, ValueError):  # an array, say
        return False
