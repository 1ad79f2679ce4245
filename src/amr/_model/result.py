"""The result of a job, in memory."""

import heapq
from array import array
from bisect import bisect_left
from collections.abc import Callable, ItemsView, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import islice
from operator import itemgetter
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


class SortedMapping(Mapping[K, R]):
    """Two lists in key order.

    Filling a dict of millions would take longer than many a job, and stall the loop whenever it
    grew. So look-ups bisect, until there have been enough of them to pay for a dict.
    """

    def __init__(self, encode: Callable[[object], bytes]) -> None:
        self._encode = encode
        self._keys: list[K] = []
        self._values: list[R] = []
        self._index: dict[K, R] = {}
        self._searches = 0

    def __getitem__(self, key: K) -> R:
        try:
            return self._index[key]
        except KeyError:
            if self._index and not isinstance(key, float | tuple):  # which may be or hold a NaN
                raise
        self._searches += 1
        if self._searches > len(self) // 16 + 16 and not self._index:
            self._index = dict(self.items())
        try:
            encoded = self._encode(key)
        except TypeError:
            raise KeyError(key) from None
        at = bisect_left(self._keys, encoded, key=self._encode)
        if at == len(self) or self._encode(self._keys[at]) != encoded:
            raise KeyError(key)
        return self._values[at]

    def __iter__(self) -> Iterator[K]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[K]:
        return reversed(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def values(self) -> ValuesView[R]:
        return _Values(self)

    def items(self) -> ItemsView[K, R]:
        return _Items(self)

    def __repr__(self) -> str:
        shown = [f"{brief(key)}: {brief(value)}" for key, value in islice(self.items(), 4)]
        rest = [f"... {len(self) - 4:,} more"] if len(self) > 4 else []
        return f"{type(self).__name__}({{{', '.join(shown + rest)}}})"


class _Values(ValuesView[R]):
    _mapping: SortedMapping[Any, R]

    def __iter__(self) -> Iterator[R]:
        return iter(self._mapping._values)


class _Items(ItemsView[K, R]):
    _mapping: SortedMapping[K, R]

    def __iter__(self) -> Iterator[tuple[K, R]]:
        return zip(self._mapping._keys, self._mapping._values, strict=True)


class Result(SortedMapping[K, R]):
    """A read-only mapping in key order, equal to a dict with the same items."""

    def __init__(self, encode: Callable[[object], bytes], stats: Stats) -> None:
        super().__init__(encode)
        self.stats = stats
        self._partition_count = 0
        self._homes = array("H")

    def _extend(self, batch: Batch) -> None:
        self._keys += batch.keys
        self._values += batch.values
        self._homes.extend(batch.partitions)

    def top(self, n: int = 10) -> list[tuple[K, R]]:
        """The `n` pairs with the largest values: largest first, and equals in key order."""
        return heapq.nlargest(n, self.items(), key=itemgetter(1))

    @cached_property
    def partitions(self) -> tuple[Mapping[K, R], ...]:
        """A mapping for each partition, in key order. Built on first use, in one pass."""
        parts = [SortedMapping[K, R](self._encode) for _ in range(self._partition_count)]
        for home, key, value in zip(self._homes, self._keys, self._values, strict=True):
            parts[home]._keys.append(key)
            parts[home]._values.append(value)
        return tuple(parts)

    def batched(self, n: int) -> Source:
        """A source of lists of up to `n` of its `(key, value)` pairs."""
        return items(self.items()).batched(n)
