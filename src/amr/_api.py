"""The verbs. Each takes a source, a mapper and a reducer, or a `Job` in their place."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, Unpack, overload

from amr._base.checks import StrPath, check_count
from amr._base.functions import is_async
from amr._base.waits import load
from amr._folds.fold import Fold
from amr._model.job import (
    Job,
    JobSource,
    Mapper,
    ReducerValues,
    SourceLike,
    Yields,
    as_job,
    shape_of,
)
from amr._model.options import Options
from amr._model.result import Result
from amr._model.sources import Source
from amr._model.target import SqlTable, Target
from amr._outputs.live import Live
from amr._outputs.stream import Stream
from amr._plan import Wanted, compile_plan, may_not_end, origin_of
from amr._rows.shape import Shape
from amr._stats.stats import Stats

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")


@overload
async def run(
    source: Job[K, R], mapper: None = None, reducer: None = None, **options: Unpack[Options]
) -> Result[K, R]: ...
@overload
async def run(
    source: SourceLike,
    mapper: Mapper[K, V],
    reducer: Callable[[K, ReducerValues[V]], Yields[R]],
    **options: Unpack[Options],
) -> Result[K, list[R]]: ...
@overload
async def run(
    source: SourceLike,
    mapper: Mapper[K, V],
    reducer: Callable[[K, ReducerValues[V]], Awaitable[R]],
    **options: Unpack[Options],
) -> Result[K, R]: ...
@overload
async def run(
    source: SourceLike,
    mapper: Mapper[K, V],
    reducer: Callable[[K, ReducerValues[V]], R],
    **options: Unpack[Options],
) -> Result[K, R]: ...
async def run(source: Any, mapper: Any = None, reducer: Any = None, **options: Any) -> Any:
    """Run a job, and return all its results as a mapping in key order.

        totals = await amr.run(amr.csv("orders.csv"), amr.by("country"), amr.Sum("cents"))
        print(totals["FR"], totals.top(3))

    They must fit in memory; `stream` and `write` have no such limit. Cancelling stops the work
    and leaves nothing behind, once the calls that are running on threads have returned.
    """
    job = as_job(source, mapper, reducer, options)
    if job.reducer is None:
        raise TypeError(
            "amr.run needs a reducer, such as amr.Collect(); amr.stream gives the pairs themselves"
        )
    plan = compile_plan(job, Wanted.AT_THE_END)
    await load("amr._outputs.result")
    from amr._outputs.result import in_memory

    return await in_memory(plan)


@overload
def stream(
    source: Job[K, R], mapper: None = None, reducer: None = None, **options: Unpack[Options]
) -> Stream[K, R]: ...
@overload
def stream(
    source: Source, mapper: None = None, reducer: None = None, **options: Unpack[Options]
) -> Stream[tuple[()], Any]: ...
@overload
def stream(
    source: SourceLike, mapper: Mapper[K, R], reducer: None = None, **options: Unpack[Options]
) -> Stream[K, R]: ...
@overload
def stream(
    source: SourceLike,
    mapper: Mapper[K, V],
    reducer: Callable[[K, ReducerValues[V]], Yields[R]],
    **options: Unpack[Options],
) -> Stream[K, list[R]]: ...
@overload
def stream(
    source: SourceLike,
    mapper: Mapper[K, V],
    reducer: Callable[[K, ReducerValues[V]], Awaitable[R]],
    **options: Unpack[Options],
) -> Stream[K, R]: ...
@overload
def stream(
    source: SourceLike,
    mapper: Mapper[K, V],
    reducer: Callable[[K, ReducerValues[V]], R],
    **options: Unpack[Options],
) -> Stream[K, R]: ...
def stream(source: Any, mapper: Any = None, reducer: Any = None, **options: Any) -> Any:
    """A job's `(key, value)` results in key order, computed no faster than they are read.

        async with amr.stream(amr.csv("orders.csv"), amr.by("country"), amr.Count()) as results:
            async for country, count in results:
                print(country, count)

    With no reducer, the mapper's pairs in input order, as they come; with no mapper either,
    `((), record)`. Use it with `async with` if you may `break`, so that the job has stopped when
    the block ends.
    """
    return Stream(compile_plan(as_job(source, mapper, reducer, options), Wanted.AS_READY))


async def write(
    source: SourceLike,
    mapper: Mapper[Any, Any] | None = None,
    reducer: Callable[[Any, Any], Any] | None = None,
    *,
    to: StrPath,
    format: Literal["jsonl", "tsv", "csv", "parquet"] | Callable[[Any, Any], str] | None = None,
    key_columns: Sequence[str] | None = None,
    order_by: str | Sequence[str] | None = None,
    overwrite: bool = False,
    escape_formulas: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Stats:
    """Write a job's results, a `Result` or a source's records to a file, or one per `{partition}`.

        report = amr.Job(amr.csv("orders.csv"), amr.by("country"), amr.Agg(n=amr.Count()))
        await amr.write(report, to="report.parquet", order_by="-n")

    One for each partition is faster, since workers write them at once. No file appears until all
    are complete, so a job that fails or is cancelled leaves what was there as it was.
    """
    job, shape, result = _rows_of(source, mapper, reducer, key_columns, options)
    await load("amr._outputs.files")
    from amr._formats.registry import WRITERS, writer_for
    from amr._operators.order import RowOrder
    from amr._outputs.files import Files

    await load(*(writer.module for writer in WRITERS.values()))
    path, reading = os.fspath(to), _origin(job).reading
    order = RowOrder.of(order_by, reading.decimal + (reading.thousands or "")) if order_by else None
    writer = writer_for(format, path, escape_formulas)
    stats = await Files(path, writer, shape, overwrite, storage_options, order).write(job)
    if result is not None:
        stats.keys = stats.stages[-1].keys = len(result)
    return stats


async def sync(
    source: SourceLike,
    mapper: Mapper[Any, Any] | None = None,
    reducer: Callable[[Any, Any], Any] | None = None,
    *,
    to: SqlTable | Target,
    key: str | Sequence[str] | None = None,
    key_columns: Sequence[str] | None = None,
    **options: Unpack[Options],
) -> Stats:
    """Make a target equal to the rows that `write` would give, by writing only what differs.

        await amr.sync(amr.csv("orders.csv"), to=amr.sql("sqlite:///app.db", "orders"), key="order")

    `key` names the columns that tell rows apart, by default the job's key columns. Only rows that
    a sync wrote are deleted, and none after failed records or a `head`. Over followed input it runs
    until it is cancelled. Cancelling may leave some rows written; the next run does the rest.
    """
    methods = (getattr(to, name, None) for name in ("upsert", "delete"))
    if not isinstance(to, SqlTable) and not all(it and is_async(it) for it in methods):
        raise TypeError(
            "to= takes amr.sql(url, table), or an object with `async def upsert(rows)` and "
            f"`async def delete(keys)`, not a {type(to).__name__}"
        )
    job, shape, _ = _rows_of(source, mapper, reducer, key_columns, options)
    if key is None:
        rows = job.source.shape if isinstance(job.source, JobSource) else None
        key = (rows if rows and isinstance(source, Source) and mapper is None else shape).key_names
    names = (key,) if isinstance(key, str) else tuple(key)
    if not names or not all(isinstance(it, str) for it in names) or len({*names}) < len(names):
        raise ValueError('key= must name the columns that tell rows apart, as in key=["id"]')
    is_followed = origin_of(job.source).reading.follow and may_not_end(job.source)
    endless = Wanted.STATES if isinstance(job.reducer, Fold) else Wanted.AS_READY
    plan = compile_plan(job, endless if is_followed else Wanted.AT_THE_END)
    await load("amr._outputs.sync.outputs")
    from amr._outputs.sync.outputs import sync_to

    return await sync_to(to, plan, shape, names)


def _rows_of(
    source: Any, mapper: Any, reducer: Any, key_columns: Any, options: Mapping[str, Any]
) -> tuple[Job[Any, Any], Shape, Result[Any, Any] | None]:
    """The job, the shape of its rows, and the `Result` if it only passes one on."""
    result = source if isinstance(source, Result) and mapper is None and reducer is None else None
    job = as_job(source, mapper if result is None else _as_it_is, reducer, options)
    return job, (shape_of(job) if result is None else result._shape).keyed(key_columns), result


def _origin(job: Job[Any, Any]) -> Source:
    """The source of the first job in its chain."""
    while isinstance(job.source, JobSource):
        job = job.source.job
    return job.source


def _as_it_is(pair: tuple[K, R]) -> list[tuple[K, R]]:
    return [pair]


@overload
def live(
    source: Job[K, R],
    mapper: None = None,
    reducer: None = None,
    *,
    buffer: int = 10,
    **options: Unpack[Options],
) -> Live[K, R]: ...
@overload
def live(
    source: SourceLike,
    mapper: Mapper[K, V],
    reducer: Callable[[K, ReducerValues[V]], R],
    *,
    buffer: int = 10,
    **options: Unpack[Options],
) -> Live[K, R]: ...
def live(
    source: Any, mapper: Any = None, reducer: Any = None, *, buffer: int = 10, **options: Any
) -> Any:
    """A view of a fold's results while the job runs, for use with `async with`.

        orders = amr.csv("orders.csv", follow=True)
        async with amr.live(orders, amr.by("country"), amr.Count()) as view:
            async for country, count in view:
                if count >= 3:
                    break

    Each partition's reducer takes map output from a buffer of `buffer` batches, and the mappers
    wait while one is full. The source may be endless. Every key's state is kept in memory.
    Leaving the block stops the job.
    """
    job = as_job(source, mapper, reducer, options)
    if not isinstance(job.reducer, Fold):
        raise TypeError("amr.live takes a fold, such as amr.Sum(), amr.Collect() or an amr.Fold")
    return Live(compile_plan(job, Wanted.STATES), check_count("buffer", buffer))
