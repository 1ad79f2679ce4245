"""Pickling for one job, such that a class is the same class wherever its instances turn up.

A class that cannot be imported (from `__main__`, a notebook or a function) is pickled as a short
token, and its definition travels once per message. Plain cloudpickle would repeat the definition
in every value, and on the way home would overwrite the methods of the user's own class.
"""

import io
import pickle
import threading
from collections.abc import Mapping
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from amr._kernel.picklers import OWN, Pickler, ValuePickler, find, is_local, on_package, reseed

_Definition = tuple[str, str, bytes | None]  # module, qualified name, the class by value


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

    def loads(self, data: bytes, stand_ins: Mapping[str, Any] | None = None) -> Any:
        """A class or function of amr's is found by its name, in `stand_ins` first."""
        if b"_class_for" not in data and b"amr._" not in data:
            return pickle.loads(data)
        own = OWN | dict(stand_ins) if stand_ins else OWN
        try:
            return _TokenUnpickler(data, self, own).load()
        except AttributeError:
            return _SlotFiller(data, self, own).load()

    def pack(self, message: object) -> bytes:
        """Pickle a message together with the definitions of all classes met so far."""
        data = self.dumps(message)
        with self._lock:
            return pickle.dumps((self._definitions, data))

    def unpack(self, packed: bytes | bytearray) -> Any:
        definitions, data = pickle.loads(packed)
        self.define(definitions)
        return self.loads(data)

    def define(self, definitions: dict[bytes, _Definition]) -> None:
        with self._lock:
            self._definitions = definitions | self._definitions

    def ship(self, code: object) -> bytes:
        """Pickle a job's code by value, and name the classes in it for the other side."""
        file = io.BytesIO()
        pickler = ValuePickler(file)
        pickler.dump(code)
        pickler.dump({self.token(kind): kind for kind in list(pickler.classes)})
        pickler.dump(list(pickler.generators))
        return file.getvalue()

    def receive(self, shipped: bytes, reseeding: bool) -> Any:
        """With `reseeding`, the random generators in the code start a sequence of their own."""
        unpickler = pickle.Unpickler(io.BytesIO(shipped))
        code = unpickler.load()
        for token, kind in unpickler.load().items():
            self._classes[token], self._tokens[kind] = kind, token
        if reseeding:
            for generator in unpickler.load():
                reseed(generator)
        return code

    def token(self, kind: type) -> bytes:
        """Made from the class's name, so that a later run reads a checkpoint into its own class."""
        import hashlib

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
                kind = find(module, name)
                if not isinstance(kind, type):
                    if definition is None:
                        raise pickle.UnpicklingError(f"move class {name} to an importable module")
                    kind = self.loads(definition)
                self._classes[token] = kind
                self._tokens.setdefault(kind, token)
            return self._classes[token]


def _by_value(kind: type) -> bytes | None:
    with suppress(Exception):  # on threads, nothing will ask for it
        file = io.BytesIO()
        ValuePickler(file).dump(kind)
        return file.getvalue()
    return None


@on_package
def _class_for(token: bytes) -> type:
    raise pickle.UnpicklingError("only the job's codec can read this pickle")


class _TokenPickler(Pickler):
    def __init__(self, file: io.BytesIO, codec: Codec) -> None:
        super().__init__(file)
        self._codec = codec

    def reducer_override(self, thing: Any) -> Any:
        if is_local(thing):
            return _class_for, (self._codec.token(thing),)
        return super().reducer_override(thing)


class _ReadsTokens:
    def __init__(self, data: bytes, codec: Codec, own: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(data))  # type: ignore[call-arg]
        self._codec, self._own = codec, own

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "amr":
            if name == _class_for.__name__:
                return self._codec.resolve
            if name in self._own:
                return self._own[name]
        return super().find_class(module, name)  # type: ignore[misc]


class _TokenUnpickler(_ReadsTokens, pickle.Unpickler):
    pass


class _SlotFiller(_ReadsTokens, pickle._Unpickler):
    """In checkpoints of format 1, an instance that a worker made has a dict for its slots."""

    def load_build(self: Any) -> None:
        instance, state = self.stack[-2:]
        if isinstance(state, dict) and not hasattr(instance, "__setstate__"):
            slots = {name: state.pop(name) for name in list(state) if _is_slot(instance, name)}
            self.stack[-1] = state, slots
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: load_build}


def _is_slot(instance: object, name: str) -> bool:
    return isinstance(getattr(type(instance), name, None), MemberDescriptorType)
