"""Waiting in ways that leave nothing behind when cancelled.

amr cancels its own tasks as asyncio does, once, so that async user code can clean up in `finally`.

Most of a first small job's time goes to imports, so a job loads only what it uses. The rule is that
the branch which chooses a feature imports it: on a worker with a plain `import`, and on the loop
after `await load(...)`.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401  (which cannot be imported once the main thread has ended)
import math
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from amr._base.errors import Halt
from amr._base.gauge import SHARES_GIL, STOP, Gauge

T = TypeVar("T")

_ANYIO_BACKEND = "anyio._backends._asyncio"  # which anyio would import on the loop


async def to_the_end(work: Awaitable[T], hurry: Callable[[], object] | None = None) -> T:
    """Await `work`. If cancelled, call `hurry`, wait for it all the same, and then re-raise."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        if hurry is not None:
            hurry()
        with _shield():
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # cancelling takes precedence, so asyncio need not report it
        raise
    return task.result()


def _shield() -> AbstractContextManager[object]:
    """An anyio scope would cancel every await. There is none unless its backend is loaded."""
    scope = getattr(sys.modules.get(_ANYIO_BACKEND), "CancelScope", None)
    return scope(shield=True) if scope else nullcontext()


def has_gil() -> bool:
    return getattr(sys, "_is_gil_enabled", lambda: True)()


async def in_thread(function: Callable[..., T], *arguments: Any, gauge: Gauge | None = None) -> T:
    """Call a function on a thread. If cancelled, set the gauge's stop flag and wait for it."""
    running, called = threading.Lock(), False

    def call_once() -> Any:
        nonlocal called
        with running:
            if called:
                return None
            called = True
            try:
                return function(*arguments)
            except Halt as halt:
                error = halt.error
            raise error

    if gauge is not None:
        gauge[SHARES_GIL] = has_gil()
    try:
        result: T = await _to_thread(call_once)
    except asyncio.CancelledError:
        if gauge is not None:
            gauge[STOP] = 1
        with suppress(Exception):  # cancelling takes precedence
            await to_the_end(_to_thread(call_once))  # which makes the call, or waits for its end
        raise
    return result


async def _to_thread(function: Callable[[], T]) -> T:
    await load("anyio.to_thread", _ANYIO_BACKEND)
    import anyio.to_thread

    # The default limiter is shared with the host's web framework. Callers bound themselves.
    return await anyio.to_thread.run_sync(function, limiter=anyio.CapacityLimiter(math.inf))


async def load(*modules: str) -> None:
    """Import modules off the loop, so that an `import` statement then finds them at once."""
    if not (importing := _importing(modules)).done():
        await asyncio.shield(asyncio.wrap_future(importing))


@cache
def _importing(modules: tuple[str, ...]) -> Future[None]:
    importing: Future[None] = Future()

    def work() -> None:
        with suppress(Exception):  # which the statement will raise
            for module in modules:
                import_module(module)
        importing.set_result(None)

    threading.Thread(target=work, name="amr-import").start()
    return importing


class Changes:
    """Lets tasks wait for conditions, which are tested again at each `tell`."""

    def __init__(self) -> None:
        self._told = asyncio.Event()

    def tell(self) -> None:
        self._told.set()
        self._told.clear()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Or for at most that long."""
        with suppress(TimeoutError):
            async with nullcontext() if seconds is None else asyncio.timeout(seconds):
                while not condition():
                    await self._told.wait()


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
