"""The result of a job, in memory."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

from amr._base.errors import BadRecord, InputError, brief
from amr._fields.fields import Field, Probe, check_field, check_found, look_up
from amr._fields.numbers import is_nan, read_number
from amr._model.sources import ItemSource, Source, items
from amr._rows.arrow import check_arrow, schema_of, table_of
from amr._rows.shape import Row, Shape
from amr._rows.survey import Survey
from amr._stats.stats import Stats

K = TypeVar("K")
R = TypeVar("R")


class ResultBatch(NamedTuple):
    """Results on their way to the caller."""

    keys: tuple[Any, ...]  # the garbage collector learns to pass over a tuple of plain things
    values: tuple[Any, ...]
    partitions: Sequence[int]  # that of each key


class SortedMapping(Mapping[K, R]):
    """Batches in key order.

    Filling a dict of millions would take longer than many a job, and stall the loop whenever it
    grew. So look-ups bisect, until there have been enough of them to pay for a dict.
    """

    def __init__(self, encode: Callable[[object], bytes]) -> None:
        self._encode = encode
        self._batches: list[ResultBatch] = []
        self._length = 0
        self._index: dict[K, R] = {}
        self._searches = 0

    def __getitem__(self, key: K) -> R:
        try:
            return self._index[key]
        except KeyError:
            if self._index and type(key) in (str, int, bytes):  # others may be or hold a NaN
                raise
        self._searches += 1
        if self._searches > len(self) // 16 + 16 and not self._index:
            self._index = dict(self.items())
        try:
            encoded = self._encode(key)
        except (TypeError, ValueError):
            raise KeyError(key) from None
        at = bisect_left(self._batches, encoded, key=lambda batch: self._encode(batch.keys[-1]))
        for keys, values, _ in self._batches[at : at + 1]:
            at = bisect_left(keys, encoded, key=self._encode)
            if self._encode(keys[at]) == encoded:
                return cast(R, values[at])
        raise KeyError(key)

    def _extend(self, batch: ResultBatch) -> None:
        if batch.keys:
            self._batches.append(batch)
            self._length += len(batch.keys)

    def __iter__(self) -> Iterator[K]:
        return chain.from_iterable(batch.keys for batch in self._batches)

    def __reversed__(self) -> Iterator[K]:
        return chain.from_iterable(reversed(batch.keys) for batch in reversed(self._batches))

    def __len__(self) -> int:
        return self._length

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
        return chain.from_iterable(batch.values for batch in self._mapping._batches)


class _Items(ItemsView[K, R]):
    _mapping: SortedMapping[K, R]

    def __iter__(self) -> Iterator[tuple[K, R]]:
        return zip(self._mapping, self._mapping.values(), strict=True)


class Result(SortedMapping[K, R]):
    """A read-only mapping in key order, equal to a dict with the same items."""

    def __init__(self, encode: Callable[[object], bytes], stats: Stats) -> None:
        super().__init__(encode)
        self.stats = stats
        self._partition_count = 0
        self._shape = Shape()

    def top(self, n: int = 10, by: Field | Callable[[R], Any] | None = None) -> list[tuple[K, R]]:
        """The `n` pairs with the largest values: largest first, and equals in key order.

        `by` is a field of the values, or a function of one. NaN and `None` are passed over, unless
        there is nothing else.
        """
        ranks: Iterable[Any] = self.values()
        if by is not None:
            ranks = map(by, ranks) if callable(by) else self._field(check_field(by, "by"))
        ranked = (
            pair
            for pair in zip(ranks, self.items(), strict=True)
            if pair[0] is not None and not is_nan(pair[0])
        )
        best = [item for _, item in heapq.nlargest(n, ranked, key=itemgetter(0))]
        return best or list(islice(self.items(), max(n, 0)))

    def _field(self, field: Field) -> Iterator[Any]:
        probe = Probe([field])
        any(map(probe, self.values()))
        check_found([field], probe.found, probe.seen)
        for key, value in self.items():
            found = look_up(field, value)
            if isinstance(found, str):
                try:
                    found = read_number(found, field, or_text=True) if found else None
                except BadRecord as error:
                    raise InputError(str(error), key=key) from None
            yield found

    def rows(self, key_columns: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """A dict for each key, or for each yield: the key's columns, and then the value's.

        `key_columns` names the key, or each of its parts; `[]` leaves it out.
        """
        return [dict(row) for _, rows in self._rows(self._shape.keyed(key_columns)) for row in rows]

    def to_arrow(self, key_columns: Sequence[str] | None = None) -> Any:
        """Its `rows` as a `pyarrow.Table`, which has every column that any of them has."""
        check_arrow()
        import pyarrow

        shape = self._shape.keyed(key_columns)
        survey = Survey(shape.header)
        for keys, rows in self._rows(shape):
            survey.add_types(keys, rows)
        schema = schema_of(survey)
        tables = [table_of(keys, rows, survey, schema) for keys, rows in self._rows(shape)]
        return pyarrow.concat_tables(tables or [schema.empty_table()])

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """So that Polars, DuckDB and the like can read it as a table."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _rows(self, shape: Shape) -> Iterator[tuple[Sequence[Any], list[Row]]]:
        shape = shape.settled(batch[:2] for batch in self._batches)
        for batch in self._batches:
            keys, cells = shape.spread(batch.keys, batch.values)
            yield keys, shape.rows(keys, cells)

    def _repr_html_(self) -> str:
        from amr._rows.html import html_table

        return html_table(self._shape, self.items())

    @cached_property
    def partitions(self) -> tuple[Mapping[K, R], ...]:
        """A mapping for each partition, in key order. Built on first use, in one pass."""
        parts = [SortedMapping[K, R](self._encode) for _ in range(self._partition_count)]
        for batch in self._batches:
            rows = sorted(zip(*batch, strict=True), key=itemgetter(2))
            for partition, group in groupby(rows, key=itemgetter(2)):
                parts[partition]._extend(ResultBatch(*zip(*group, strict=True)))
        return tuple(parts)

    def batched(self, n: int) -> Source:
        """A source of lists of up to `n` of its `(key, value)` pairs."""
        return items(self.items()).batched(n)


def lacks_records(source: Source) -> bool:
    """Whether it reads the `Result` of a run that had failures or only a sample of its input."""
    read = source.iterable if isinstance(source, ItemSource) else None
    read = read._mapping if isinstance(read, _Items | _Values) else read
    return isinstance(read, Result) and (read.stats.is_sample or read.stats.failed > 0)
