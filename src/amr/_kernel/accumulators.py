"""Accumulators: what a fold is to the kernel. A key has one accumulator, or a row of them under
`Agg`.

Adding a value has two steps. `read` finds what the accumulator wants of it, when the pair is
emitted, so that a bad record fails its own call. `add` puts that into the state, which may be much
later.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from amr._fields.fields import Field, look_up
from amr._fields.numbers import MARKERS, SPACE, not_a_number, read_number
from amr._fields.ordering import read_ordered

SKIP: Any = object()  # what is read from a value whose field is empty


@dataclass(frozen=True)
class Accumulator:
    start: Callable[[], Any]
    add: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any]
    native: str | None = None  # the name under which the compiled kernel has these three steps
    field: Field | None = None
    reads: Literal["any", "number", "ordered"] = "any"  # "ordered" is a number, or else text
    prepare: Callable[[Any], Any] | None = None
    rank: Field | None = None  # with one, `add` gets that field and the value, as a pair
    size: int = 0  # how many values it keeps, where that is limited
    least: bool = False  # whether the lowest `rank` comes first
    decimal: str = "."  # the decimal mark, and then that of thousands if there is one

    @property
    def is_ranked(self) -> bool:
        """Whether it keeps only the values that come first by `rank`: `size` of them, or one."""
        return self.rank is not None and self.native is None

    def read(self, value: Any) -> Any:
        item = self.convert(value if self.field is None else look_up(self.field, value))
        if self.rank is None or item is SKIP:
            return item
        reads = "number" if self.reads == "number" else "ordered"
        rank = self._parse(look_up(self.rank, value), self.rank, reads)
        return SKIP if rank is SKIP else (rank, item)

    def convert(self, item: Any) -> Any:
        """What `add` gets, given the field's value, or the whole value if there is no field."""
        if self.field is not None:
            item = self._parse(item, self.field, self.reads)
        return item if self.prepare is None or item is SKIP else self.prepare(item)

    def _parse(self, item: Any, field: Field, reads: str) -> Any:
        if isinstance(item, str):
            if reads == "any":
                return item or SKIP
            if not (bare := item.strip(SPACE)) or (reads == "number" and bare in MARKERS):
                return SKIP
            exact, or_text = self.native in ("sum", "mean"), reads == "ordered"
            item = read_number(item, field, self.decimal, exact, or_text)
            return read_ordered(item, field) if isinstance(item, str) else item
        if reads == "number" and isinstance(item, list | dict | bytes):
            raise not_a_number(item, field)
        return SKIP if item is None else item

    def __call__(self, state: Any, value: Any) -> Any:
        """Both steps: a built-in fold's `add` is its accumulator."""
        item = self.read(value)
        return state if item is SKIP else self.add(state, item)


@dataclass(frozen=True)
class Row:
    """The steps of a fold whose state is a list, with a state for each accumulator."""

    accumulators: tuple[Accumulator, ...]

    def start(self) -> list[Any]:
        return [accumulator.start() for accumulator in self.accumulators]

    def __call__(self, states: list[Any], value: Any) -> list[Any]:
        return [
            accumulator(state, value)
            for accumulator, state in zip(self.accumulators, states, strict=True)
        ]

    def merge(self, earlier: list[Any], later: list[Any]) -> list[Any]:
        return [
            accumulator.merge(a, b)
            for accumulator, a, b in zip(self.accumulators, earlier, later, strict=True)
        ]


def layout_of(fold: Any) -> Accumulator | Row:
    """A user's fold is one accumulator that runs in Python, as is a built-in one with a step
    replaced.
    """
    add = fold.add
    if isinstance(add, Accumulator | Row) and (add.start, add.merge) == (fold.start, fold.merge):
        return add
    return Accumulator(fold.start, add, fold.merge)


def accumulators_of(layout: Accumulator | Row) -> tuple[Accumulator, ...]:
    return layout.accumulators if isinstance(layout, Row) else (layout,)
