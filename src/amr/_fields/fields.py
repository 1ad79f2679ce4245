"""Fields: naming a part of a record, and grouping by it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from itertools import islice
from types import BuiltinMethodType
from typing import Any, TypeAlias

from amr._base.errors import InputError, brief
from amr._base.unloaded import is_a

Field: TypeAlias = str | int

_ABSENT: Any = object()
_RECORDS_LISTED = 100  # of each task, for the error that says which fields there are
_NAMES_LISTED = 60


def check_field(field: object, role: str = "a field") -> Field:
    if isinstance(field, bool) or not isinstance(field, str | int):
        raise TypeError(
            f"{role} must be a name, a dotted path such as 'user.id', or an index, "
            f"not {brief(field)}"
        )
    return field


def look_up(field: Field, record: Any, absent: Any = None) -> Any:
    """The exact name wins. Failing that, the part before the first dot leads to the rest."""
    found = record.get(field, _ABSENT) if type(record) is dict else part_of(record, field)
    if found is not _ABSENT:
        return none_if_na(found)
    if isinstance(field, str) and "." in field:
        head, _, rest = field.partition(".")
        if (inner := part_of(record, head)) is not _ABSENT:
            return look_up(rest, inner, absent)
    return absent


def part_of(record: Any, name: Field) -> Any:
    if isinstance(record, dict | Mapping):
        return record.get(name, _ABSENT)
    if record is None or isinstance(record, str | bytes | int | float):
        return _ABSENT
    if isinstance(name, str) and (labels := labels_of(record)) is not None:
        return record[name] if name in labels else _ABSENT
    if isinstance(name, str):
        found = getattr(record, name, _ABSENT)
        return _ABSENT if isinstance(found, BuiltinMethodType) else found  # a list's `count`
    try:
        return record.iloc[name] if is_a(record, "pandas", "Series") else record[name]
    except (LookupError, TypeError):
        return _ABSENT


def none_if_na(value: Any) -> Any:
    """pandas' `NA` and `NaT` are `None`."""
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def labels_of(record: Any) -> Any:
    """The cells' names in a row of pandas or numpy, whose attributes, like `size`, are no cells."""
    if type(record).__name__ not in ("Series", "void", "record"):
        return None
    if is_a(record, "pandas", "Series"):
        return record.index
    return record.dtype.names if is_a(record, "numpy", "void") else None


class Grouping:
    """A mapper whose key is its one field, or else a tuple of its fields."""

    def __init__(self, fields: tuple[Field, ...]) -> None:
        self.fields = fields


class By(Grouping):
    """The mapper that `amr.by` makes."""

    def __call__(self, record: Any) -> list[tuple[Any, Any]]:
        if len(self.fields) == 1:
            return [(look_up(self.fields[0], record), record)]
        return [(tuple([look_up(field, record) for field in self.fields]), record)]

    def as_keys(self, column: Any) -> Any:
        """What calls would make of a whole column of one field."""
        return column

    @property
    def __name__(self) -> str:
        return f"by({', '.join(map(repr, self.fields))})"

    def __repr__(self) -> str:
        return f"amr.{self.__name__}"


def by(*fields: Field) -> By:
    """A mapper that groups records: the key is the field, or a tuple for several or none.

    A field is a name, a dotted path into nested dicts, an attribute or an index.
    """
    return By(tuple(check_field(field, "each argument of amr.by") for field in fields))


class Probe:
    """Looks at one task's records until it has met every wanted field."""

    def __init__(self, wanted: Iterable[Field]) -> None:
        self.missing = set(wanted)
        self.found: set[Field] = set()
        self.seen: set[str] = set()  # what records that lacked a field had, ready to be shown
        self._listed = 0

    def __call__(self, record: Any) -> bool:
        """Whether there is no need to look further."""
        self.note(field for field in self.missing if look_up(field, record, _ABSENT) is not _ABSENT)
        if self.is_listing:
            self._listed += 1
            names = list(map(brief, islice(_names(record, 3), _NAMES_LISTED)))
            self.seen.update(names or [f"none in a record of type {type(record).__name__}"])
        return not self.missing

    @property
    def is_listing(self) -> bool:
        """Whether it wants whole records, to say which fields they have."""
        return bool(self.missing) and self._listed < _RECORDS_LISTED

    def note(self, found: Iterable[Field]) -> None:
        self.found.update(found)
        self.missing -= self.found


def names_of(record: Any) -> Iterable[Any]:
    """Those of its fields. A sequence has indexes, unless it is a named tuple."""
    if isinstance(record, Mapping):
        return record
    if (labels := labels_of(record)) is not None:
        return list(labels)
    if is_dataclass(record):
        return [field.name for field in dataclass_fields(record)]
    if isinstance(record, Sequence) and not isinstance(record, str | bytes):
        return getattr(record, "_fields", range(len(record)))
    return [name for name in getattr(record, "__dict__", ()) if not name.startswith("_")]


def _names(record: Any, depth: int) -> Iterator[Any]:
    if isinstance(names := names_of(record), range) and depth < 3:
        return
    names = list(islice(names, _NAMES_LISTED))
    yield from names
    for name in names:
        if isinstance(name, str) and depth > 1:
            yield from (f"{name}.{inner}" for inner in _names(part_of(record, name), depth - 1))


def check_found(
    wanted: Iterable[Field],
    found: set[Field],
    seen: set[str],
    fix: Callable[[Field], str] = lambda _: "",
) -> None:
    """Refuse a field that no record had, given all the probes' findings. No records is no fault."""
    for field in wanted:
        if seen and field not in found:
            guess, listed = among(repr(field), sorted(seen))
            raise InputError(
                f"no record has the field {field!r}{guess}; {fix(field)}the fields are: {listed}"
            )


def among(name: str, names: list[str]) -> tuple[str, str]:
    """For an error: a guess at which of the names was meant, and a list of them. All are quoted."""
    from difflib import get_close_matches

    by_lower = {it.lower(): it for it in names[: 10 * _NAMES_LISTED]}
    close = get_close_matches(name.lower(), by_lower, 1, 0.7)
    listed = ", ".join(names[:_NAMES_LISTED]) + ", ..." * (len(names) > _NAMES_LISTED)
    return "".join(f" (is it {by_lower[it]}?)" for it in close), listed
