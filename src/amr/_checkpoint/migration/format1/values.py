"""A call's input as the bytes that format 1 made its name from. This must not change."""

import io
import pickle
from typing import Any

from amr._fields.located import Located
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._kernel.picklers import is_local

_PLAIN = type(None), bool, int, float, str, bytes


def encode(value: Any, codec: Codec) -> bytes:
    """All but the plain types were pickled, though some now have a layout of their own."""
    try:
        return kernel.encode_value(_with_pickles(value, codec), _Verbatim())
    except (RecursionError, pickle.PicklingError):  # it holds itself, or code
        return kernel.encode_value(value, codec)


def _with_pickles(value: Any, codec: Codec) -> Any:
    if (kind := type(value)) in _PLAIN:
        return value
    if kind is dict:
        return {_with_pickles(key, codec): _with_pickles(it, codec) for key, it in value.items()}
    if kind in (tuple, list, set):
        return kind(_with_pickles(item, codec) for item in value)
    _Pickler1(file := io.BytesIO(), codec).dump(value)
    return _Pickled(file.getvalue())


class _Pickled:
    def __init__(self, data: bytes) -> None:
        self.data = data


class _Verbatim(Codec):
    def dumps(self, value: object) -> bytes:
        return value.data if isinstance(value, _Pickled) else super().dumps(value)


def _class_for(token: bytes) -> None:
    """Only its name is used."""


_HOMES = {Located: "amr._model.sources", _class_for: "amr._kernel.codec"}


class _Pickler1(pickle._Pickler):
    def __init__(self, file: io.BytesIO, codec: Codec) -> None:
        super().__init__(file, 5)
        self._codec = codec

    def reducer_override(self, thing: Any) -> Any:
        return (_class_for, (self._codec.token(thing),)) if is_local(thing) else NotImplemented

    def save_global(self: Any, thing: Any, name: str | None = None) -> None:
        if thing is not Located and thing is not _class_for:
            super().save_global(thing, name)  # type: ignore[misc]
            return
        self.save(_HOMES[thing])
        self.save(thing.__name__)
        self.write(pickle.STACK_GLOBAL)
        self.memoize(thing)
