"""What a command asks for: a job, and how its results are laid out and ranked."""

import heapq
from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass
from typing import Any

from amr._base.errors import BadRecord, Error
from amr._fields.numbers import is_nan, read_number
from amr._fields.ordering import rank_of, read_ordered
from amr._model.job import Job
from amr._rows.shape import PAIRS, Row, Shape

Pair = tuple[Any, Any]

_SLACK = 10_000  # pairs that may pile up before those that cannot win are dropped


@dataclass(frozen=True)
class Query:
    job: Job[Any, Any]
    shape: Shape  # with `columns`, results are printed as rows, and otherwise as pairs
    top: int | None = None
    sort: str | None = None  # a column

    def __post_init__(self) -> None:
        if self.sort is not None and self.sort not in self.shape.header:
            columns = ", ".join(self.shape.header)
            raise ValueError(f"--sort takes one of the columns, which are {columns}")

    @property
    def is_ranked(self) -> bool:
        return self.top is not None or self.sort is not None

    @property
    def printed(self) -> Shape:
        return self.shape if self.shape.columns else PAIRS

    def rows(self, pairs: Sequence[Pair]) -> list[Row]:
        keys, values = [key for key, _ in pairs], [value for _, value in pairs]
        return self.printed.rows(*self.printed.spread(keys, values))

    async def ranked(self, results: AsyncIterable[Pair]) -> list[Pair]:
        """The `top` of each window, largest first."""

        def kept(pairs: list[Pair]) -> list[Pair]:
            return [pair for some in self.by_window(pairs).values() for pair in self.largest(some)]

        pairs, most = [], _SLACK
        async for pair in results:
            pairs.append(pair)
            if self.top and len(pairs) > most:
                pairs = kept(pairs)
                most = 2 * len(pairs) + _SLACK
        return kept(pairs)

    def by_window(self, pairs: list[Pair]) -> dict[Any, list[Pair]]:
        """What is ranked together, by its window's start, or else under `None`.

        A series, which has one row for each window, is ranked as one: `--top` finds the busiest.
        """
        if not self.job.options.get("window"):
            return {None: pairs}
        windows: dict[Any, list[Pair]] = {}
        for key, value in pairs:
            start = key[0] if isinstance(key, tuple) and key[1:] else None
            windows.setdefault(start, []).append((key, value))
        return windows

    def largest(self, pairs: list[Pair]) -> list[Pair]:
        """The `top` by `sort`, the first aggregate or the value. Equals keep their order."""
        column, ranks = "value", [value for _, value in pairs]
        if self.shape.columns:
            column = self.sort or self.shape.header[len(self.shape.key_names)]
            ranks = [row[column] for row in self.rows(pairs)]
        if set(map(type, ranks)) != {int}:
            reading = self.job.source.reading
            marks = reading.decimal + (reading.thousands or "")
            ranks = [_magnitude(value, column, marks) for value in ranks]
        try:
            indexes = heapq.nlargest(self.top or len(pairs), range(len(pairs)), ranks.__getitem__)
        except TypeError as error:
            raise Error(f"--top needs values that can be compared: {error}") from None
        return [pairs[at] for at in indexes]


def _magnitude(value: Any, column: str, marks: str) -> tuple[int, Any]:
    """Numbers and times come before text, and that before what is empty.

    Text is read as `Max` reads a field, since every cell of a CSV file is text.
    """
    try:
        if isinstance(value, str):
            value = read_number(value, column, marks, exact=True, or_text=True)
        if isinstance(value, str) and isinstance(text := read_ordered(value, column), str):
            value = text
    except BadRecord as error:
        raise Error(str(error)) from None
    if value is None or is_nan(value):
        return 0, 0
    rank = len(value) if isinstance(value, list | set | dict) else rank_of(value, column)
    return 1 if isinstance(rank, str) else 2, rank
