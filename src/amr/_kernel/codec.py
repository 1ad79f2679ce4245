"""Pickling for one job, such that a class is the same class wherever its instances turn up.

A class that cannot be imported (from `__main__`, a notebook or a function) is pickled as a short
token, and its definition travels once per message. Plain cloudpickle would repeat the definition
in every value, and on the way home would overwrite the methods of the user's own class.
"""

import hashlib
import io
import pickle
import sys
import threading
from contextlib import suppress
from functools import reduce
from types import CodeType, TracebackType
from typing import Any

import cloudpickle
from tblib import pickling_support

_Definition = tuple[str, str, bytes | None]  # module, qualified name, the class by value
# Checkpoints of format 1 name `File` and `InputFile` by these modules.
_MOVED = {"amr._io.records": "amr._readers.file", "amr._io.storage": "amr._storage"}


class Codec:
    def __init__(self) -> None:
        self._tokens: dict[type, bytes] = {}
        self._classes: dict[bytes, type] = {}
        self._definitions: dict[bytes, _Definition] = {}
        self._lock = threading.RLock()

    def dumps(self, value: object) -> bytes:
        """Pickle a value, to be read by a codec that has had this one's messages."""
        file = io.BytesIO()
        _TokenPickler(file, self).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        if _class_for.__name__.encode() not in data and b"amr._io." not in data:
            return pickle.loads(data)
        unpickler = _TokenUnpickler(io.BytesIO(data))
        unpickler.codec = self
        return unpickler.load()

    def pack(self, message: object) -> bytes:
        """Pickle a message together with the definitions of all classes met so far."""
        data = self.dumps(message)
        with self._lock:
            return pickle.dumps((self._definitions, data))

    def unpack(self, packed: bytes | bytearray) -> Any:
        definitions, data = pickle.loads(packed)
        with self._lock:
            self._definitions = definitions | self._definitions
        return self.loads(data)

    def ship(self, code: object) -> bytes:
        """Pickle a job's code by value, and name the classes in it for the other side."""
        file = io.BytesIO()
        pickler = _ValuePickler(file)
        pickler.dump(code)
        pickler.dump({self.token(kind): kind for kind in list(pickler.classes)})
        return file.getvalue()

    def receive(self, shipped: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(shipped))
        code = unpickler.load()
        for token, kind in unpickler.load().items():
            self._classes[token], self._tokens[kind] = kind, token
        return code

    def token(self, kind: type) -> bytes:
        """Made from the class's name, so that a later run reads a checkpoint into its own class."""
        with self._lock:
            if kind not in self._tokens:
                name = kind.__module__, kind.__qualname__
                token = repr((name, getattr(kind, "__match_args__", ()))).encode()
                while (token := hashlib.blake2b(token, digest_size=8).digest()) in self._classes:
                    pass
                self._classes[token], self._tokens[kind] = kind, token
            token = self._tokens[kind]
            if token not in self._definitions:
                self._definitions[token] = kind.__module__, kind.__qualname__, _by_value(kind)
            return token

    def resolve(self, token: bytes) -> type:
        with self._lock:
            if token not in self._classes:
                module, name, definition = self._definitions[token]
                kind = _find(module, name)
                if kind is None:
                    if definition is None:
                        raise pickle.UnpicklingError(f"move class {name} to an importable module")
                    kind = pickle.loads(definition)
                self._classes[token] = kind
                self._tokens.setdefault(kind, token)
            return self._classes[token]


def _find(module: str, name: str) -> type | None:
    found = reduce(
        lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(module)
    )
    return found if isinstance(found, type) else None


def _is_local(thing: object) -> bool:
    """Whether this is a class that another process could not import."""
    if not isinstance(thing, type) or thing.__module__ == "builtins":
        return False
    return (
        thing.__module__ == "__main__" or _find(thing.__module__, thing.__qualname__) is not thing
    )


def _by_value(kind: type) -> bytes | None:
    with suppress(Exception):  # on threads, nothing will ask for it
        file = io.BytesIO()
        _ValuePickler(file).dump(kind)
        return file.getvalue()
    return None


def _class_for(token: bytes) -> type:
    raise pickle.UnpicklingError("only the job's codec can read this pickle")


def _with_filename(make: Any, arguments: tuple[Any, ...], filename: str) -> CodeType:
    code: CodeType = make(*arguments)
    return code.replace(co_filename=filename)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle, keeping what an error report needs: tracebacks, causes and file names."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, BaseException):
            return pickling_support.pickle_exception(thing)
        if isinstance(thing, TracebackType):
            return pickling_support.pickle_traceback(thing)
        if isinstance(thing, CodeType):
            return _with_filename, (*self.dispatch_table[CodeType](thing), thing.co_filename)
        return super().reducer_override(thing)


class _ValuePickler(_Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []

    def reducer_override(self, thing: Any) -> Any:
        if _is_local(thing):
            self.classes.append(thing)
        return super().reducer_override(thing)


class _TokenPickler(_Pickler):
    def __init__(self, file: io.BytesIO, codec: Codec) -> None:
        super().__init__(file)
        self._codec = codec

    def reducer_override(self, thing: Any) -> Any:
        if _is_local(thing):
            return _class_for, (self._codec.token(thing),)
        return super().reducer_override(thing)


class _TokenUnpickler(pickle.Unpickler):
    codec: Codec

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _class_for.__name__):
            return self.codec.resolve
        return super().find_class(_MOVED.get(module, module), name)
