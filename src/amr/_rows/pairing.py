"""A join with no reducer: which keys have rows, and what their columns are called."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from amr._fields.fields import Field
from amr._rows.text import named, unused

How = Literal["inner", "left", "outer"]


@dataclass(frozen=True)
class Pairing:
    """It stands where a join's reducer would."""

    how: How
    fields: tuple[tuple[Field, ...] | None, ...]  # of each side whose mapper is `by`

    def __post_init__(self) -> None:
        if self.how not in ("inner", "left", "outer"):
            raise ValueError(f'how must be "inner", "left" or "outer", not {self.how!r}')
        if len({len(fields) for fields in self.fields if fields is not None}) > 1:
            raise ValueError("no keys would match; give each side's amr.by as many fields")

    @property
    def __name__(self) -> str:
        return f"{self.how} join"

    @property
    def by(self) -> tuple[str, ...] | None:
        return key_names(self.fields)

    def matches(self, sides: Sequence[Any], is_missing: bool) -> list[Sequence[Any]]:
        """What to pair up, given each side's values for a key, which are false if there are none.

        A key that is missing matches nothing, so each side that keeps its rows stands alone.
        """
        if is_missing:
            kept = {"inner": 0, "left": 1, "outer": len(sides)}[self.how]
            return [
                [values if at == alone else () for at, values in enumerate(sides)]
                for alone in range(kept)
                if sides[alone]
            ]
        keeps = all(sides) if self.how == "inner" else self.how == "outer" or bool(sides[0])
        return [sides] if keeps else []

    def columns(self, names: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
        """From the names that each side has: for each, its columns and the names that fill them."""
        taken, sides = set(self.by or ()), []
        for found, fields in zip(names, self.fields, strict=True):
            sides.append(named({name: name for name in found if name not in (fields or ())}, taken))
            taken.update(sides[-1])
        return sides


def key_names(sides: Iterable[tuple[Field, ...] | None]) -> tuple[str, ...] | None:
    """The key's columns are named by the first side that is grouped by fields."""
    fields = next((fields for fields in sides if fields is not None), None)
    names: list[str] = []
    for field in fields or ():
        names.append(unused(str(field), names))
    return None if fields is None else tuple(names)
