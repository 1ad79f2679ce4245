"""Waiting in ways that leave nothing behind when cancelled.

amr cancels its own tasks as asyncio does, once, so that async user code can clean up in `finally`.
"""

import asyncio
import math
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio.to_thread

from amr._model.errors import Halt
from amr._model.gauge import SHARES_GIL, STOP, Gauge

with suppress(ImportError):  # anyio would import this at its first use, stalling the loop
    import anyio._backends._asyncio

T = TypeVar("T")


async def to_the_end(work: Awaitable[T], hurry: Callable[[], object] | None = None) -> T:
    """Await `work`. If cancelled, call `hurry`, wait for it all the same, and then re-raise."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        if hurry is not None:
            hurry()
        with anyio.CancelScope(shield=True):  # an anyio scope would cancel every await
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # cancelling takes precedence, so asyncio need not report it
        raise
    return task.result()


def has_gil() -> bool:
    return getattr(sys, "_is_gil_enabled", lambda: True)()


async def in_thread(function: Callable[..., T], *arguments: Any, gauge: Gauge | None = None) -> T:
    """Call a function on a thread. If cancelled, set the gauge's stop flag and wait for it."""

    def call() -> T:
        try:
            return function(*arguments)
        except Halt as halt:
            error = halt.error
        raise error

    def stop() -> None:
        if gauge is not None:
            gauge[STOP] = 1

    if gauge is not None:
        gauge[SHARES_GIL] = has_gil()
    # The default limiter is shared with the host's web framework. Callers bound themselves.
    limiter = anyio.CapacityLimiter(math.inf)
    return await to_the_end(anyio.to_thread.run_sync(call, limiter=limiter), stop)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """An `asyncio.TaskGroup` that raises its first error, not a group of them."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
        return
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    raise first.error if isinstance(first, Halt) else first
