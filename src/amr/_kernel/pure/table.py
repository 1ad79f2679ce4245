"""The grouping table of a map task: pairs in, a sorted run for each partition out."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr._kernel.accumulators import SKIP, Accumulator, Row, accumulators_of
from amr._kernel.codec import Codec
from amr._kernel.keys import encode_key, partition_of
from amr._kernel.pure.sinks import PageSink, Sink, Writer
from amr._kernel.values import encode_value, read_value


class Combiner(NamedTuple):
    """The map side of a fold."""

    layout: Accumulator | Row
    failed: Callable[[Any, BaseException], Any]  # raises, or gives the key's final state


@dataclass
class _Group:
    key: Any
    values: list[bytes] = field(default_factory=list)
    states: list[Any] = field(default_factory=list)  # one for each accumulator
    has_failed: bool = False  # and then `states` has only its final state


class Table(Sink):
    """Groups pairs, and drains itself to `output` whenever it holds `budget` bytes."""

    def __init__(
        self,
        output: PageSink,
        codec: Codec,
        budget: int,
        partitions: int,
        partitioner: Callable[[Any], int] | None,
        combiner: Combiner | None,
        sort_key: Callable[[Any], Any] | None,
    ) -> None:
        self._writer, self._codec, self._budget = Writer(output, codec), codec, budget
        self._partitions, self._partitioner = partitions, partitioner
        self._combiner, self._sort_key = combiner, sort_key
        self._accumulators = () if combiner is None else accumulators_of(combiner.layout)
        self._groups: dict[tuple[bytes, bytes], _Group] = {}
        self._used = 0

    def _stage(self, key: Any, value: Any) -> Any:
        encoded = encode_key(key)
        suffix = b"" if self._sort_key is None else encode_key(self._sort_key(value))
        items = (
            [value]
            if self._combiner is None
            else [accumulator.read(value) for accumulator in self._accumulators]
        )
        data = [b"" if item is SKIP else encode_value(item, self._codec) for item in items]
        return key, encoded, suffix, data

    def _keep(self, staged: Any) -> None:
        key, encoded, suffix, data = staged
        # With `sort_values` this group stays empty. It sorts first, and so the key
        # that came first stands for the rest, whichever value is the smallest.
        group = self._group(key, encoded, b"")
        if suffix:
            group = self._group(key, encoded, suffix)
        if self._combiner is None:
            group.values += data
        elif not group.has_failed:
            self._fold(self._combiner, group, data)
        self._used += sum(map(len, data)) + 48
        if self._used > self._budget:
            self.drain()

    def _group(self, key: Any, encoded: bytes, suffix: bytes) -> _Group:
        if (encoded, suffix) not in self._groups:
            self._groups[encoded, suffix] = _Group(key)
            self._used += 2 * len(encoded) + len(suffix) + 400
        return self._groups[encoded, suffix]

    def _fold(self, combiner: Combiner, group: _Group, data: list[bytes]) -> None:
        try:
            states = group.states = group.states or [it.start() for it in self._accumulators]
            for at, accumulator in enumerate(self._accumulators):
                if data[at]:
                    item, _ = read_value(data[at], 0, self._codec)
                    states[at] = accumulator.add(states[at], item)
        except BaseException as error:
            group.states, group.has_failed = [combiner.failed(group.key, error)], True

    def drain(self) -> None:
        groups, self._groups, self._used = self._groups, {}, 0
        runs = defaultdict(list)
        for (encoded, suffix), group in sorted(groups.items()):
            if self._partitioner is None:
                partition = partition_of(encoded, self._partitions)
            else:
                partition = self._partitioner(group.key)
            runs[partition].append((encoded, suffix, group))
        for partition in sorted(runs):
            for entry in runs[partition]:
                self._write(*entry)
            self._writer.end_run(partition)

    def _write(self, encoded: bytes, suffix: bytes, group: _Group) -> None:
        original, values = self._writer.original_of(group.key), group.values
        if self._combiner is not None:
            is_row = isinstance(self._combiner.layout, Row) and not group.has_failed
            values = [encode_value(group.states if is_row else group.states[0], self._codec)]
        for value in values or [b""]:
            self._writer.entry(encoded, suffix, original, value)
