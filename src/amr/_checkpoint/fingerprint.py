"""A description of user code that stays the same between runs for as long as the code does."""

import re
from dataclasses import is_dataclass
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any
from uuid import UUID

from amr._model.fold import Fold

_SAID_BY_REPR = (
    *(type(None), bool, int, float, complex, str, bytes, bytearray, range, slice, type(...)),
    *(date, time, timedelta, tzinfo, Decimal, Fraction, UUID, PurePath, Enum),
)


def describe(thing: Any, within: tuple[int, ...] = ()) -> str:
    """Code, and the plain data bound to it. Other objects, such as clients, count by type alone."""
    if id(thing) in within:
        return "..."

    def parts(*items: Any) -> str:
        inner = (describe(item, (*within, id(thing))) for item in items)
        return f"{type(thing).__qualname__}({','.join(inner)})"

    if isinstance(thing, _SAID_BY_REPR) or type(thing).__module__ == "operator":
        return repr(thing)
    match thing:
        case list() | tuple():
            return parts(*thing)
        case dict():
            return parts(*thing.items())
        case set() | frozenset():
            return f"set({sorted(map(parts, thing))})"
        case re.Pattern():
            return parts(thing.pattern, thing.flags)
        case CodeType():
            names = thing.co_names, thing.co_varnames, thing.co_argcount
            return parts(thing.co_code, thing.co_exceptiontable, thing.co_consts, names)
        case FunctionType() if thing.__module__ in (Fold.__module__, "amr._folds.basic"):
            return thing.__name__  # so that tuning a built-in fold does not void checkpoints
        case FunctionType():
            cells = [_contents(cell) for cell in thing.__closure__ or ()]
            return parts(thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells)
        case partial():
            return parts(thing.func, thing.args, thing.keywords)
        case MethodType():
            return parts(thing.__func__, _own_code(thing.__self__), _fields(thing.__self__))
        case BuiltinFunctionType():
            return parts(thing.__qualname__, thing.__self__)
        case type():
            return f"{thing.__module__}.{thing.__qualname__}"
    if callable(thing) or is_dataclass(thing) or isinstance(thing, SimpleNamespace):
        return parts(_own_code(thing), _fields(thing), getattr(thing, "__qualname__", None))
    return parts()


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _own_code(instance: object) -> list[Any]:
    members = (item for kind in type(instance).__mro__ for item in vars(kind).items())
    return [
        (name, member)
        for name, member in members
        if isinstance(member, FunctionType) or not name.startswith("_")
    ]


def _fields(instance: object) -> Any:
    slots = (name for kind in type(instance).__mro__ for name in vars(kind).get("__slots__", ()))
    return getattr(instance, "__dict__", None), [getattr(instance, name, None) for name in slots]
