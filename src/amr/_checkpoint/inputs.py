"""Telling whether a call is given the same as an earlier one was."""

import hashlib
import io
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any

from amr._base.errors import Error, InputError
from amr._base.urls import is_url
from amr._checkpoint.editions import Edition, Editions
from amr._checkpoint.fingerprint.digests import fingerprint
from amr._checkpoint.fingerprint.reach import Reach
from amr._checkpoint.reads import MOST_HASHED
from amr._formats.file import File
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._kernel.picklers import Pickler
from amr._storage.opening import InputFile

DIGEST_SIZE = 16
_PLAIN = frozenset([type(None), bool, int, float, str, bytes])


class Inputs:
    """Those of one function. It can reach the code in them, such as the methods of a record."""

    def __init__(
        self, editions: Editions, edition: Edition, codec: Codec, rules: type[Reach] = Reach
    ) -> None:
        self._editions, self._subject, self._codec = editions, edition.subject, codec
        self._labels: dict[Any, str] = {kind: kind.__qualname__ for kind in edition.start.classes}
        self._rules, self._lock = rules, threading.Lock()

    def digest(self, first: Any, sides: Sequence[Iterable[Any]]) -> bytes:
        """Of a record, or of a key and its values on each side."""
        digest = hashlib.sha256()
        for values in [first], *sides:
            for value in values:
                data = self._encode(value)
                digest.update(b"%d:" % len(data))
                digest.update(data)
            digest.update(b";")
        return digest.digest()[:DIGEST_SIZE]

    def _encode(self, value: Any) -> bytes:
        try:
            try:
                if not _is_plain(value):
                    return b"pickle" + _steady(value, self._label)
            except (RecursionError, ValueError):  # it holds itself
                return b"walk" + self._walked(value).encode()
            return b"value" + kernel.encode_value(value, self._codec)
        except Error:
            raise
        except Exception as error:
            raise InputError(f"with a checkpoint, items must be picklable: {error}") from error

    def _walked(self, value: Any) -> str:
        return ascii(fingerprint({"": value}, self._subject.home, (), rules=self._rules).digests)

    def _label(self, code: type | FunctionType) -> str:
        name = code.__qualname__
        if isinstance(code, FunctionType) and "<" in name:  # each record may have its own
            return self._walked(code)
        with self._lock:
            if code not in self._labels:
                title = f"{self._subject.title}, where it is given a {name},"
                subject = self._subject._replace(role="input", title=title, roots={"it": code})
                self._labels[code] = self._editions.add(subject).names[0]
            return self._labels[code]


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return all(map(_is_plain, value)) and all(map(_is_plain, value.values()))
    return kind in _PLAIN or ((kind is tuple or kind is list) and all(map(_is_plain, value)))


class _Steady(Pickler):
    """Gives equal bytes for equal values, whatever the hash seed and whichever parts are shared."""

    def __init__(self, file: io.BytesIO, label: Callable[[Any], str]) -> None:
        super().__init__(file)
        self.fast, self._label = True, label

    def persistent_id(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is set or kind is frozenset:
            return kind.__name__, sorted(_steady(member, self._label) for member in thing)
        if kind is File:  # without the credentials in `storage_options`
            return "File", thing.path, thing.size, _version_of(thing._file)
        if kind is FunctionType or issubclass(kind, type):
            return self._label(thing), getattr(thing, "__match_args__", ())
        return None


def _version_of(file: InputFile) -> str:
    """A copy or a checkout gives a file a new time, which is no reason to pay for it again."""
    if file.size is not None and file.size <= MOST_HASHED and not is_url(file.location):
        with suppress(OSError), open(file.location, "rb") as raw:
            return hashlib.file_digest(raw, "sha256").hexdigest()
    return file.version


def _steady(value: object, label: Callable[[Any], str]) -> bytes:
    file = io.BytesIO()
    _Steady(file, label).dump(value)
    return file.getvalue()
