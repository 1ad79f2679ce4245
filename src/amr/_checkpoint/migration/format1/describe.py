"""How format 1 described code, from which its entries' names were made. This must not change.

amr's own classes have changed since, so they are described as they were. One that uses something
that format 1 did not have gets a description that no entry was saved under.
"""

import heapq
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any
from uuid import UUID

from amr._base.functions import unwrap
from amr._base.identity import KNOWN
from amr._checkpoint.fingerprint.ours import STEPS, name_of_code, options_of
from amr._checkpoint.migration import format2
from amr._folds.base import BuiltIn
from amr._folds.basic import Count, Sum
from amr._folds.fold import Fold
from amr._model.sources import Reading
from amr._operators.program import Step

_SAID_BY_REPR = (
    *(type(None), bool, int, float, complex, str, bytes, bytearray, range, slice, type(...)),
    *(date, time, timedelta, tzinfo, Decimal, Fraction, UUID, PurePath, Enum),
)
_READING = (
    *("format", "encoding", "errors", "storage_options"),
    *("located", "max_record", "delimiter", "skip"),
)


@dataclass
class _Said:
    """Stands for something whose description is known. A fold's function counted by its name."""

    text: str

    def __call__(self, *arguments: Any) -> None:
        """So that it can stand in a `partial`."""


_SAME, _NOTHING = _Said("_same"), _Said("_nothing")
_STEPS: dict[str, tuple[Any, ...]] = {
    "Sum": (_NOTHING, _Said("_add"), operator.add, _SAME),
    "Count": (int, _Said("_count"), operator.add, _SAME),
    "Min": (_NOTHING, partial(_Said("_pick"), min), min, _SAME),
    "Max": (_NOTHING, partial(_Said("_pick"), max), max, _SAME),
    "Mean": tuple(map(_Said, ["_no_mean", "_add_to_mean", "_merge_means", "_divide"])),
    "Distinct": (dict, _Said("_note"), operator.ior, list),
    "Collect": (list, _Said("_append"), operator.iadd, _SAME),
}
_METHODS = {  # of each fold and its bases below `Fold`
    **dict.fromkeys(["Count", "Mean"], ("__init__",)),
    **dict.fromkeys(["Sum", "Min", "Max", "TopK", "Distinct"], ("__init__", "__call__")),
    "Collect": ("__init__", "__call__", "__call__"),
}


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
        case _Said():
            return thing.text
        case Reading():
            later = [item for item in (options_of(thing) or {}).items() if item[0] not in _READING]
            return parts(*(getattr(thing, name) for name in _READING), *later)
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
        case FunctionType() if _is_ours(thing) and name_of_code(thing) == "_same":
            return _SAME.text
        case FunctionType() if _is_ours(thing) and name_of_code(thing) == "_itself":
            return parts((lambda value: value).__code__, None, None, [])  # sort_values=True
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
        case Fold():
            return parts(_fold_code(thing), (_fold_fields(thing), _fields(thing)[1]), None)
    if callable(thing) or is_dataclass(thing) or isinstance(thing, SimpleNamespace):
        return parts(_own_code(thing), _fields(thing), getattr(thing, "__qualname__", None))
    return parts()


def _is_ours(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("amr.")


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _members(kind: type) -> list[Any]:
    return [
        (name, member)
        for name, member in vars(kind).items()
        if isinstance(member, FunctionType) or not name.startswith("_")
    ]


def _own_code(instance: object) -> list[Any]:
    return [member for kind in type(instance).__mro__ for member in _members(kind)]


def _fields(instance: object) -> Any:
    slots = (name for kind in type(instance).__mro__ for name in vars(kind).get("__slots__", ()))
    return getattr(instance, "__dict__", None), [getattr(instance, name, None) for name in slots]


def built_in(fold: Fold[Any]) -> str:
    """The name of the class of amr's that a fold is, or is derived from."""
    return next(kind.__name__ for kind in type(fold).__mro__ if _is_ours(kind))


def _fold_code(fold: Fold[Any]) -> list[Any]:
    members: list[Any] = []
    for kind in type(fold).__mro__:
        if not _is_ours(kind):
            members += _members(kind)
        elif kind is Fold:
            members += [(name, _Said(name)) for name in ("__init__", "__call__", "__repr__")]
        elif kind.__name__ == built_in(fold):
            members += [(name, _Said(name)) for name in _METHODS.get(kind.__name__, ())]
    return members


def _fold_fields(fold: Fold[Any]) -> dict[str, Any]:
    name = built_in(fold)
    arguments: Any = format2.arguments(fold) if isinstance(fold, BuiltIn) else ()
    # The underscored fields of amr's own folds came later; a subclass's are the user's.
    fields = {
        field: value
        for field, value in vars(fold).items()
        if field in STEPS or not (_is_ours(type(fold)) or field == "_arguments")
    }
    if name == "Fold":
        return fields
    if name == "TopK":
        k, key = arguments
        steps: tuple[Any, ...] = (
            list,
            partial(_Said("_add_to_top"), k, key),
            partial(_Said("_merge_tops"), k, key),
            partial(heapq.nlargest, k, key=key),
        )
    elif name in _STEPS and all(argument is None for argument in arguments):
        steps = _STEPS[name]
    else:
        return {**fields, "arguments": arguments}
    for field, step in zip(STEPS, steps, strict=True):
        now = unwrap(fields.get(field))
        if not isinstance(now, FunctionType) or _is_ours(now) or now is heapq.nlargest:
            fields[field] = step  # unless the user has put a function in its place
    return fields


def as_released(step: Step) -> Step:
    """`amr wordcount` and `amr count` gave the same states by other code. No other job differs."""
    mapper: Any = step.mapper
    function = mapper.func if isinstance(mapper, partial) else type(mapper)
    name = KNOWN[function][0] if function in KNOWN else ""
    if name == "count_words":
        return step._replace(mapper=partial(_count_words, *mapper.args), batch=None)
    if not (name or step.reading.called) or type(step.combiner) is not Count:
        return step
    (field,) = mapper.fields
    if name == "ByPosition":
        former = partial(_count_position, int(field), mapper.delimiter)
    else:
        former = partial(_count_field, field)
    return step._replace(mapper=former, combiner=Sum(), reading=step.reading._replace(called=()))


# The three mappers below are never called: an entry's name is made from their bytecode, which only
# the running Python can give.
words_in: Any = None  # of these, the bytecode has only the names
cell: Any = None
_pick: Any = None
FieldError: Any = None


def _count_words(lower: bool, line: str) -> Iterator[tuple[str, int]]:
    for word in words_in(line, lower):
        yield word, 1


def _count_position(position: int, delimiter: str | None, line: str) -> list[tuple[str, int]]:
    if not line.strip():
        return []
    fields = line.split(delimiter)
    if position > len(fields):
        raise FieldError(f"there is no field {position}; the line has {len(fields)}")
    return [(fields[position - 1], 1)]


def _count_field(field: str, record: Any) -> list[tuple[Any, int]]:
    value = _pick(field, record)
    return [(cell(value) if isinstance(value, (bool, list, dict)) else value, 1)]
