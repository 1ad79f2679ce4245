"""The result of a job, in memory."""

import heapq
from array import array
from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import islice
from operator import itemgetter
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from amr._model.errors import brief
from amr._model.sources import Source, items
from amr._model.stats import Stats

K = TypeVar("K")
R = TypeVar("R")


class Batch(NamedTuple):
    """Results on their way to the caller."""

    keys: list[Any]
    values: list[Any]
    partitions: Sequence[int]  # that of each key


class Result(Mapping[K, R]):
    """A read-only mapping in key order, equal to a dict with the same items."""

    def __init__(self, stats: Stats, partitions: int = 1) -> None:
        self.stats = stats
        self._items: dict[K, R] = {}
        self._partition_count = partitions
        self._homes = array("H")

    def _extend(self, batch: Batch) -> None:
        self._items.update(zip(batch.keys, batch.values, strict=True))
        self._homes.extend(batch.partitions)

    def top(self, n: int = 10) -> list[tuple[K, R]]:
        """The `n` pairs with the largest values: largest first, and equals in key order."""
        return heapq.nlargest(n, self._items.items(), key=itemgetter(1))

    @cached_property
    def partitions(self) -> tuple[Mapping[K, R], ...]:
        """A mapping for each partition, in key order. Built on first use, in one pass."""
        parts: list[dict[K, R]] = [{} for _ in range(self._partition_count)]
        for home, (key, value) in zip(self._homes, self._items.items(), strict=True):
            parts[home][key] = value
        return tuple(map(MappingProxyType, parts))

    def batched(self, n: int) -> Source:
        """A source of lists of up to `n` of its `(key, value)` pairs."""
        return items(self.items()).batched(n)

    def __getitem__(self, key: K) -> R:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[K]:
        return reversed(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def keys(self) -> KeysView[K]:
        return self._items.keys()

    def values(self) -> ValuesView[R]:
        return self._items.values()

    def items(self) -> ItemsView[K, R]:
        return self._items.items()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "partitions"}

    def __repr__(self) -> str:
        shown = [f"{brief(key)}: {brief(value)}" for key, value in islice(self.items(), 4)]
        rest = [f"... {len(self) - 4:,} more"] if len(self) > 4 else []
        return f"Result({{{', '.join(shown + rest)}}})"
