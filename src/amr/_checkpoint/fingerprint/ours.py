"""amr's own objects, which count by public name and options, so that their code is free to change.

An option that has its default is left out, so a new one voids no work.
"""

import inspect
import sys
from dataclasses import MISSING, fields, is_dataclass
from types import FunctionType
from typing import Any, NamedTuple

from amr._base.functions import unwrap
from amr._base.identity import KNOWN, package_of
from amr._fields.fields import By
from amr._folds.agg import Agg
from amr._folds.base import BuiltIn
from amr._formats.file import File
from amr._kernel.accumulators import layout_of
from amr._model.result import SortedMapping
from amr._model.sources import Reading

STEPS = "start", "add", "merge", "finish"


class Identity(NamedTuple):
    name: str
    options: dict[str, Any]


def is_ours(thing: Any) -> bool:
    """Of a function, a class or an instance."""
    home = thing if type(thing) is FunctionType or issubclass(type(thing), type) else type(thing)
    return package_of(home.__module__) == "amr"


def public_class(kind: type) -> type | None:
    """The nearest among it and its bases that `amr` exports."""
    exported = vars(sys.modules["amr"])
    return next((base for base in kind.__mro__ if exported.get(base.__name__) is base), None)


def name_of_code(code: Any) -> str:
    if code in KNOWN:
        return KNOWN[code][0]
    name: str = ((isinstance(code, type) and public_class(code)) or code).__qualname__
    return name


def options_of(thing: Any) -> dict[str, Any] | None:
    """Those that are set, in order of name. `None` if it is not known by options."""
    found = _options(thing)
    return found and dict(sorted(found.items()))


def _options(thing: Any) -> dict[str, Any] | None:
    kind = type(thing)
    if kind in KNOWN:
        return KNOWN[kind][1](thing)
    if kind is By:
        return {"fields": thing.fields}
    if kind is File:
        return {"path": thing._file.name, "size": thing.size, "version": thing._file.version}
    if kind is Reading:  # credentials come and go, and the named fields follow from the job
        found = _unlike(thing._asdict(), Reading._field_defaults)
        return {name: it for name, it in found.items() if name not in ("storage_options", "named")}
    if issubclass(kind, SortedMapping):
        return {"keys": list(thing), "values": list(thing.values())}
    if issubclass(kind, BuiltIn):
        return arguments_of(thing) | _alterations(thing)
    if is_ours(kind) and public_class(kind) and is_dataclass(kind):
        defaults = {it.name: it.default for it in fields(kind) if not it.name.startswith("_")}
        return _unlike({name: getattr(thing, name) for name in defaults}, defaults)
    return None


def _unlike(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    def is_default(value: Any, default: Any) -> bool:
        return value is default or (type(value) is type(default) and value == default)

    return {
        name: it for name, it in values.items() if not is_default(it, defaults.get(name, MISSING))
    }


def arguments_of(fold: BuiltIn[Any]) -> dict[str, Any]:
    """Those that the constructor of amr's class was given."""
    if (kind := public_class(type(fold))) is Agg:
        return {"folds": fold._arguments}
    assert kind is not None
    defaults = {name: it.default for name, it in inspect.signature(kind).parameters.items()}
    return _unlike(dict(zip(defaults, fold._arguments, strict=False)), defaults)


def _alterations(fold: BuiltIn[Any]) -> dict[str, Any]:
    """The steps that the user has replaced, and the fields of a subclass."""
    kind: Any = public_class(type(fold))
    usual = vars(Agg(**dict(fold._arguments)) if kind is Agg else kind(**arguments_of(fold)))
    intact = layout_of(fold) is fold.add

    def is_usual(name: str, value: Any) -> bool:
        if name not in usual:
            return False
        if name == "finish":
            now, then = unwrap(value), unwrap(usual[name])
            return now is then or (is_ours(now) and is_ours(then))
        return intact or name not in STEPS

    return {f"own {name}": it for name, it in vars(fold).items() if not is_usual(name, it)}
