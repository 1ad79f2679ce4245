"""An async call's `timeout`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from amr._operators.policy import out_of_time


class Deadline:
    """A call's `timeout`, which stands still while the call waits for a rate limit."""

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self.timeout: asyncio.Timeout | None = timeout
        self._waits, self._left = 0, 0.0

    def pause(self) -> None:
        self._waits += 1
        if self._waits == 1 and self.timeout and not self.timeout.expired():
            self._left = (self.timeout.when() or 0) - asyncio.get_running_loop().time()
            self.timeout.reschedule(None)

    def resume(self) -> None:
        self._waits -= 1
        if self._waits == 0 and self.timeout and not self.timeout.expired():
            self.timeout.reschedule(asyncio.get_running_loop().time() + self._left)


current_deadline: ContextVar[Deadline | None] = ContextVar("amr.deadline", default=None)


async def within(seconds: float, attempt: Callable[[], Awaitable[Any]]) -> Any:
    try:
        async with asyncio.timeout(seconds) as timeout:
            current_deadline.set(deadline := Deadline(timeout))
            return await attempt()
    except TimeoutError as error:
        if timeout.expired():
            raise out_of_time(seconds) from error.__cause__  # which shows where it was waiting
        raise
    finally:
        deadline.timeout = None
