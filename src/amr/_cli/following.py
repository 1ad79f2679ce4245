"""`--follow`: results while the input grows."""

import asyncio
import select
import time
from dataclasses import replace
from typing import IO, Any

from amr._api import live, stream
from amr._base.errors import Error
from amr._base.waits import task_group
from amr._cli import display
from amr._cli.printing import Printer
from amr._cli.query import Pair, Query
from amr._model.job import as_job
from amr._model.result import Result
from amr._outputs.live import Live
from amr._stats.stats import Stats
from amr._stats.words import counted

_PAUSE = 0.2  # seconds between frames, at least
_WINDOWS_KEPT = 60


async def follow(query: Query, given: dict[str, Any], stdout: IO[bytes]) -> Stats:
    printer = Printer(query, given, stdout)
    job, on_screen = query.job, printer.shows_table
    if query.is_ranked and not on_screen:
        raise ValueError("with --follow, --top and --sort are for the table on a terminal")
    if (window := job.options.get("window")) and on_screen:
        job = as_job(job, None, None, {"window": replace(window, keep=_WINDOWS_KEPT)})
    began = time.perf_counter()
    results = stream(job) if window and not on_screen else live(job)
    try:
        async with results, task_group() as group:
            watching = group.create_task(_until_unread(stdout))
            if on_screen and isinstance(results, Live):
                await _show(results, query, given, stdout)
            else:
                await printer.print_all(results, eager=True)
            watching.cancel()
    except asyncio.CancelledError:  # which is the usual end
        display.conclude(results.stats, time.perf_counter() - began, given)
        raise
    return results.stats


async def _until_unread(stdout: IO[bytes]) -> None:
    """A quiet log causes no write, which is how the end of a pipe's reader would show."""
    poll = select.poll()
    poll.register(stdout, select.POLLERR)
    while not poll.poll(0):
        await asyncio.sleep(_PAUSE)
    raise BrokenPipeError


async def _show(
    view: Live[Any, Any], query: Query, given: dict[str, Any], stdout: IO[bytes]
) -> None:
    import rich.live
    from rich.console import Group
    from rich.text import Text

    from amr._cli.table import console_of, size_of, table_of

    def draw(result: Result[Any, Any], caption: str | None = None) -> None:
        width, height = screen.console.size = size_of(stdout)
        table = table_of(query, _first(result, query, max(height - 3, 1)), width, cut=True)
        screen.update(Group(table, Text(caption)) if caption else table, refresh=True)

    screen = rich.live.Live(console=console_of(stdout), auto_refresh=False, redirect_stdout=False)
    with screen:
        async with task_group() as group:
            ending = group.create_task(view.result())
            while not ending.done():
                began, result = time.perf_counter(), await view.snapshot()
                counts = [counted(result.stats.records, "record"), counted(len(result), "group")]
                draw(result, ", ".join([*counts, *display.caveats(result.stats, given)]))
                pause = max(_PAUSE, 4 * (time.perf_counter() - began))
                await asyncio.wait([ending], timeout=pause)
        draw(ending.result())


def _first(result: Result[Any, Any], query: Query, room: int) -> list[Pair]:
    """The newest window comes first, and in it the largest groups.

    Values that have no order are shown in that of their keys, unless a flag asked to rank them.
    """
    windows = query.by_window(list(result.items()))
    if query.job.options.get("window") and None in windows and not query.is_ranked:
        return windows[None][::-1][:room]
    ranking, newest_first = replace(query, top=query.top or room), [*windows.values()][::-1]
    try:
        return [pair for some in newest_first for pair in ranking.largest(some)][:room]
    except Error:
        if query.is_ranked:
            raise
        return [pair for some in newest_first for pair in some][:room]
