"""The grouping table of a map task: pairs in, a sorted run for each partition out."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr._kernel.accumulators import SKIP, Accumulator, Row, accumulators_of
from amr._kernel.codec import Codec
from amr._kernel.keys import encode_key, is_plain, partition_of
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
    states: dict[int, Any] = field(
        default_factory=dict
    )  # of the accumulators that have had a value
    failure: list[Any] = field(default_factory=list)  # its final state, if it has failed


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
        elif not group.failure:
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
            for at, accumulator in enumerate(self._accumulators):
                if data[at]:
                    state = group.states[at] if at in group.states else accumulator.start()
                    group.states[at] = accumulator.add(
                        state, read_value(data[at], 0, self._codec)[0]
                    )
        except BaseException as error:
            group.failure = [combiner.failed(group.key, error)]

    def _state(self, layout: Accumulator | Row, group: _Group) -> Any:
        if group.failure:
            return group.failure[0]
        states = [
            group.states[at] if at in group.states else accumulator.start()
            for at, accumulator in enumerate(self._accumulators)
        ]
        return states if isinstance(layout, Row) else states[0]

    def drain(self) -> None:
        groups, self._groups, self._used = self._groups, {}, 0
        names = defaultdict(list)
        for (encoded, suffix), group in sorted(groups.items()):
            if self._partitioner is None:
                names[partition_of(encoded, self._partitions)].append((encoded, suffix))
            else:
                names[self._partitioner(group.key)].append((encoded, suffix))
        for partition in sorted(names):
            for name in names[partition]:
                self._write(*name, groups[name])
            self._writer.end_run(partition)

    def _write(self, encoded: bytes, suffix: bytes, group: _Group) -> None:
        original = b"" if is_plain(group.key) else encode_value(group.key, self._codec)
        values = group.values
        if self._combiner is not None:
            values = [encode_value(self._state(self._combiner.layout, group), self._codec)]
        for value in values or [b""]:
            self._writer.entry(encoded, suffix, original, value)
