"""Whether a step's function may give different results for the same arguments.

Such a function, as one that samples rows or drops those it has seen, must be called for every
record. Its code is searched for signs of chance or of state, and so is that of the functions of its
own module that it names. A false alarm costs only speed.
"""

import dis
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from amr._base.functions import unwrap

_CHANCE = {"random", "secrets", "urandom", "uuid1", "uuid4"}
_STATE = {"add", "setdefault", "next", "STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "nonlocal"}


def may_vary(function: object) -> bool:
    if isinstance(function, partial):
        return any(map(may_vary, (function.func, *function.args, *function.keywords.values())))
    if not _CHANCE.isdisjoint(_origin(function).split(".")):
        return True
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        function = type(function).__call__
    found = [function] if isinstance(function, FunctionType) else []
    for each in found:
        if (words := _words(each.__code__)) & (_CHANCE | _STATE):
            return True
        for thing in map(unwrap, _named(each, words)):
            if isinstance(thing, FunctionType) and thing.__globals__ is each.__globals__:
                found += [thing] * (thing not in found)
            elif not _CHANCE.isdisjoint(_origin(thing).split(".")):
                return True
    return False


@lru_cache(256)
def _words(code: CodeType) -> frozenset[str]:
    """The names and operations in some code, and in all that is nested in it."""
    words = {*code.co_names}
    for it in dis.get_instructions(code):
        is_nonlocal = it.opname == "STORE_DEREF" and it.argval in code.co_freevars
        words.add("nonlocal" if is_nonlocal else it.opname)
    return frozenset(words).union(*(_words(it) for it in code.co_consts if type(it) is CodeType))


def _named(function: FunctionType, names: frozenset[str]) -> Iterator[Any]:
    yield from (function.__globals__[name] for name in names if name in function.__globals__)
    yield from function.__defaults__ or ()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not yet assigned
            yield cell.cell_contents


def _origin(thing: object) -> str:
    """The dotted name of a module, a function, or else the class of an object or of its method."""
    if isinstance(thing, ModuleType):
        return thing.__name__
    if not callable(thing):
        return str(type(thing).__module__)
    owner = type(getattr(thing, "__self__", thing)).__module__
    return f"{owner}.{getattr(thing, '__module__', '')}.{getattr(thing, '__name__', '')}"
