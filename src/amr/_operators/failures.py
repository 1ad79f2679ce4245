"""The errors that `max_errors` allowed. There may be millions, so they are kept packed."""

import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from amr._base.errors import Error, InputError
from amr._kernel.codec import Codec
from amr._operators.errors import portable, steps_of

_BATCH = 128


class _Packed(NamedTuple):
    length: int
    data: bytes


class Failures:
    """In the order in which they came. Those that do not pickle stay as they are."""

    def __init__(self) -> None:
        self.count = 0
        self.in_user_code = False  # whether any might go better next time, unlike a bad record
        self._batches: deque[_Packed | list[Error]] = deque()
        self._latest: list[Error] = []
        self._forgotten = 0

    def add(self, error: Error, codec: Codec) -> None:
        self.count += 1
        self.in_user_code |= type(error) is not InputError
        self._latest.append(error)
        if len(self._latest) >= _BATCH:
            self._end_batch(codec)

    def extend(self, other: "Failures", codec: Codec) -> None:
        if other._batches:
            self._end_batch(codec)
            self._batches += other._batches
            self.count += other.count - len(other._latest)
            self.in_user_code |= other.in_user_code
        for error in other._latest:
            self.add(error, codec)

    def keep_latest(self, count: int) -> None:
        """Forget old batches, as far as this many errors remain. `self.count` stays."""
        while self._batches and self.count - self._forgotten - _length(self._batches[0]) >= count:
            self._forgotten += _length(self._batches.popleft())

    def make_portable(self, codec: Codec) -> None:
        self._end_batch(codec)
        self._batches = deque(
            _pack([portable(error, codec) for error in batch], codec)
            if isinstance(batch, list)
            else batch
            for batch in self._batches
        )

    def unpack(self, codec: Codec) -> Iterator[Error]:
        for batch in [*self._batches, self._latest]:
            yield from batch if isinstance(batch, list) else _unpack(batch.data, codec)

    def _end_batch(self, codec: Codec) -> None:
        if self._latest:
            self._batches.append(_pack(self._latest, codec))
            self._latest = []


def _length(batch: _Packed | list[Error]) -> int:
    return len(batch) if isinstance(batch, list) else batch.length


def _pack(errors: list[Error], codec: Codec) -> _Packed | list[Error]:
    """A traceback is slow to pickle, so causes that came the same way share one."""
    causes = [error.__cause__ for error in errors]
    own = [None if cause is None else cause.__traceback__ for cause in causes]
    shared: dict[Any, Any] = {}
    try:
        for cause, frames in zip(causes, own, strict=True):
            if cause is not None:
                way = tuple((id(at.tb_frame.f_code), at.tb_lasti) for at in steps_of(frames))
                cause.__traceback__ = shared.setdefault(way, frames)
        data = codec.dumps([(type(e), e.args, vars(e), e.__cause__) for e in errors])
        codec.loads(data)
    except Exception:
        return errors
    return _Packed(len(errors), zlib.compress(data, 1))


def _unpack(data: bytes, codec: Codec) -> Iterator[Error]:
    for kind, arguments, attributes, cause in codec.loads(zlib.decompress(data)):
        error = kind.__new__(kind, *arguments)
        error.__cause__ = cause
        for name, value in attributes.items():
            setattr(error, name, value)
        yield error
