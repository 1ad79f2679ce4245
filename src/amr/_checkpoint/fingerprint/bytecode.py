"""What compiled code does and which names it uses, apart from where its lines are."""

import dis
import hashlib
import inspect
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

_PADDING = "NOP", "EXTENDED_ARG", "NOT_TAKEN"  # these come and go with the layout of the source
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_KIND = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
_STORES = "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR"
ANY_NAME, ANY_KEY = ".", "["  # among the stores of code that computes where it assigns
_COMPUTED_STORES = {
    **dict.fromkeys(["setattr", "__setattr__", "globals", "vars", "__dict__"], ANY_NAME),
    **dict.fromkeys(["STORE_SUBSCR", "DELETE_SUBSCR", "update", "__setitem__", "|="], ANY_KEY),
    **dict.fromkeys(["pop", "popitem", "clear"], ANY_KEY),
}


class Code(NamedTuple):
    """Of a piece of code and all that is nested in it."""

    digest: str
    reads: list[tuple[str, ...]]  # each global, with the attributes that are taken from it
    imports: list[tuple[str, tuple[str, ...]]]  # the module, with its leading dots, and `from`s
    names: set[str]  # of globals and attributes
    stores: set[str]  # the globals, attributes and variables of closures that it assigns to


@lru_cache(4096)
def study(code: CodeType) -> Code:
    steps = list(_steps(code))
    offsets = [step.offset for step in steps]
    found = Code("", [], [], set(code.co_names), set())
    told: list[Any] = [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount]
    told += [code.co_flags & _KIND, code.co_varnames]
    for at, step in enumerate(steps):
        argument = step.argval
        if step.opcode in _JUMPS:
            argument = bisect_left(offsets, argument)
        elif steps[at + 1 : at + 2] and steps[at + 1].argval == "__firstlineno__":
            argument = None
        elif step.opcode in dis.hasconst and step.arg is not None:
            argument = _constant(code.co_consts[step.arg], found)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            after = (steps[later] for later in range(at + 1, len(steps)))
            taken = takewhile(lambda step: step.opname in ("LOAD_ATTR", "LOAD_METHOD"), after)
            found.reads.append((argument, *(step.argval for step in taken)))
        elif step.opname == "IMPORT_NAME":
            level, members = steps[at - 2].argval, steps[at - 1].argval
            found.imports.append(("." * level + argument, members or ()))
        elif step.opname in _STORES:
            found.stores.add(argument)
        told.append((step.opname, argument, "" if step.opcode in _JUMPS else _flags(step)))
    used = {*code.co_names, *(step.opname for step in steps), *(step.argrepr for step in steps)}
    found.stores.update(_COMPUTED_STORES[word] for word in used & _COMPUTED_STORES.keys())
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        indexes = [bisect_left(offsets, at) for at in (entry.start, entry.end, entry.target)]
        if indexes[0] < indexes[1]:
            told.append((indexes, entry.depth, entry.lasti))
    return found._replace(digest=hashlib.sha256(ascii(told).encode()).hexdigest())


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if step.opname in _PADDING:
            continue
        if step.opcode not in dis.haslocal:
            yield step
            continue
        # Since Python 3.13, two that load or store a variable are one if they share a line.
        kinds = re.split("_(?=LOAD|STORE)", step.opname.replace("_BORROW", ""))
        names = step.argval if kinds[1:] else [step.argval]
        for kind, name in zip(kinds, names, strict=True):
            yield step._replace(opname=kind, arg=None, argval=name)


def _flags(step: dis.Instruction) -> int | None:
    """The argument as a number, where it is not a place in a table that a docstring shifts."""
    return None if step.opcode in dis.hasconst else step.arg


def _constant(value: Any, found: Code) -> Any:
    if isinstance(value, CodeType):
        inner = study(value)
        found.reads.extend(inner.reads)
        found.imports.extend(inner.imports)
        found.names.update(inner.names)
        found.stores.update(inner.stores)
        return "code", inner.digest, [text for text in value.co_consts[:1] if type(text) is str]
    if isinstance(value, tuple):
        return "tuple", [_constant(item, found) for item in value]
    if isinstance(value, frozenset):
        return "set", sorted(ascii(_constant(item, found)) for item in value)
    return ("int", hex(value)) if type(value) is int else value  # decimal has a length limit
