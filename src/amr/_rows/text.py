"""Python's values as JSON has them, and as text."""

import json
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Container, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from amr._base.unloaded import is_a
from amr._fields.fields import none_if_na

_json = json.JSONEncoder(ensure_ascii=False).encode
_AS_THEY_ARE = {type(None), str, int, bool}


def cell(value: Any) -> str:
    """Text as it is, nothing for `None`, and anything else as JSON has it."""
    kind = type(value)
    if kind is str:
        return value  # type: ignore[no-any-return]
    if kind is int or (kind is float and math.isfinite(value)):
        return repr(value)
    value = simpler(value)
    if not isinstance(value, float):  # a cell, unlike JSON, can say NaN
        value = for_json(value)
    return "" if value is None else value if type(value) is str else _json(value)


def for_json(value: Any) -> Any:
    """The value in JSON's own types, all the way down."""
    value = simpler(value)
    if type(value) in _AS_THEY_ARE:
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return list(map(for_json, value))
    if isinstance(value, dict):
        items = (value if set(map(type, value)) == {str} else named(value)).items()
        return {name: v if type(v) in _AS_THEY_ARE else for_json(v) for name, v in items}
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value / timedelta(seconds=1)
    if isinstance(value, Decimal):
        return str(value)
    if is_numpy(value) and value.dtype.kind in "mM":
        return str(value) if value.dtype.kind == "M" else value.item() / 10**9
    raise TypeError(
        f"a {type(value).__name__} has no text form here; convert it in the reducer, "
        "or pass format=lambda key, value: ..."
    )


_BASES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
}
_SIMPLE = {type(None), bool, str, int, float, list, tuple, dict}


def simpler(value: Any) -> Any:
    """What a file holds in place of a type that no format has. Its items are left as they are."""
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, Enum):
        return simpler(value.value)
    for base, convert in _BASES.items():
        if isinstance(value, base):
            return convert(value)
    is_fraction = is_a(value, "fractions", "Fraction")
    if is_fraction or isinstance(value, os.PathLike) or is_a(value, "uuid", "UUID"):
        return str(value)
    if is_a(value, "pydantic.networks", "AnyUrl"):
        return str(value)
    if is_model(value):
        return simpler(value.model_dump())
    if isinstance(value, (set, frozenset)):
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=repr)
    if isinstance(value, (deque, range)):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if is_numpy(value):
        return _from_numpy(value)
    return none_if_na(value)


def is_model(value: Any) -> bool:
    return is_a(value, "pydantic.main", "BaseModel")


def is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.generic, numpy.ndarray))


def _from_numpy(value: Any) -> Any:
    """A time with nanoseconds, which Python's types cannot hold, stays numpy's."""
    kind = value.dtype.kind
    if value.ndim:
        return list(value) if kind in "mM" else value.tolist()
    if kind in "mM" and isinstance(value.item(), int):
        micros = value.astype(f"{kind}8[us]")
        return micros.item() if micros == value else value.astype(f"{kind}8[ns]")
    return float(value) if kind == "f" else value.item()


def named(mapping: Mapping[Any, Any], taken: Container[str] = ()) -> dict[str, Any]:
    """The same items under names that are text, differ from each other, and are not `taken`."""
    result: dict[str, Any] = {}
    for name, value in mapping.items():
        text = "null" if name is None else cell(name)
        if text in taken or (type(name) is not str and (text in mapping or text in result)):
            text = unused(text, taken, mapping, result)
        result[text] = value
    return result


def unused(name: str, *taken: Container[str]) -> str:
    """The first of `name`, `name_2`, `name_3`, ... that is not taken."""
    candidate, number = name, 1
    while any(candidate in names for names in taken):
        number += 1
        candidate = f"{name}_{number}"
    return candidate
