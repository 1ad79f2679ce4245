"""Running a query's job, and sending its results where the flags say."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

from amr._api import stream
from amr._base.errors import Error
from amr._cli.printing import Printer, largest, print_all
from amr._cli.query import Query
from amr._executors.dask.cluster import DaskExecutor
from amr._formats.registry import WRITERS, writer_for
from amr._model.job import Job, as_job
from amr._model.sources import items
from amr._rows.shape import Shape
from amr._stats.stats import Stats

_CONNECT_TIMEOUT = 5  # seconds


async def answer(
    query: Query, options: dict[str, Any], given: dict[str, Any], stdout: IO[bytes]
) -> Stats:
    printed, ranked = given.get("output", "-") == "-", bool(given.keys() & {"top", "sort"})
    if printed and WRITERS[given.get("format", "tsv")].imported().typed:
        raise ValueError(f"{given['format'].title()} is written to a file; add --output")
    # Windows are printed as they close, unless they make one table on a terminal.
    closing = "window" in query.job.options and not ("window" in given and stdout.isatty())
    eager = not ranked and (closing or query.job.reducer is None or "ordered" in given)
    # Where results are printed as they come, a bar would be drawn through them.
    shares_screen = printed and eager and stdout.isatty()
    progress = sys.stderr.isatty() and not shares_screen and "follow" not in given
    async with _cluster(given.get("cluster")) as executor:
        job = as_job(query.job, None, None, {"progress": progress, **options, **executor})
        query = replace(query, job=job)
        if "follow" in given:
            from amr._cli.following import follow

            return await follow(query, given, stdout)
        if ranked:
            return await _ranked(query, given, stdout if printed else None)
        if not printed:
            return await _writer(query.shape, given)(job)
        async with stream(job) as results:
            await print_all(results, Printer(query, given, stdout), eager)
        return results.stats


async def _ranked(query: Query, given: dict[str, Any], stdout: IO[bytes] | None) -> Stats:
    write = None if stdout else _writer(query.shape if query.shape.columns else Shape(), given)
    async with stream(query.job) as results:
        pairs = await largest(results, query, given.get("top"))
    if stdout:
        Printer(query, given, stdout).print(pairs, whole=True)
    if write:
        await write(Job(items(pairs), lambda pair: [pair]))
    return results.stats


def _writer(shape: Shape, given: dict[str, Any]) -> Callable[[Job[Any, Any]], Awaitable[Stats]]:
    from amr._outputs.files import Files, write_to

    writer = writer_for(given.get("format"), given["output"], "keep_formulas" not in given)
    return partial(write_to, Files(given["output"], writer, shape, "overwrite" in given, None))


@asynccontextmanager
async def _cluster(address: str | None) -> AsyncIterator[dict[str, Any]]:
    if address is None:
        yield {}
        return
    try:
        from distributed import Client
    except ImportError:
        raise Error("--cluster needs Dask; install amr with its [dask] extra") from None
    try:
        client = await Client(address, asynchronous=True, timeout=_CONNECT_TIMEOUT)
    except OSError:
        raise Error("no Dask scheduler answers there; check --cluster", address) from None
    try:
        yield {"executor": DaskExecutor(client)}
    finally:
        await client.close()
