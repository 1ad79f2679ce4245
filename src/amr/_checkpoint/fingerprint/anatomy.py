"""What one object consists of. No method of the user's is called to find out, not even by
`isinstance`, which asks an object for its `__class__`."""

import copyreg
import random
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
)
from typing import Any, NamedTuple

from amr._base.identity import package_of
from amr._checkpoint.fingerprint.bytecode import study
from amr._checkpoint.fingerprint.contents import bytes_of, content_for
from amr._checkpoint.fingerprint.origins import ON_HEAP, is_service
from amr._checkpoint.fingerprint.ours import is_ours, options_of
from amr._checkpoint.fingerprint.settings import settings_of, without_incidentals

ATOMS = frozenset([type(None), type(...), bool, int, float, complex, str, bytes])
INNER = ".#"  # in a name, before a part that the user has no name for
_FIRST_ITEMS = 32  # of a dict or list that is hashed as one: they are hashed with their keys
_NAMED_ITEMS, _BLOCK_ITEMS = 4096, 1024  # of one that is divided: see `_divided`
_HOOKS = "__reduce_ex__", "__reduce__", "__getstate__"
_EMPTY_AT_FIRST = bool, int, float, str, list, dict, set, tuple
_STANDARD = sys.stdlib_module_names
_IMMUTABLE = 1 << 8  # a class's flag
_NO_STATE = {"__dict__", "__weakref__", "__dictoffset__", "__weaklistoffset__"}
_NO_STATE |= {"__vectorcalloffset__", "__pydantic_fields_set__", "_stop_words_id"}


class Parts(NamedTuple):
    head: Any  # atoms and tuples of them
    parts: Sequence[tuple[str, Any]] = ()  # that can have names: each as `.field` or `[key]`
    rest: Sequence[Any] = ()
    unordered: bool = False  # whether the order of `rest` is an accident
    is_coarse: bool = False  # whether its parts could change apart, and yet have no names
    counts: bool = True  # if not, only its parts do


class Buffer(NamedTuple):
    """Items of a large dict or list that share one name."""

    items: list[Any]


def has_type(thing: object, kinds: Any) -> bool:
    return issubclass(type(thing), kinds)


def dotted(fields: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(f".{name}", value) for name, value in fields.items()]


def _inner(values: list[Any]) -> list[tuple[str, Any]]:
    return [(f"{INNER}{at}", value) for at, value in enumerate(values)]


def by_options(label: str, options: dict[str, Any]) -> Parts:
    return Parts(label, [(INNER + name, value) for name, value in options.items()])


class Anatomy:
    """Takes apart the instances of one class."""

    def __init__(self, kind: type, label: str, is_users: Callable[[type], bool]) -> None:
        self._kind, self._label, self._users = kind, label, is_users(kind)
        self._theirs = [base for base in kind.__mro__[:-1] if not is_users(base)]
        self._service = any(map(is_service, self._theirs))
        self._is_client = any(base.__name__.endswith("Client") for base in self._theirs)
        self._is_model = any("__pydantic_fields_set__" in vars(base) for base in self._theirs)
        self._is_ours = any(map(is_ours, self._theirs))
        self._is_librarys = not self._users and package_of(kind.__module__) not in _STANDARD
        self._content = content_for(self._theirs)
        self._lends_bytes = not any(
            "__buffer__" in vars(base) and _is_in_python(base) for base in kind.__mro__
        )
        members = {name: it for base in kind.__mro__[::-1] for name, it in vars(base).items()}
        self._slots = {
            name: member
            for name, member in members.items()
            if has_type(member, MemberDescriptorType) and name not in _NO_STATE
        }
        self._cached = _NO_STATE | {
            name
            for base in self._theirs
            for name, member in vars(base).items()
            if has_type(member, cached_property)
        }
        # What the user's own methods assign to, in a subclass of something that has state to skip.
        self._added = {
            name
            for base in filter(is_users, kind.__mro__)
            for member in vars(base).values()
            if type(member) is FunctionType
            for name in study(member.__code__).stores
        }
        # A library knows best what its objects' state is. A user's object is taken field by field.
        hooks = (
            (name, vars(base)[name])
            for base in self._theirs
            if not (self._users and _is_in_python(base))
            for name in _HOOKS
            if name in vars(base)
        )
        self._hook = next(hooks, None)
        if kind in copyreg.dispatch_table:
            self._hook = "__reduce__", copyreg.dispatch_table[kind]

    def shape(self, thing: Any, divide: bool) -> Parts:
        """With `divide`, every item of a dict or a list is a part, or is in one."""
        if self._is_ours and not self._service and (options := options_of(thing)) is not None:
            return by_options(self._label, options)
        fields = self._fields(thing)
        if self._is_model and not self._users:
            return Parts(self._label, dotted(without_incidentals(fields)))
        if self._service and not self._is_ours and self._content is None:
            settings = settings_of(fields, self._is_client)
            return Parts(self._label, dotted(settings | self._only_added(fields)))
        shape = self._state(thing, fields, divide)
        if not self._is_librarys or has_type(thing, (dict, list, tuple)):
            return shape
        return shape._replace(parts=list(without_incidentals(dict(shape.parts)).items()))

    def _state(self, thing: Any, fields: dict[str, Any], divide: bool) -> Parts:
        if (known := self._known(thing)) is not None:
            return Parts(self._label, [*dotted(self._only_added(fields)), *_inner(known)])
        if self._service:
            return Parts(self._label, dotted(self._only_added(fields)))
        if self._kind in (MethodType, partial):
            return Parts(self._label, dotted(fields))
        if (shape := _container(thing, divide)) is not None:
            return shape._replace(head=self._label, parts=[*shape.parts, *dotted(fields)])
        if self._lends_bytes and (content := bytes_of(thing)) is not None:
            return Parts((self._label, content), dotted(fields))
        if self._hook is not None:
            with suppress(Exception):  # it cannot be pickled, so its fields are all there is
                return self._reduced(thing, fields, *self._hook)
        elif not fields and not self._users:
            with suppress(Exception):  # compiled classes may only say how to make them again
                return self._reduced(thing, fields, "__reduce_ex__", object.__reduce_ex__)
        return Parts(self._label, dotted(fields))

    def _fields(self, thing: Any) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        with suppress(AttributeError, TypeError):
            fields.update(object.__getattribute__(thing, "__dict__"))
        for name, slot in self._slots.items():
            with suppress(AttributeError, TypeError):
                fields[name] = slot.__get__(thing)
        return {name: value for name, value in fields.items() if name not in self._cached}

    def _only_added(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name in self._added}

    def _known(self, thing: Any) -> list[Any] | None:
        if self._content is not None:
            with suppress(Exception):  # such as a closed file, or a sparse tensor
                return self._content(thing)
        return [] if any(thing is shared for shared in _shared_generators()) else None

    def _reduced(self, thing: Any, fields: dict[str, Any], name: str, hook: Any) -> Parts:
        told = hook(thing, 4) if name == "__reduce_ex__" else hook(thing)
        if name == "__getstate__":
            told = None, (), told
        if type(told) is str:  # the name of a global, such as a function behind a cache
            return Parts((self._label, told), dotted(fields))
        make, arguments, state, items, pairs = (*told, None, None, None)[:5]
        rest = [make, arguments, list(items or ()), list(pairs or ())]
        if type(state) is dict and all(type(key) is str for key in state):
            state = {key: value for key, value in state.items() if key not in self._cached}
            fields = fields | state if self._users else state
            return Parts(self._label, [*dotted(fields), *_inner(rest)])
        return Parts(self._label, [*dotted(fields if self._users else {}), *_inner([*rest, state])])


