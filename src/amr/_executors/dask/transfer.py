"""Moving runs from the workers that hold them, to another worker or to the caller, and back.

Pages go from disk to disk a few megabytes at a time, and keep their checksums.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from amr._executors.dask.store import Part, Span, append, read_spans
from amr._runs.runs import OnDisk, Run, new_file
from amr._waiting import in_thread, task_group

# Calls a method of a worker's `Store`: `ask(address, method, *arguments)`.
Ask = Callable[..., Awaitable[Any]]

MESSAGE_SIZE = 4 * 2**20
_AT_ONCE = 4  # workers that one task reads from


class Unreachable(Exception):
    """A worker is gone, or no longer has what it was asked for."""


class Lost(Exception):
    """These outputs must be made again."""

    def __init__(self, names: list[str], why: str) -> None:
        super().__init__(names, why)
        self.names, self.why = names, why


async def from_each(
    names: dict[str, list[str]], visit: Callable[[str], Awaitable[None]], at_once: int
) -> None:
    """Visit every worker, and raise `Lost` for the outputs of all those that fail."""
    turns, failed = asyncio.Semaphore(at_once), dict[str, str]()

    async def guarded(address: str) -> None:
        async with turns:
            try:
                await visit(address)
            except Unreachable as error:
                failed[address] = f"the worker at {address} {error}"

    async with task_group() as group:
        for address in names:
            group.create_task(guarded(address))
    if failed:
        raise Lost([name for address in failed for name in names[address]], min(failed.values()))


async def pull(wanted: list[tuple[str, Part]], ask: Ask, folder: str) -> list[list[Run]]:
    """The runs of each part, readable here. A worker is asked once for all that it holds."""
    by_worker: dict[str, list[int]] = defaultdict(list)
    for number, (address, _) in enumerate(wanted):
        by_worker[address].append(number)
    found: list[list[Run]] = [[] for _ in wanted]

    async def visit(address: str) -> None:
        numbers = by_worker[address]
        described = await ask(address, "describe", [wanted[number][1] for number in numbers])
        path, runs = new_file(folder), [run for runs in described for run in runs]
        for spans in _messages(runs):
            await in_thread(append, path, await ask(address, "read", spans))
        moved = _moved(runs, path)
        for number, there in zip(numbers, described, strict=True):
            found[number] = [next(moved) for _ in there]

    # Each task starts with another worker, so that they do not all queue at the same one.
    order = sorted(by_worker, key=lambda address: hash((address, folder)))
    names = {address: [wanted[n][1].name for n in by_worker[address]] for address in order}
    await from_each(names, visit, _AT_ONCE)
    return found


async def push(runs: list[Run], name: str, address: str, ask: Ask) -> None:
    """Make a worker hold runs that are on this process's disk."""
    path = ""
    for spans in _messages(runs):
        path = await ask(address, "append", name, await in_thread(read_spans, spans))
    await ask(address, "keep", name, list(_moved(runs, path)))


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
