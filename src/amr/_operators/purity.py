"""Whether a source's steps are sure to give equal results for equal arguments.

Only then may the column path remember a result, or call a function twice for one row. So all that
the functions can reach is walked, and each part must be known to be steady: data that their code
does not change, and what only computes in the standard library. Anything else, such as a clock or
a compiled package, has the functions called for every record in turn, which costs only speed.
"""

import dis
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from inspect import getattr_static, ismethod, isroutine
from itertools import chain, islice
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

_COMPUTING = {
    *("base64", "bisect", "builtins", "calendar", "collections", "datetime", "decimal", "enum"),
    *("fractions", "functools", "hashlib", "html", "ipaddress", "itertools", "json", "math"),
    *("operator", "re", "statistics", "string", "textwrap", "unicodedata", "urllib.parse"),
    *("zlib", "zoneinfo"),
    "amr._cli.conditions",  # the functions of `--where`
}
_PLAIN = {"NoneType", "bool", "int", "float", "str", "bytes", "Decimal", "date", "datetime"}
# Names and operations that are never steady, and those that are not if there is data to change.
_UNSTEADY = {
    *("now", "today", "utcnow", "open", "input", "print", "id", "__next__", "eval", "exec"),
    *("getattr", "setattr", "globals", "vars", "__import__", "IMPORT_NAME", "STORE_GLOBAL"),
    *("STORE_ATTR", "nonlocal"),
}
_CHANGING = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "insort", "pop"),
    *("popitem", "popleft", "remove", "reverse", "rotate", "setdefault", "setitem", "sort"),
    *("subtract", "update", "__setitem__", "STORE_SUBSCR", "DELETE_SUBSCR", "+=", "-=", "|="),
}
# What an object may use although no code names it.
_IMPLIED = {"__call__", "__contains__", "__getattr__", "__getitem__", "__missing__", "__next__"}
_IMPLIED |= {"__func__", "args", "default_factory", "fget", "func", "keywords"}
_ITEMS = 100  # by which a container is judged


def may_vary(functions: Iterable[object]) -> bool:
    """They are judged together, since one may change what another reads."""
    functions, words = list(functions), set[str]()
    while True:  # what an object leads to depends on the names in all the code
        inspection = _Inspection(words)
        if not inspection.is_steady(functions):
            return True
        if inspection.words == words:
            return False
        words = inspection.words


class _Inspection:
    def __init__(self, words: set[str]) -> None:
        self.words = set(words)
        self._logs: list[object] = []  # lists that are only appended to bear on no result

    def is_steady(self, roots: list[object]) -> bool:
        met, queue = dict[int, object](), list(roots)
        for thing in queue:
            if type(thing).__name__ not in _PLAIN and id(thing) not in met:
                met[id(thing)] = thing
                if (parts := self._parts(thing)) is None or self.words & _UNSTEADY:
                    return False
                queue += parts
        if self.words & _CHANGING and any(type(it).__hash__ is None for it in met.values()):
            return False
        return met.keys().isdisjoint(map(id, self._logs))

    def _parts(self, thing: Any) -> Iterable[object] | None:
        """`None` if it is compiled code that may do anything."""
        if hasattr(type(thing), "cache_clear"):  # `functools.cache` gives its first answer for ever
            return ()
        if type(thing) is FunctionType:
            return () if _only_computes(thing) else self._named_by(thing)
        if ismethod(thing):
            return thing.__func__, thing.__self__
        if not (isroutine(thing) and type(thing).__module__ == "builtins" and callable(thing)):
            return chain(_items(thing), self._attributes(thing))
        if isinstance(thing, staticmethod):
            return [thing.__func__]
        self.words.add(thing.__name__)
        if not isinstance(owner := getattr(thing, "__self__", None), ModuleType | None):
            return [owner]  # among whose attributes this method now is
        return () if _only_computes(getattr(thing, "__objclass__", thing)) else None

    def _named_by(self, function: FunctionType) -> Iterator[object]:
        code, known = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not yet assigned
                known[name] = cell.cell_contents
        for word in _words(code):
            name, _, method = word.partition(".")
            thing = known.get(name, function.__globals__.get(name))
            if method and type(thing) is list:
                self._logs.append(thing)
            else:
                self.words.add(method or name)
                yield thing
        yield from function.__defaults__ or ()
        yield from (function.__kwdefaults__ or {}).values()

    def _attributes(self, thing: object) -> Iterator[object]:
        if type(thing) in (tuple, list, dict, set, frozenset):
            return
        is_class = isinstance(thing, type)
        for name in self.words | _IMPLIED | ({"__new__", "__init__"} if is_class else set()):
            found = getattr_static(thing, name, None)
            is_slot = type(found) is MemberDescriptorType and not is_class
            yield getattr(thing, name, None) if is_slot else found


def _only_computes(code: object) -> bool:
    module = str(getattr(code, "__module__", None)).lstrip("_")
    return module in _COMPUTING or module.partition(".")[0] in _COMPUTING


def _items(thing: object) -> Iterable[object]:
    if isinstance(thing, dict):
        return list(islice(dict.values(thing), _ITEMS))
    return list(islice(thing, _ITEMS)) if isinstance(thing, tuple | list | set | frozenset) else ()


@lru_cache(256)
def _words(code: CodeType) -> frozenset[str]:
    """The names and operations in some code and all that is nested in it.

    Where it appends to a variable from outside, the two names are the one word `name.append`.
    """
    words, before = set(), ""
    for step in dis.get_instructions(code):
        is_free = step.opcode in dis.hasfree and step.argval in code.co_freevars
        name = step.argval if is_free or step.opcode in dis.hasname else ""
        if name == "append" and before:
            words.add(f"{before}.append")
            before = ""
            continue
        words |= {before, step.argrepr if step.opname == "BINARY_OP" else step.opname}
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            before = name  # which counts once it is known what follows
        else:
            words.add("nonlocal" if is_free and step.opname == "STORE_DEREF" else name)
            before = ""
    return frozenset(words).union(*(_words(it) for it in code.co_consts if type(it) is CodeType))
