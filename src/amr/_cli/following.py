"""`--follow`: results while the input grows."""

import asyncio
import os
import select
import time
from dataclasses import replace
from typing import IO, Any

from amr._api import live, stream
from amr._base.waits import task_group
from amr._cli import display
from amr._cli.printing import Layout, Lines, print_all, shows_table
from amr._cli.query import Query
from amr._model.job import as_job
from amr._model.result import Result
from amr._outputs.live import Live
from amr._stats.stats import Stats
from amr._stats.words import counted

_PAUSE = 0.2  # seconds between frames, at least
_WINDOWS_KEPT = 60


async def follow(query: Query, given: dict[str, Any], stdout: IO[bytes]) -> Stats:
    job, on_screen = query.job, shows_table(given, stdout)
    if given.get("output", "-") != "-":
        raise ValueError("--follow never has a last result to write; redirect what it prints")
    if not on_screen and given.keys() & {"top", "sort"}:
        raise ValueError("with --follow, --top and --sort are for the table on a terminal")
    if (window := job.options.get("window")) and on_screen:
        job = as_job(job, None, None, {"window": replace(window, keep=_WINDOWS_KEPT)})
    began = time.perf_counter()
    results = stream(job) if window and not on_screen else live(job)
    try:
        async with results, task_group() as group:
            watching = group.create_task(_until_unread(stdout))
            if on_screen and isinstance(results, Live):
                await _show(results, _Screen(query, given, stdout))
            else:
                await print_all(results, Lines(query, given, stdout), eager=True)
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


class _Screen:
    """A table that is drawn over the one before."""

    def __init__(self, query: Query, given: dict[str, Any], terminal: IO[bytes]) -> None:
        self._question, self._given, self._terminal = query, given, terminal
        self._drawn: list[str] = []

    def draw(self, result: Result[Any, Any], is_last: bool = False) -> None:
        room = max((os.get_terminal_size(self._terminal.fileno()).lines or 24) - 3, 1)
        query, top = self._question, self._given.get("top")
        pairs = list(result.items())
        if query.is_series and not self._given.keys() & {"top", "sort"}:
            pairs.reverse()
        else:
            windows = reversed(query.by_window(pairs))
            pairs = [pair for some in windows for pair in query.largest(some, top or room)]
        lines = Layout(query, self._given, self._terminal).lines(pairs[:room], True, True)
        if not is_last:
            stats = result.stats
            counts = [counted(stats.records, "record"), counted(len(result), "group")]
            lines.append(", ".join([*counts, *display.caveats(stats, self._given)]))
        if lines != self._drawn:
            # Lines must not wrap, or there would be more to go back over.
            back = f"\x1b[{len(self._drawn)}A" if self._drawn else ""
            frame = "".join(f"{line}\n" for line in lines)
            self._terminal.write(f"{back}\r\x1b[J\x1b[?7l{frame}\x1b[?7h".encode())
            self._terminal.flush()
            self._drawn = lines


async def _show(view: Live[Any, Any], screen: _Screen) -> None:
    async with task_group() as group:
        ending = group.create_task(view.result())
        while not ending.done():
            began = time.perf_counter()
            screen.draw(await view.snapshot())
            await asyncio.wait([ending], timeout=max(_PAUSE, 4 * (time.perf_counter() - began)))
    screen.draw(ending.result(), is_last=True)
