"""Telling whether a call is given the same as an earlier one was."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from typing import Any

from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._kernel.picklers import Pickler
from amr._model.errors import InputError
from amr._readers.file import File

_PLAIN = frozenset([type(None), bool, int, float, str, bytes])


def digest_of(first: Any, sides: Sequence[Iterable[Any]], codec: Codec) -> bytes:
    """Of a record, or of a key and its values on each side."""
    digest = hashlib.sha256()
    for values in [first], *sides:
        for value in values:
            data = _encode(value, codec)
            digest.update(b"%d:" % len(data))
            digest.update(data)
        digest.update(b";")
    return digest.digest()


def _encode(value: Any, codec: Codec) -> bytes:
    try:
        try:
            if not _is_plain(value):
                return b"pickle" + _steady(value)
        except (RecursionError, ValueError):  # it holds itself
            pass
        return b"value" + kernel.encode_value(value, codec)
    except Exception as error:
        raise InputError(f"with a checkpoint, items must be picklable: {error}") from error


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return all(map(_is_plain, value)) and all(map(_is_plain, value.values()))
    return kind in _PLAIN or ((kind is tuple or kind is list) and all(map(_is_plain, value)))


class _Steady(Pickler):
    """Gives equal bytes for equal values, whatever the hash seed and whichever parts are shared."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True

    def persistent_id(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is set or kind is frozenset:
            return kind.__name__, sorted(map(_steady, thing))
        if kind is File:  # without the credentials
            return "File", thing.path, thing.size, thing._file.version
        if issubclass(kind, type):
            ours = thing.__module__.startswith("amr.")
            return f"{'amr' if ours else thing.__module__}:{thing.__qualname__}"
        return None


def _steady(value: object) -> bytes:
    file = io.BytesIO()
    _Steady(file).dump(value)
    return file.getvalue()
