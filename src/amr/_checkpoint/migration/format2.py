"""Format 2's digests, which are today's but for the rules here, and its classes. This must not
change.

It saw little of a library's clients and pydantic models, named only the first items of a dict or
a list, and knew amr's own objects by their private fields, as they then were.
"""

from collections.abc import Mapping
from types import FunctionType
from typing import Any, NamedTuple

from amr._base.functions import unwrap
from amr._base.identity import KNOWN, known_as, package_of
from amr._checkpoint.editions import Subject
from amr._checkpoint.fingerprint.anatomy import INNER, Anatomy, Parts, dotted
from amr._checkpoint.fingerprint.ours import (
    STEPS,
    Identity,
    arguments_of,
    is_ours,
    name_of_code,
    options_of,
    public_class,
)
from amr._checkpoint.fingerprint.reach import Reach
from amr._fields.fields import By, Grouping
from amr._folds.base import BuiltIn
from amr._kernel.accumulators import layout_of
from amr._model.result import SortedMapping

_MODEL = "model", "model_id", "model_name"  # all that counted of a client
_READING = (
    *("format", "encoding", "errors", "located", "max_record", "delimiter", "skip", "names"),
    *("quoting", "escape", "ragged", "decimal", "columns", "called", "follow"),
)
_PARAMETERS: dict[str, dict[str, Any]] = {  # with their defaults. Any other fold had a field.
    "CountDistinct": {"field": None, "exact": True},
    "Quantile": {"q": None, "field": None},
    "Min": {"field": None, "key": None},
    "Max": {"field": None, "key": None},
    "TopK": {"k": None, "key": None},
}
_UNKNOWN = Parts(None, counts=False)


class Dialect2(NamedTuple):
    delimiter: str
    quoting: bool
    escape: str | None
    spaced: bool
    encoding: str


class Header2(NamedTuple):
    names: tuple[str, ...]
    dialect: Dialect2


class Times2(NamedTuple):
    pairs: dict[int, int]  # by window
    late: int
    latest: int  # in microseconds
    form: str


# For the private classes that its entries name.
STAND_INS = {"Dialect": Dialect2, "Header": Header2, "Times": Times2}


def arguments(fold: BuiltIn[Any]) -> tuple[Any, ...]:
    """An option that came later makes it a fold that nothing was saved under."""
    name, given = name_of_code(public_class(type(fold))), arguments_of(fold)
    if name == "Agg":
        return tuple(given["folds"])
    if name == "Quantile":  # its states were of either kind
        given.pop("exact", None)
    return tuple((_PARAMETERS.get(name, {"field": None}) | given).values())


def _fields_of_mapper(name: str, options: dict[str, Any]) -> dict[str, Any]:
    keys, wanted = options["fields"], options.get("wanted", [])
    if name == "ByPath":
        return {"fields": keys, "_keys": list(keys), "_wanted": wanted}
    if name == "ByPosition":
        return {
            "fields": keys,
            "_keys": [int(key) - 1 for key in keys],
            "_wanted": [(field, int(field) - 1) for field in wanted],
            "_width": max(map(int, [*keys, *wanted]), default=0),
            "delimiter": options["delimiter"],
        }
    return options


class _Anatomy2(Anatomy):
    def shape(self, thing: Any, divide: bool) -> Parts:
        fields = self._fields(thing)
        if issubclass(self._kind, BuiltIn):
            return self._fold(thing, fields)
        if issubclass(self._kind, SortedMapping):
            return Parts(self._label, [(f"{INNER}0", [*thing]), (f"{INNER}1", [*thing.values()])])
        if issubclass(self._kind, Grouping) and (options := options_of(thing)) is not None:
            return Parts(self._label, dotted(_fields_of_mapper(name_of_code(self._kind), options)))
        if not is_ours(self._kind) or (public := public_class(self._kind)) is None:
            return _UNKNOWN if is_ours(self._kind) else self._state(thing, fields, False)
        shape = self._state(thing, fields, False)
        return shape._replace(counts=self._service or public.__name__ in ("Fold", "Located"))

    def _fold(self, fold: Any, fields: dict[str, Any]) -> Parts:
        if not self._users and layout_of(fold) is fold.add:
            return Parts(self._label, [(f"{INNER}0", arguments(fold))])
        own = {
            name: value
            for name, value in (fields | {"_arguments": arguments(fold)}).items()
            if name not in STEPS or not _could_be_ours(unwrap(value))
        }
        # Its class is named here, since its own digest had the steps of amr's in it.
        return Parts(self._label, dotted(own), counts=False)

    def _only_added(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in fields.items()
            if name in self._added or (name in _MODEL and type(value) is str)
        }


def _could_be_ours(step: Any) -> bool:
    home = getattr(step, "__module__", None) or type(step).__module__
    return package_of(home) in ("amr", "builtins", "_operator", "heapq")


class Reach2(Reach):
    anatomy = _Anatomy2
    most_names = 2000

    def is_secret(self, name: str, value: Any) -> bool:
        return False

    def shape(self, thing: Any, divide: bool = False) -> Parts:
        if type(thing) is FunctionType and is_ours(thing) and thing not in KNOWN:
            return _UNKNOWN if thing.__name__.startswith("_") else super().shape(thing)
        return super().shape(thing)


def roots_as_released(roots: Mapping[str, Any]) -> dict[str, Any]:
    roots = dict(roots)
    if source := roots.get("an option of the source"):
        options = dict(source.options)
        batch = options.pop("batch", None)
        options = {name: options[name] for name in _READING if name in options} | options
        roots["an option of the source"] = ascii((options, batch))
    if isinstance(window := roots.get("window="), Identity):
        roots["window="] = tuple(({"size": None, "lateness": 0} | window.options).values())
    return roots


@known_as("ByPresent", lambda it: {"fields": it.fields})
class _ByPresent(By):
    """The mapper of `amr count` over JSON lines, to which a missing field was an error.

    A digest has only its name and its fields.
    """


def counts_json(mapper: object) -> bool:
    """Whether it is today's mapper for that."""
    return type(mapper) in KNOWN and KNOWN[type(mapper)][0] == "ByText"


def subjects_as_released(subject: Subject) -> list[Subject]:
    """Those that its work may have been saved under."""
    roots = roots_as_released(subject.roots)
    subjects = [subject._replace(roots=roots)]
    if counts_json(mapper := roots.get("the mapper")):
        assert isinstance(mapper, By)
        subjects.append(subject._replace(roots=roots | {"the mapper": _ByPresent(mapper.fields)}))
    return subjects
