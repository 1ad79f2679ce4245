"""Running a query's job, and sending its results where the flags say."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import IO, Any

from amr._api import stream
from amr._base.errors import Error
from amr._cli.printing import Printer
from amr._cli.query import Query
from amr._executors.dask.cluster import DaskExecutor
from amr._formats.registry import WRITERS, writer_for
from amr._model.job import Job, as_job
from amr._model.sources import items
from amr._rows.shape import Shape
from amr._stats.stats import Stats

_CONNECT_TIMEOUT = 5  # seconds


async def answer(query: Query, given: dict[str, Any], stdout: IO[bytes]) -> Stats:
    printed = given.get("output", "-") == "-"
    if printed and WRITERS[given.get("format", "tsv")].imported().typed:
        raise ValueError(f"{given['format'].title()} is written to a file; add --output")
    if "follow" in given and not printed:
        raise ValueError("--follow never has a last result to write; redirect what it prints")
    # Windows are printed as they close, unless they make one table on a terminal.
    closing = query.job.options.get("window") and not ("window" in given and stdout.isatty())
    eager = not query.is_ranked and bool(closing or query.job.reducer is None or "ordered" in given)
    # Where results are printed as they come, a bar would be drawn through them.
    shares_screen = printed and eager and stdout.isatty()
    progress = sys.stderr.isatty() and not shares_screen and "follow" not in given
    async with _cluster(given.get("cluster")) as executor:
        options = {"progress": given.get("progress", progress), **executor}
        job = as_job(query.job, None, None, options)
        query = replace(query, job=job)
        if "follow" in given:
            from amr._cli.following import follow

            return await follow(query, given, stdout)
        if not printed:
            return await _write(query, given)
        printer = Printer(query, given, stdout)
        async with stream(job) as results:
            if query.is_ranked:
                printer.print(await query.ranked(results), whole=True)
            else:
                await printer.print_all(results, eager)
        return results.stats


async def _write(query: Query, given: dict[str, Any]) -> Stats:
    from amr._outputs.files import Files

    writer = writer_for(given.get("format"), given["output"], "keep_formulas" not in given)
    shape = Shape() if query.is_ranked and not query.shape.columns else query.shape
    files = Files(given["output"], writer, shape, "overwrite" in given, None)
    if not query.is_ranked:
        return await files.write(query.job)
    async with stream(query.job) as results:
        pairs = await query.ranked(results)
    await files.write(Job(items(pairs), lambda pair: [pair]))
    return results.stats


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