def _is_in_python(kind: type) -> bool:
    made = vars(kind).get("__new__")
    mutable = kind.__flags__ & (ON_HEAP | _IMMUTABLE) == ON_HEAP
    return mutable and not has_type(made, BuiltinFunctionType)


def _shared_generators() -> Iterator[object]:
    """Those behind `random.random` and `numpy.random.rand`, which each process seeds anew."""
    yield vars(random)["_inst"]
    if numpy := sys.modules.get("numpy.random.mtrand"):
        yield vars(numpy).get("_rand")


def _container(thing: Any, divide: bool) -> Parts | None:
    """Of a built-in type or a subclass. Each is copied at once, as the job may be changing it."""
    if has_type(thing, dict):
        base: Any = OrderedDict if has_type(thing, OrderedDict) else dict
        flat = list(chain.from_iterable(base.items(thing)))
        parts = [(INNER, _not_by_default(thing, flat))] if type(thing) is defaultdict else []
        if divide:
            return Parts(None, [*parts, *_divided(flat, 2)])
        for at, key in enumerate(flat[: 2 * _FIRST_ITEMS : 2]):
            if type(key) is str and len(key) < 100:
                parts.append((f"[{key!r}]", flat[2 * at + 1]))
                flat[2 * at + 1] = None
        return Parts(None, parts, flat, is_coarse=len(flat) > 0)
    for base in list, tuple:
        if has_type(thing, base):
            items = list(base.__iter__(thing))
            if divide:
                return Parts(None, _divided(items, 1))
            parts = [(f"[{at}]", item) for at, item in enumerate(items[:_FIRST_ITEMS])]
            return Parts(None, parts, items[_FIRST_ITEMS:], is_coarse=len(items) > 0)
    for base in set, frozenset:
        if has_type(thing, base):
            return Parts(None, (), list(base.__iter__(thing)), unordered=True)
    for base in str, bytes, int, float, complex:
        if has_type(thing, base):
            return Parts(None, (), base.__getnewargs__(thing))
    return None


def _divided(flat: list[Any], width: int) -> list[tuple[str, Any]]:
    """A list's items, or a dict's keys and values, so that a tally does not hide its neighbours.

    The middle of a large one is in blocks. Its end is not, since that is where it grows.
    """

    def named(start: int, stop: int) -> Iterator[tuple[str, Any]]:
        for at in range(start, stop):
            key = flat[2 * at] if width == 2 else at
            if (type(key) is str and len(key) < 100) or (type(key) is int and abs(key) < 2**64):
                yield f"[{key!r}]", flat[width * at + width - 1]
            else:
                yield f"{INNER}{at}", (key, flat[2 * at + 1])

    count = len(flat) // width
    head = min(count, _NAMED_ITEMS)
    tail = count - (count - head) % _BLOCK_ITEMS
    blocks = [
        (f"{INNER}{at}+", Buffer(flat[width * at : width * (at + _BLOCK_ITEMS)]))
        for at in range(head, tail, _BLOCK_ITEMS)
    ]
    return [*named(0, head), *blocks, *named(tail, count)]


def _not_by_default(table: defaultdict[Any, Any], flat: list[Any]) -> list[Any]:
    """Merely to read such a table adds to it. The rest of it still counts."""
    make = table.default_factory
    constants = make.__code__.co_consts if type(make) is FunctionType else ()
    return [
        (key, value)
        for key, value in zip(flat[::2], flat[1::2], strict=True)
        if not (type(value) is make and make in _EMPTY_AT_FIRST and not value)
        and not any(value is constant for constant in constants)
    ]
