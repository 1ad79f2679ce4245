"""What a command asks for: a job, and how its results are laid out and ranked."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from amr._base.errors import Error
from amr._fields.numbers import is_nan
from amr._model.job import Job
from amr._rows.shape import Row, Shape

Pair = tuple[Any, Any]


@dataclass(frozen=True)
class Query:
    job: Job[Any, Any]
    shape: Shape  # with `columns`, results are printed as rows, and otherwise as pairs
    sort: str | None = None  # a column

    def __post_init__(self) -> None:
        if self.sort is not None and self.sort not in self.shape.header:
            columns = ", ".join(self.shape.header)
            raise ValueError(f"--sort takes one of the columns, which are {columns}")

    @property
    def is_series(self) -> bool:
        """Whether it has one row for each window."""
        return "window" in self.job.options and len(self.shape.key_names) == 1

    def rows(self, pairs: Sequence[Pair]) -> list[Row]:
        keys, values = [key for key, _ in pairs], [value for _, value in pairs]
        return self.shape.rows(keys, values)

    def by_window(self, pairs: list[Pair]) -> list[list[Pair]]:
        """A series is ranked as one, so that `--top` finds the busiest windows."""
        if "window" not in self.job.options or self.is_series:
            return [pairs]
        return [list(some) for _, some in groupby(pairs, lambda pair: pair[0][0])]

    def largest(self, pairs: list[Pair], n: int | None) -> list[Pair]:
        """By `sort`, the first aggregate or the value. Equals keep their order."""
        values = [value for _, value in pairs]
        if self.shape.columns:
            column = self.sort or self.shape.header[len(self.shape.key_names)]
            values = [row[column] for row in self.rows(pairs)]
        ranks = values if set(map(type, values)) == {int} else list(map(_magnitude, values))
        try:
            indexes = heapq.nlargest(n or len(pairs), range(len(pairs)), key=ranks.__getitem__)
        except TypeError as error:
            raise Error(f"--top needs values that can be compared: {error}") from None
        return [pairs[at] for at in indexes]


def is_sketched(given: dict[str, Any]) -> bool:
    """Whether it asks for quantiles of input with no end, whose values cannot all be kept."""
    endless = bool(given.get("follow")) and "window" not in given
    return endless and any(name == "median" or name[:1] == "p" for name in given.get("agg", ()))


def _magnitude(value: Any) -> tuple[int, Any]:
    """Numbers come before text, and that before what is empty."""
    if value is None or is_nan(value):
        return 0, 0
    if isinstance(value, str):
        return 1, value
    return 2, len(value) if isinstance(value, list | set | dict) else value
