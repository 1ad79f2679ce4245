"""The grouping table of a map task: pairs in, a sorted run for each partition out."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr._kernel.codec import Codec
from amr._kernel.keys import encode_key, is_plain, partition_of
from amr._kernel.sinks import Output, Sink, Writer
from amr._kernel.values import encode_value, read_value


class Combiner(NamedTuple):
    """The map side of a fold."""

    start: Callable[[], Any]
    add: Callable[[Any, Any], Any]
    native: str | None  # the name under which the compiled kernel can do `add` on numbers itself
    failed: Callable[[Any, BaseException], Any]  # raises, or gives the key's final state


@dataclass
class _Group:
    key: Any
    values: list[bytes] = field(default_factory=list)
    state: Any = None
    started: bool = False
    failed: bool = False


class Table(Sink):
    """Groups pairs, and drains itself to `output` whenever it holds `budget` bytes."""

    def __init__(
        self,
        output: Output,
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
        self._groups: dict[tuple[bytes, bytes], _Group] = {}
        self._used = 0

    def _stage(self, key: Any, value: Any) -> Any:
        encoded = encode_key(key)
        suffix = b"" if self._sort_key is None else encode_key(self._sort_key(value))
        counted = self._combiner is not None and self._combiner.native == "count"
        return key, encoded, suffix, encode_value(None if counted else value, self._codec)

    def _keep(self, staged: Any) -> None:
        key, encoded, suffix, data = staged
        # With `sort_values` this group stays empty. It sorts first, and so the key
        # that came first stands for the rest, whichever value is the smallest.
        group = self._group(key, encoded, b"")
        if suffix:
            group = self._group(key, encoded, suffix)
        if self._combiner is None:
            group.values.append(data)
        elif not group.failed:
            self._fold(self._combiner, group, read_value(data, 0, self._codec)[0])
        self._used += len(data) + 48
        if self._used > self._budget:
            self.drain()

    def _group(self, key: Any, encoded: bytes, suffix: bytes) -> _Group:
        if (encoded, suffix) not in self._groups:
            self._groups[encoded, suffix] = _Group(key)
            self._used += 2 * len(encoded) + len(suffix) + 400
        return self._groups[encoded, suffix]

    @staticmethod
    def _fold(combiner: Combiner, group: _Group, value: Any) -> None:
        try:
            group.state = combiner.add(group.state if group.started else combiner.start(), value)
        except BaseException as error:
            group.state, group.failed = combiner.failed(group.key, error), True
        group.started = True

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
        values = [encode_value(group.state, self._codec)] if group.started else group.values
        for value in values or [b""]:
            self._writer.entry(encoded, suffix, original, value)
