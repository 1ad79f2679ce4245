"""The steps of a source: what `where`, `derive`, `transform` and `head` describe.

A function's parameters name the fields that it is given. Both routes of a map task, by records and
by columns, evaluate this one description.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from amr._base.errors import brief
from amr._base.functions import is_async, name_of, yields_async
from amr._base.identity import known_as
from amr._fields.fields import Field, check_field
from amr._model.batch import Batch


@known_as("field", vars)
@dataclass(frozen=True)
class Argument:
    """The field that a parameter is given."""

    field: Field
    optional: bool = False  # whether the function is called where the field is missing
    default: Any = None


def field(name: Field, default: Any = ...) -> Any:
    """Names a field that is no identifier, as the default of a parameter.

        source.derive(year=lambda day=amr.field("Order Date"): day[:4])

    Like a field of `amr.by`, it may be a dotted path or an index. `default` stands in where the
    field is missing. `derive(day=amr.field("Order Date"))` copies the field.
    """
    check_field(name, "the argument of amr.field")
    return Argument(name) if default is ... else Argument(name, True, default)


@dataclass(frozen=True)
class Computed:
    """A step that calls a function with some fields of each record."""

    function: Callable[..., Any]
    arguments: tuple[Argument, ...]
    keywords: tuple[str, ...]  # of the last parameters, if they take no position
    batch: Batch | None  # if the function takes lists

    def positional(self) -> Callable[..., Any]:
        """The function, taking all its arguments by position."""
        function, names, at = self.function, self.keywords, -len(self.keywords)
        if not names:
            return function
        return lambda *given: function(*given[:at], **dict(zip(names, given[at:], strict=True)))


@known_as("where", vars)
@dataclass(frozen=True)
class Where(Computed):
    def __str__(self) -> str:
        return f"where({name_of(self.function)})"


@known_as("derive", vars)
@dataclass(frozen=True)
class Derive(Computed):
    name: str

    def __str__(self) -> str:
        return f"derive({self.name}={name_of(self.function)})"


@known_as("head", vars)
@dataclass(frozen=True)
class Head:
    n: int

    def __str__(self) -> str:
        return f"head({self.n})"


@known_as("transform", vars)
@dataclass(frozen=True)
class Transform:
    """Its function is given a batch, with a column for each argument or else for each field."""

    function: Callable[[Any], Any]
    arguments: tuple[Argument, ...]

    @property
    def columns(self) -> list[str]:
        return [str(argument.field) for argument in self.arguments]

    def __str__(self) -> str:
        return f"transform({name_of(self.function)})"


RowStep: TypeAlias = Where | Derive | Head | Transform


@known_as("copy")
def _copy(value: Any) -> Any:
    return value


def called(function: Any, verb: str) -> tuple[Any, tuple[Argument, ...], tuple[str, ...], Any]:
    """The fields of a `Computed` for this function."""
    if isinstance(function, Argument):
        return _copy, (function,), (), None
    batch = function if isinstance(function, Batch) else None
    if yields_async(function := batch.function if batch else function):
        raise TypeError(f"in {verb}, {name_of(function)} must return one value, not yield")
    wanted = f"{verb} takes a function whose parameters name fields, such as lambda price: ..."
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise TypeError(f"{wanted}, not {brief(function)}") from None
    arguments, keywords = [], []
    for parameter in parameters:
        name, default = parameter.name, parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{wanted}; {parameter} of {name_of(function)} names none")
        if name in getattr(function, "keywords", ()) and not isinstance(default, Argument):
            continue  # a `partial` has settled it
        if not isinstance(default, Argument):
            default = field(name, ... if default is parameter.empty else default)
        arguments.append(default)
        keywords += [name] * (parameter.kind is parameter.KEYWORD_ONLY)
    if batch and not arguments:
        raise TypeError(f"in a batch, {name_of(function)} needs a parameter that names a field")
    return function, tuple(arguments), tuple(keywords), batch


def hint_for(name: Field, steps: Sequence[RowStep]) -> str:
    """For the error that there is no such field, if it could be meant as the whole record."""
    written = (it for it in steps if isinstance(it, Computed) and inspect.isfunction(it.function))
    if not any(it.arguments == (Argument(name),) for it in written):
        return ""
    return (
        "a function's parameters name fields, not the record: write lambda price: price > 0, "
        "and not lambda row: row['price'] > 0; "
    )


def is_derived(name: Field, steps: Iterable[RowStep]) -> bool:
    """Whether a step makes this field, or the one that it is a part of."""
    names = name, str(name).partition(".")[0]
    return any(
        isinstance(it, Transform) or (isinstance(it, Derive) and it.name in names) for it in steps
    )


def arguments_read(steps: Sequence[RowStep]) -> list[Argument]:
    """Those that come from the source's own records."""
    return [
        argument
        for at, step in enumerate(steps)
        if not isinstance(step, Head)
        for argument in step.arguments
        if not is_derived(argument.field, steps[:at])
    ]


def required_fields(steps: Sequence[RowStep]) -> list[Field]:
    """Those that some record of the source must have, or else a function has a slip in it."""
    return list(dict.fromkeys(it.field for it in arguments_read(steps) if not it.optional))


def async_steps(steps: Sequence[RowStep]) -> dict[int, Where | Derive]:
    """By their positions."""
    computed = ((at, step) for at, step in enumerate(steps) if isinstance(step, Where | Derive))
    return {at: step for at, step in computed if is_async(step.function)}


def for_workers(steps: Sequence[RowStep]) -> tuple[RowStep, ...]:
    """Async functions stay with the caller, and so do the clients that they hold."""
    kept = {at: replace(it, function=_on_loop, batch=None) for at, it in async_steps(steps).items()}
    return tuple(kept.get(at, step) for at, step in enumerate(steps))


async def _on_loop() -> None:
    """Stands for an async function in a worker."""


def leading_count(steps: Sequence[RowStep]) -> int:
    """How many of the steps run in the caller: through the last head or async function."""
    return max(through_last_head(steps), max(async_steps(steps), default=-1) + 1)


def after_transforms(steps: Sequence[RowStep]) -> list[int]:
    """The index after each `transform`, where the steps start afresh from its rows."""
    return [at + 1 for at, step in enumerate(steps) if isinstance(step, Transform)]


def through_last_head(steps: Sequence[RowStep]) -> int:
    """How many of the steps must see all records in order, and so run where the input is read."""
    return max((at + 1 for at, step in enumerate(steps) if isinstance(step, Head)), default=0)
