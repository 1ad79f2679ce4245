"""Pickling what `pickle` cannot: code by value, and exceptions with their tracebacks.

cloudpickle and tblib do most of it. They are slow to import, so that waits until something that
needs them turns up.
"""

import functools
import io
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    TracebackType,
)
from typing import Any, TypeVar

from amr._base.errors import Error, InputError, TaskError
from amr._fields.located import Located

T = TypeVar("T")

# The homes of the types that cloudpickle, or this module, has a rule for.
_SPECIAL = {"builtins", "_io", "_weakrefset", "abc", "dataclasses", "functools", "logging"}
_SPECIAL |= {"typing", "weakref"}
_PICKLE_KNOWS = BuiltinFunctionType, complex, range, slice, type(...)
_GLOBAL_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand"}
_GENERATOR_TYPES = {"random": ["Random"], "numpy.random": ["RandomState", "BitGenerator"]}


OWN: dict[str, Any] = {}  # amr's code that can be in a stored pickle, by its name there
_NAMES: dict[int, str] = {}  # by id, since a metaclass may refuse to hash


def stored_as(name: str) -> Callable[[T], T]:
    """Pickle a class or a function by this name and no module, so that it is free to move."""

    def note(code: T) -> T:
        OWN[name], _NAMES[id(code)] = code, name
        return code

    return note


def stored_name(code: object) -> str:
    return _NAMES[id(code)]


def on_package(function: Any) -> Any:
    """Pickles name it as `amr.NAME`. A worker's `amr` is empty, so it is put there from here."""
    function.__module__ = "amr"
    setattr(sys.modules["amr"], function.__name__, function)
    return function


_PICKLING = "amr._model.pickling"  # which registers its classes here; a worker starts without it


@on_package
def _own(name: str) -> Any:
    if name not in OWN:
        import_module(_PICKLING)
    return OWN[name]


@on_package
def _new(name: str, *arguments: Any) -> Any:
    return import_module(_PICKLING).make(name, *arguments)


for _kind in Error, InputError, TaskError, Located:
    stored_as(_kind.__name__)(_kind)


def find(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _can_import(thing: Any) -> bool:
    name = getattr(thing, "__qualname__", "")
    return thing.__module__ != "__main__" and find(thing.__module__, name) is thing


def is_local(thing: object) -> bool:
    """Whether this is a class that another process could not import."""
    return isinstance(thing, type) and thing.__module__ != "builtins" and not _can_import(thing)


class Pickler(pickle.Pickler):
    """Keeps what an error report needs, too: tracebacks, causes and file names."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)

    @functools.cached_property
    def _cloud(self) -> Any:
        import cloudpickle

        return cloudpickle.Pickler(io.BytesIO())

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if isinstance(thing, type | FunctionType):
            if id(thing) in _NAMES:
                return _own, (_NAMES[id(thing)],)
            # Whoever has imported cloudpickle may have asked it to send a module by value.
            if "cloudpickle" not in sys.modules and _can_import(thing):
                return NotImplemented
            return _with_slots(thing, self._cloud.reducer_override(thing))
        if isinstance(thing, BaseException):
            return _reduce_exception(thing)
        if kind.__module__ not in _SPECIAL or kind in _PICKLE_KNOWS:
            return NotImplemented
        if (reduced := _reduce_helper(thing)) is not None:
            return reduced
        reducer = self._cloud.dispatch_table.get(kind)
        if kind is CodeType:
            return _with_filename, (*reducer(thing), thing.co_filename)
        return NotImplemented if reducer is None else reducer(thing)


class ValuePickler(Pickler):
    """For code. It notes the classes and the random generators that go by value."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        self.generators: list[Any] = []
        found = (find(home, name) for home, names in _GENERATOR_TYPES.items() for name in names)
        self._generator_types = tuple(filter(None, found))

    def reducer_override(self, thing: Any) -> Any:
        if is_local(thing):
            self.classes.append(thing)
        elif isinstance(thing, self._generator_types):
            for module, name in _GLOBAL_GENERATORS.items():
                if thing is find(module, name):  # as in `from random import random`
                    return _imported, (module, name)
            if type(thing) is find("random", "SystemRandom"):  # it has no state to pickle
                return type(thing), ()
            self.generators.append(thing)
        return super().reducer_override(thing)


def reseed(generator: Any) -> None:
    if hasattr(generator, "seed"):
        with suppress(TypeError):  # a RandomState may leave that to its bit generator
            generator.seed()
    else:
        generator.state = type(generator)().state


def _with_slots(thing: Any, reduced: Any) -> Any:
    """cloudpickle makes a class without its slots, whose instances the original cannot load."""
    if reduced is NotImplemented or reduced[0].__name__ != "_make_skeleton_class":
        return reduced
    if "__slots__" in vars(thing) and not issubclass(thing, tuple):  # NamedTuple refuses them
        namespace, (attributes, _) = reduced[1][3], reduced[2]
        namespace["__slots__"] = thing.__slots__
        for name, value in vars(thing).items():
            if isinstance(value, MemberDescriptorType) and value.__objclass__ is thing:
                attributes.pop(name, None)
    return reduced


def _reduce_helper(thing: Any) -> Any:
    """Rules for a few helpers from the standard library. Caches start empty."""
    kind = type(thing)
    if kind is TracebackType:
        from tblib import pickling_support

        return pickling_support.pickle_traceback(thing)
    if kind is functools.cached_property:
        return kind, (thing.func,), {"attrname": thing.attrname}
    if kind is functools._lru_cache_wrapper and not _can_import(thing):
        state = {name: one for name, one in vars(thing).items() if name != "cache_parameters"}
        return _cached, (thing.__wrapped__, thing.cache_parameters()), state
    if kind is find("weakref", "WeakKeyDictionary"):  # `singledispatch` has one
        return kind, (), None, None, iter(list(thing.items()))
    return None


def _reduce_exception(error: BaseException) -> Any:
    """tblib leaves out attributes that are not in `__dict__`, as most of the built-in ones are."""
    from tblib import pickling_support

    make, arguments, *rest = pickling_support.pickle_exception(error)
    members = {
        name: value
        for kind in type(error).__mro__
        if kind not in (BaseException, BaseExceptionGroup, OSError)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
        and (kind, name) != (AttributeError, "obj")  # which may be anything, of any size
        and not name.startswith("__")
        and (value := getattr(error, name, None)) is not None
    }
    if members:
        return _with_members, (make, arguments, members), *rest
    return make, arguments, *rest


@stored_as("_imported")
def _imported(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


@stored_as("_cached")
def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


@stored_as("_with_members")
def _with_members(make: Any, arguments: tuple[Any, ...], members: dict[str, Any]) -> Any:
    error = make(*arguments)
    for name, value in members.items():
        with suppress(AttributeError):  # read-only, so `make` has set it
            setattr(error, name, value)
    return error


@stored_as("_with_filename")
def _with_filename(make: Any, arguments: tuple[Any, ...], filename: str) -> CodeType:
    code: CodeType = make(*arguments)
    return code.replace(co_filename=filename)
