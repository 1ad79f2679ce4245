"""Results to stdout: a table on a terminal, and otherwise lines in a format."""

import asyncio
import heapq
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from amr._api import stream
from amr._cli.display import Table, escape_controls
from amr._model.errors import Error
from amr._model.job import Job
from amr._model.stats import Stats
from amr._operators.writing import as_lines
from amr._waiting import task_group
from amr._writers.formats import choose_format

_BATCH = 1000


async def print_results(job: Job[Any, Any], given: dict[str, Any], stdout: IO[bytes]) -> Stats:
    render: Callable[[list[Any], list[Any]], bytes]
    if stdout.isatty() and "format" not in given:
        render = Table(stdout, bars="top" in given).lines
    else:
        format = choose_format(given.get("format", "tsv"), "", "keep_formulas" not in given)
        render = partial(as_lines, format)
        stdout.write(format.header.encode())
    pairs: list[tuple[Any, Any]] = []

    def flush() -> None:
        if pairs:
            text = render([key for key, _ in pairs], [value for _, value in pairs])
            stdout.write(escape_controls(text) if stdout.isatty() and "format" in given else text)
            pairs.clear()
        stdout.flush()

    async def flush_when_quiet() -> None:
        while True:
            await asyncio.sleep(0.05)
            flush()

    if "top" in given:
        pairs, stats = await top_of(job, given["top"])
    else:
        async with task_group() as group, stream(job) as results:
            flushing = group.create_task(flush_when_quiet())
            async for pair in results:
                pairs.append(pair)
                if len(pairs) == _BATCH:
                    flush()
            flushing.cancel()
        stats = results.stats
    flush()
    return stats


async def top_of(job: Job[Any, Any], n: int) -> tuple[list[tuple[Any, Any]], Stats]:
    """The pairs with the largest values, or the longest where values are collections."""

    def best(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        try:
            return heapq.nlargest(n, pairs, key=_magnitude)
        except TypeError as error:
            raise Error(f"--top needs values that can be compared: {error}") from None

    pairs = []
    async with stream(job) as results:
        async for pair in results:
            pairs.append(pair)
            if len(pairs) > 2 * n + _BATCH:
                pairs = best(pairs)
    return best(pairs), results.stats


def _magnitude(pair: tuple[Any, Any]) -> Any:
    return len(pair[1]) if isinstance(pair[1], list | set | dict) else pair[1]
