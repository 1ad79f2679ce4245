"""Where a mapper's pairs go, and the pages they end up in.

A page is a row of entries. An entry is four lengths and then the four parts they measure: the
key, the suffix for `sort_values`, the original key (unless it is plain), and some of the key's
values. A key with many values has many entries, so no page need be large.
"""

from collections.abc import Callable, Iterable, Iterator
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Protocol

from amr._base.counters import add_counts
from amr._base.errors import Halt
from amr._base.gauge import CALL, RECORDS, STOP, Gauge, pause
from amr._kernel import messages
from amr._kernel.codec import Codec
from amr._kernel.keys import encode_key, is_plain
from amr._kernel.values import encode_value, varint

if TYPE_CHECKING:
    from amr._kernel.pure.merge import Merge

PAGE_SIZE = 64 * 1024


class PageSink(Protocol):
    def write(self, page: bytes, first_key: bytes) -> None: ...
    def end_run(self, partition: int) -> None: ...


class Sink:
    pairs = 0  # how many it has taken
    position = 0  # the index of the record that `feed` is at
    probe: Callable[[Any], bool] | None = None  # is shown each value, until it returns True

    def feed(self, mapper: Callable[[Any], Any], records: list[Any], gauge: Gauge) -> None:
        """Call the mapper on each record and take its pairs."""
        for position, record in enumerate(records):
            self.position = position
            pause(gauge)
            if gauge[STOP]:
                raise Halt
            self._keep_all(self._staged(mapper(record), gauge))
            gauge[RECORDS] += 1

    def feed_guarded(
        self,
        mapper: Callable[[Any], Any],
        records: list[Any],
        start: int,
        stop: int,
        gauge: Gauge,
        first_call: int,
        pending: dict[str, float],
        counters: dict[str, float],
    ) -> None:
        """Like `feed`, but a call that raises leaves no pairs, and the sink usable.

        `pending` is where `amr.increment` counts, and a failed call's counts stay there. Folding
        and writing happen between calls, and a failure there is a `Halt`.
        """
        for position in range(start, stop):
            pause(gauge)
            if gauge[STOP]:
                raise Halt
            self.position = position
            gauge[CALL] = first_call + position
            try:
                staged = list(self._staged(mapper(records[position]), gauge))
            finally:
                gauge[CALL] = 0
            gauge[RECORDS] += 1
            try:
                self._keep_all(staged)
            except Exception as error:
                raise messages.not_stored(error) from None
            add_counts(counters, pending)
            pending.clear()

    def _keep_all(self, staged: Iterable[Any]) -> None:
        for pair in staged:
            self._keep(pair)
            self.pairs += 1

    def _staged(self, result: Any, gauge: Gauge) -> Iterator[Any]:
        if result is None:
            return
        if not isinstance(result, GeneratorType | list):
            messages.check_result(result)
        for pair in result:
            if gauge[STOP]:
                raise Halt
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise messages.not_a_pair(pair, result)
            if self.probe is not None and self.probe(pair[1]):
                self.probe = None
            yield self._stage(*pair)

    def _stage(self, key: Any, value: Any) -> Any:
        """The pair, checked and copied. The sink does not change."""
        raise NotImplementedError

    def _keep(self, staged: Any) -> None:
        raise NotImplementedError


class Writer(Sink):
    """Writes entries in the order given. As a sink it leaves keys unencoded, so any key will do."""

    def __init__(self, output: PageSink, codec: Codec, fine: bool = False) -> None:
        """`fine` starts with small pages, so that even a short run can be cut into key ranges."""
        self._output, self._codec = output, codec
        self._page, self._first_key = bytearray(), b""
        self._limit = 64 if fine else PAGE_SIZE

    def _stage(self, key: Any, value: Any) -> Any:
        return encode_value(key, self._codec), encode_value(value, self._codec)

    def _keep(self, staged: Any) -> None:
        self.entry(b"", b"", *staged)

    def original_of(self, key: Any) -> bytes:
        return b"" if is_plain(key) else encode_value(key, self._codec)

    def add(self, key: Any, value: Any) -> None:
        self.entry(encode_key(key), b"", self.original_of(key), encode_value(value, self._codec))

    def answer(self, merge: "Merge", value: Any) -> None:
        """Write `value` under the key that `merge` is at."""
        self.entry(merge.key, b"", merge.original, encode_value(value, self._codec))

    def copy(self, merge: "Merge") -> None:
        """Write the values of the key that `merge` is at, without decoding them."""
        for entry in merge.entries():
            self.entry(*entry)

    def copy_as(self, merge: "Merge", key: Any) -> None:
        """The same, under another key. They must have no suffix."""
        original = self.original_of(key)
        for *_, values in merge.entries():
            self.entry(encode_key(key), b"", original, values)

    def entry(self, key: bytes, suffix: bytes, original: bytes, values: bytes) -> None:
        parts: Iterable[bytes] = (key, suffix, original, values)
        if not self._page:
            self._first_key = key
        self._page += b"".join(varint(len(part)) for part in parts) + b"".join(parts)
        if len(self._page) >= self._limit:
            self._flush()

    def end_run(self, partition: int) -> None:
        self._flush()
        self._output.end_run(partition)

    def _flush(self) -> None:
        if self._page:
            self._output.write(bytes(self._page), self._first_key)
            self._page.clear()
            self._limit = min(self._limit + self._limit // 2, PAGE_SIZE)
