"""Reading sorted runs as one, in key order. Between equal keys, the earlier run comes first."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Self

from amr._kernel import messages
from amr._kernel.codec import Codec
from amr._kernel.keys import decode_key, encode_key, is_plain
from amr._kernel.values import read_bytes, read_value, read_varint

_Entry = tuple[bytes, bytes, int, bytes, bytes]  # key, suffix, run, original, values


def _entries(pages: Iterable[bytes], run: int, low: bytes, high: bytes | None) -> Iterator[_Entry]:
    for page in pages:
        at = 0
        while at < len(page) or at == 0:
            sizes, parts = [], []
            for _ in range(4):
                size, at = read_varint(page, at)
                sizes.append(size)
            for size in sizes:
                part, at = read_bytes(page, at, size)
                parts.append(part)
            key, suffix, original, values = parts
            if high is not None and key >= high:
                return
            if key >= low:
                yield key, suffix, run, original, values


class Merge:
    """Iterates over `(key, values)` for the encoded keys from `low` up to, but not, `high`."""

    def __init__(
        self,
        runs: Iterable[Iterable[bytes]],
        codec: Codec,
        low: bytes = b"",
        high: bytes | None = None,
    ) -> None:
        streams = [_entries(pages, run, low, high) for run, pages in enumerate(runs)]
        self._stream = heapq.merge(*streams, key=lambda entry: entry[:3])
        self._broken = False  # by damage, which a reducer must not be able to swallow
        self._head = next(self._stream, None)
        self._codec = codec
        self._inside = False
        self.key = self.original = b""
        self.run = 0  # where the current key was first found
        self.restarts = 0  # the most times that one key's values were started again after their end

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, "Values"]:
        if self.peek() is None:
            raise StopIteration
        assert self._head is not None
        self.key, _, self.run, self.original, _ = self._head
        self._inside = True
        return self._decoded_key(), Values(self, self._values(self.key))

    def peek(self) -> bytes | None:
        """Leave the current key, and give the next one's encoding."""
        for _ in self.entries():
            pass
        if self._broken:
            raise messages.Damaged
        return None if self._head is None else self._head[0]

    def entries(self) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
        """What is left of the current key."""
        while self._inside and self._head is not None:
            key, suffix, _, original, values = self._head
            self._advance()
            self._inside = self._head is not None and self._head[0] == key
            yield key, suffix, original, values

    def take(self, size: int) -> tuple[list[Any], list[Any], list[int]]:
        """From runs of results: the keys, values and runs of about `size` bytes of them.

        A result that is a list may go on in further entries of its run.
        """
        self.peek()
        keys, values, runs = [], [], []
        while size > 0 and self._head is not None:
            self.key, _, run, self.original, data = self._head
            keys.append(self._decoded_key())
            values.append(read_value(data, 0, self._codec)[0])
            runs.append(run)
            size -= len(self.key) + len(self.original) + len(data) + 32
            self._advance()
            while self.key and self._head is not None and self._head[0] == self.key:
                if self._head[2] != run:
                    raise messages.key_in_two_partitions(keys[-1])
                values[-1].extend(read_value(self._head[4], 0, self._codec)[0])
                self._advance()
        return keys, values, runs

    def _advance(self) -> None:
        try:
            self._head = next(self._stream, None)
        except messages.Damaged:
            self._head, self._broken = None, True
            raise

    def _decoded_key(self) -> Any:
        if self.original:
            return read_value(self.original, 0, self._codec)[0]
        with suppress(IndexError, ValueError, RecursionError):
            key = decode_key(self.key)[0]
            if is_plain(key) and encode_key(key) == self.key:
                return key
        raise messages.Damaged

    def _values(self, key: bytes) -> Iterator[Any]:
        while self.key == key and (entry := next(self.entries(), None)):
            at = 0
            while at < len(entry[3]):
                value, at = read_value(entry[3], at, self._codec)
                yield value


class Values:
    """One key's values: a lazy iterator that is true while values remain."""

    def __init__(self, merge: Merge, values: Iterator[Any]) -> None:
        self._merge, self._values = merge, values
        self._ended, self._restarts = False, 0
        self._ahead: list[Any] = []

    def __iter__(self) -> Self:
        self._restarts += self._ended
        self._merge.restarts = max(self._merge.restarts, self._restarts)
        return self

    def __next__(self) -> Any:
        if not self:
            self._ended = True
            raise StopIteration
        return self._ahead.pop()

    def __bool__(self) -> bool:
        if not self._ahead:
            self._ahead += islice(self._values, 1)
        return bool(self._ahead)

    def __reduce__(self) -> Any:
        raise messages.values_returned()
