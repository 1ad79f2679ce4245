"""A job: what to compute, apart from where it runs."""

import inspect
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Generic, TypeAlias, TypeVar, Unpack, overload

from amr._base.errors import brief
from amr._base.functions import name_of
from amr._fields.fields import By, Field
from amr._folds.fold import Fold
from amr._model.options import Options, Settings
from amr._model.result import Result
from amr._model.sources import Inputs, Source, items, lines
from amr._model.tree import Tree
from amr._rows.pairing import How, Pairing, key_names
from amr._rows.shape import Shape

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")
T = TypeVar("T")
V_co = TypeVar("V_co", covariant=True)

Pairs: TypeAlias = Iterable[tuple[K, V]] | None
Mapper: TypeAlias = Callable[
    [Any], Pairs[K, V] | Awaitable[Pairs[K, V]] | AsyncIterable[tuple[K, V]]
]
Yields: TypeAlias = Generator[R, None, None] | AsyncIterator[R]
SourceLike: TypeAlias = "Source | Inputs | Job[Any, Any] | Result[Any, Any]"


class ReducerValues(Iterator[V_co], AsyncIterator[V_co]):
    """For type checkers: a plain reducer is given the one, and an async reducer the other."""


class Job(Generic[K, R]):
    """A source, a mapper, perhaps a reducer, and options. It is computed anew on each use.

    Pass it to a verb, to `amr.join`, or as the source of another job.
    """

    source: Source
    mapper: Callable[[Any], Any] | None  # None only for a join
    reducer: Callable[..., Any] | None
    options: Mapping[str, Any]

    @overload
    def __init__(
        self,
        source: SourceLike,
        mapper: Mapper[K, R],
        reducer: None = None,
        **options: Unpack[Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Job[K, list[T]]",
        source: SourceLike,
        mapper: Mapper[K, V],
        reducer: Callable[[K, ReducerValues[V]], Yields[T]],
        **options: Unpack[Options],
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: SourceLike,
        mapper: Mapper[K, V],
        reducer: Callable[[K, ReducerValues[V]], Awaitable[R]],
        **options: Unpack[Options],
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: SourceLike,
        mapper: Mapper[K, V],
        reducer: Callable[[K, ReducerValues[V]], R],
        **options: Unpack[Options],
    ) -> None: ...
    def __init__(self, source: Any, mapper: Any, reducer: Any = None, **options: Any) -> None:
        source = _as_source(source)
        if isinstance(source, JoinSource):
            if isinstance(reducer, Fold | Tree):
                kind = "fold" if isinstance(reducer, Fold) else "tree"
                raise TypeError(
                    f"a {kind} takes one side's values; a join's reducer takes them all"
                )
            if not isinstance(reducer, Pairing):
                _check_function("reducer", reducer, ["key", *["values"] * len(source.sides)])
        else:
            _check_function("mapper", mapper, ["record"])
            if reducer is not None and not isinstance(reducer, Fold):
                function = reducer.combine if isinstance(reducer, Tree) else reducer
                _check_function("reducer", function, ["key", "values"])
        Settings(options)
        vars(self).update(
            source=source, mapper=mapper, reducer=reducer, options=MappingProxyType(options)
        )

    def batched(self, n: int) -> Source:
        """A source of lists of up to `n` of its `(key, value)` pairs."""
        return JobSource(self).batched(n)

    def rows(self, key_columns: Sequence[str] | None = None) -> Source:
        """A source of its rows: the dicts that `Result.rows(key_columns)` would give.

        amr.Job(totals.rows().where(lambda n: n > 9), amr.by("country"), amr.Count())
        """
        return JobSource(self, shape_of(self).keyed(key_columns))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Job cannot be changed; make a new one")

    def __repr__(self) -> str:
        steps = [name_of(step) for step in (self.mapper, self.reducer) if step is not None]
        return f"<amr.Job: {', '.join(steps)}>"


@dataclass(frozen=True)
class JobSource(Source):
    job: Job[Any, Any]
    shape: Shape | None = None  # if its records are rows, and not pairs


@dataclass(frozen=True)
class JoinSource(Source):
    sides: tuple[Job[Any, Any], ...]


@overload
def join(
    *jobs: Job[K, Any], reducer: Callable[..., Yields[R]], **options: Unpack[Options]
) -> Job[K, list[R]]: ...
@overload
def join(
    *jobs: Job[K, Any], reducer: Callable[..., Awaitable[R]], **options: Unpack[Options]
) -> Job[K, R]: ...
@overload
def join(
    *jobs: Job[K, Any], reducer: Callable[..., R], **options: Unpack[Options]
) -> Job[K, R]: ...
@overload
def join(
    *jobs: Job[K, Any], how: How = "inner", **options: Unpack[Options]
) -> Job[K, list[dict[str, Any]]]: ...
def join(*jobs: Any, reducer: Any = None, how: Any = None, **options: Any) -> Job[Any, Any]:
    """A job that pairs up the rows of its sides by key. A key's result is the list of its rows.

    With a reducer, it calls `reducer(key, values_a, values_b, ...)` for every key on any side.
    A side without the key has no values, and is false. The sides can be read in any order.
    """
    if len(jobs) < 2:
        raise TypeError("amr.join takes two or more jobs")
    for job in jobs:
        if not isinstance(job, Job) or job.reducer is not None:
            raise TypeError(
                f"amr.join takes jobs without reducers, not {brief(job)}; "
                "to join its results, pass amr.Job(it, lambda pair: [pair])"
            )
    if reducer is None:
        reducer = Pairing("inner" if how is None else how, _fields_of(jobs))
    elif how is not None:
        raise TypeError("amr.join takes how= or reducer=, not both; a reducer gets every key")
    no_mapper: Any = None
    return Job(JoinSource(jobs), no_mapper, reducer, **options)


def shape_of(job: Job[Any, Any], yielded: bool = False) -> Shape:
    """How the job's results make rows, given whether its reducer yielded."""
    reducer: object = job.reducer
    if isinstance(reducer, Pairing):
        return Shape(reducer.by, repeats=True, several=True, paired=True)
    by = key_names(_fields_of(job.source.sides if isinstance(job.source, JoinSource) else [job]))
    columns = tuple(getattr(reducer, "folds", ())) if isinstance(reducer, Fold) else ()
    # With no reducer, the value is the record. Another reducer may give records too.
    repeats = False if columns or not by else True if reducer is None else None
    return Shape(by, columns, repeats, several=yielded)


def _fields_of(jobs: Iterable[Job[Any, Any]]) -> tuple[tuple[Field, ...] | None, ...]:
    return tuple(job.mapper.fields if isinstance(job.mapper, By) else None for job in jobs)


def as_job(source: Any, mapper: Any, reducer: Any, options: Mapping[str, Any]) -> Job[Any, Any]:
    """The job that a verb's arguments describe. A bare source is a job of its records."""
    if isinstance(source, Source) and mapper is None and reducer is None:
        source, mapper = replace(source, batch=None), By(())
    elif isinstance(source, Job) and mapper is None and reducer is None:
        options = {**source.options, **options}
        source, mapper, reducer = source.source, source.mapper, source.reducer
    return Job(source, mapper, reducer, **options)


def _as_source(source: Any) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, Job):
        return JobSource(source)
    return items(source.items()) if isinstance(source, Result) else lines(source)


def _check_function(role: str, function: Any, parameters: list[str]) -> None:
    if isinstance(function, type) and issubclass(function, Fold):
        name = function.__name__
        raise TypeError(f"the {role} is a class; write amr.{name}(), not amr.{name}")
    wanted = f"a function of ({', '.join(parameters)})"
    if not callable(function):
        raise TypeError(f"the {role} must be {wanted}, not {brief(function)}")
    if any(function is builtin for builtin in (sum, min, max, len, list, set, sorted)):
        raise TypeError(
            f"the {role} must be {wanted}; use a fold such as amr.Sum(), "
            f"or write lambda key, values: {function.__name__}(values)"
        )
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except ValueError:  # it has no signature to check
        pass
    except TypeError as error:
        raise TypeError(f"the {role} {name_of(function)} must be {wanted}: {error}") from None
