"""Moving runs from the workers that hold them, to another worker or to the caller, and back.

Pages go from disk to disk a few megabytes at a time, and keep their checksums.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from amr._base.waits import in_thread, task_group
from amr._executors.dask.store import Location, Span, append, read_spans
from amr._runs.runs import OnDisk, Remote, Run, new_file

# Calls a method of a worker's `Store`: `ask(address, method, *arguments)`.
Ask = Callable[..., Awaitable[Any]]

MESSAGE_SIZE = 4 * 2**20
_AT_ONCE = 4  # workers that one task reads from


class Unreachable(Exception):
    """A worker is gone, or no longer has what it was asked for."""


class Lost(Exception):
    """These outputs must be made again."""

    def __init__(self, locations: set[Location], why: str) -> None:
        super().__init__(locations, why)
        self.locations, self.why = locations, why


async def from_each(
    locations: list[Location], visit: Callable[[str, list[int]], Awaitable[None]], at_once: int
) -> None:
    """Visit each worker once, and raise `Lost` for the outputs of all those that fail."""
    turns, failed = asyncio.Semaphore(at_once), dict[str, str]()
    held: dict[str, list[int]] = defaultdict(list)
    for address, number in locations:
        held[address].append(number)

    async def guarded(address: str) -> None:
        async with turns:
            try:
                await visit(address, held[address])
            except Unreachable as error:
                failed[address] = f"the worker at {address} {error}"

    async with task_group() as group:
        # In an order of its own, so that tasks do not all queue at the same worker.
        for address in sorted(held, key=lambda _: os.urandom(4)):
            group.create_task(guarded(address))
    if failed:
        raise Lost({one for one in locations if one[0] in failed}, min(failed.values()))


async def pull(wanted: list[Remote], ask: Ask, folder: str, reader: str = "") -> list[list[Run]]:
    """The runs of each, readable by the process at `reader`. A holder is a list of locations."""
    parts: dict[str, list[Remote]] = defaultdict(list)
    found: dict[str, Iterator[list[Run]]] = {}
    for remote in wanted:
        for address, number in remote.holder:
            parts[address].append(Remote(number, *remote[1:]))

    async def visit(address: str, _: list[int]) -> None:
        described = await ask(address, "find" if address == reader else "describe", parts[address])
        if address != reader:
            path, runs = new_file(folder), [run for runs in described for run in runs]
            for spans in _messages(runs):
                await in_thread(append, path, await ask(address, "read", spans))
            moved = _moved(runs, path)
            described = [[next(moved) for _ in runs] for runs in described]
        found[address] = iter(described)

    await from_each([one for remote in wanted for one in remote.holder], visit, _AT_ONCE)
    return [[run for at, _ in remote.holder for run in next(found[at])] for remote in wanted]


async def push(runs: list[Run], location: Location, ask: Ask) -> None:
    """Make a worker hold runs that are on this process's disk."""
    (address, number), path = location, ""
    for spans in _messages(runs):
        path = await ask(address, "append", number, await in_thread(read_spans, spans))
    await ask(address, "keep", number, list(_moved(runs, path)))


def _messages(runs: Iterable[Run]) -> Iterator[list[Span]]:
    spans: list[Span] = []
    room = MESSAGE_SIZE
    for run in runs:
        if isinstance(run.pages, OnDisk):
            offset, end = run.pages.offset, run.pages.offset + run.size
            while size := min(end - offset, room):
                spans.append(Span(run.pages.path, offset, size))
                offset, room = offset + size, room - size
                if not room:
                    yield spans
                    spans, room = [], MESSAGE_SIZE
    if spans:
        yield spans


def _moved(runs: Iterable[Run], path: str) -> Iterator[Run]:
    """The runs, once their `_messages` have been written to a file."""
    offset = 0
    for run in runs:
        if isinstance(run.pages, OnDisk):
            run = run._replace(pages=run.pages._replace(path=path, offset=offset))
            offset += run.size
        yield run


async def watched(work: Awaitable[Any], check: Callable[[], Awaitable[None]]) -> Any:
    """Wait for what may never end, for as long as `check` does not raise."""
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=0.25))[0]:
            await check()
        return task.result()
    finally:
        if not task.cancel() and not task.cancelled():
            task.exception()  # so that asyncio does not report it
