"""What a sync asks of a target, and the stored form of its digests.

A target keeps one digest for each row that amr wrote, under the row's key. The key is the tuple of
its key columns' values, in the order of their names, as `_kernel/keys.py` encodes it. The digest is
16 bytes of BLAKE2b over the row as ASCII JSON, with no spaces, sorted names and no null cells. A
value that JSON lacks is `{"\\u0000": [kind, text]}`, with the kinds in `_tagged`. The empty key has
the digest of `{"key": sorted names}`.
"""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from hashlib import blake2b
from typing import Any, NamedTuple

from amr._base.gauge import Gauge
from amr._base.waits import in_thread, to_the_end
from amr._kernel import kernel
from amr._rows.shape import Row
from amr._rows.survey import Survey
from amr._rows.text import is_numpy

BATCH = 1000  # rows in a call or a transaction, at most
KEY_NAMES = b""


class Entry(NamedTuple):
    """A row of the target, or one for it."""

    key: bytes
    row: Row  # of one that is there, only the key columns
    digest: bytes | None  # None if amr did not write it, and empty if it may be any version
    values: bytes | None = None  # of one that is there: `values_of` it, if the target can be read
    is_new: bool = False
    is_in_doubt: bool = False  # whether it has the right digest, but seems to have been edited


class Replica:
    """A target with its digests. The plain methods block."""

    name: str  # the same on every run, and no secret

    def __init__(self, key: Sequence[str]) -> None:
        self.key, self._sorted = tuple(key), sorted(key)
        self.key_digest = digest_of({"key": self._sorted})

    def key_of(self, row: Row) -> bytes:
        return kernel.encode_key(tuple([row.get(name) for name in self._sorted]))

    def key_value(self, row: Row) -> Any:
        """The row's key as the user knows it: a tuple if it has several columns."""
        values = tuple(map(row.get, self.key))
        return values if len(values) > 1 else values[0]

    def open(self) -> None:
        """Refuse, before any work, a target that cannot be used."""

    def close(self) -> None: ...

    def interrupt(self) -> None:
        """Cut short a method that is running on another thread."""

    def entries(self) -> Iterator[Entry]:
        """The rows that it has. A digest may come after its row, in an entry with no cells."""
        raise NotImplementedError

    def fit(self, survey: Survey, has_all_columns: bool) -> None:
        """Get ready for such rows, or refuse them. It changes nothing."""

    def stored(self, row: Row) -> Row:
        """The row as the target is to be given it."""
        raise NotImplementedError

    def values_of(self, row: Row) -> bytes:
        """A digest by which to compare a row with what `entries` has read back."""
        raise NotImplementedError

    async def upsert(self, entries: list[Entry]) -> int:
        """Gives the number written, which leaves out those in doubt that proved to be right."""
        raise NotImplementedError

    async def delete(self, entries: list[Entry]) -> None:
        raise NotImplementedError

    async def forget(self, keys: list[bytes]) -> None:
        """Drop digests that came with no row, lest a later row of someone else's pass for it."""

    async def create(self) -> None:
        """After `fit`, and before the rows: make what they need."""

    async def interruptibly(self, function: Callable[[], Any], gauge: Gauge | None = None) -> Any:
        """Call it on a thread. Cancelling does not wait for a statement that waits for a lock."""

        async def stop() -> None:
            task.cancel()
            while not (await asyncio.wait([task], timeout=0.05))[0]:
                await in_thread(self.interrupt)

        task = asyncio.ensure_future(in_thread(function, gauge=gauge))
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            await to_the_end(asyncio.gather(stop(), task, return_exceptions=True))
            raise
        return task.result()


def digest_of(row: Row) -> bytes:
    text = _json({name: value for name, value in row.items() if value is not None})
    return blake2b(text.encode(), digest_size=16).digest()


def _tagged(value: Any) -> Any:
    if isinstance(value, date | time):
        return {"\0": ["time", value.isoformat()]}
    if isinstance(value, bytes):
        return {"\0": ["bytes", value.hex()]}
    if isinstance(value, Decimal):
        return {"\0": ["decimal", str(value)]}
    if isinstance(value, timedelta) or is_numpy(value):  # numpy's are times with nanoseconds
        return {"\0": ["time", str(value)]}
    raise TypeError(f"a {type(value).__name__} has no stored form")


_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_tagged).encode
