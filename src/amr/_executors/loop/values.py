"""What an async reducer reads."""

import asyncio
from typing import Any, Self

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._runs.merging import NoValues
from amr._runs.runs import Run, read_pages

_END: Any = object()


class AsyncValues:
    """One key's values: an async iterator that is true while values remain.

    Several tasks may read it at once, and each value goes to one of them.
    """

    def __init__(self, held: Run | None, codec: Codec) -> None:
        self._held, self._codec = held, codec
        self._pages = iter(()) if held is None else read_pages(held, new_gauge())
        self._pages_left = 0 if held is None else len(held.sizes)
        self._values: Any = NoValues()
        self._turning: asyncio.Lock | None = None
        self._read: list[bytes] = []
        self._ended = False
        self.restarts = 0  # of a loop, after the end

    def __aiter__(self) -> Self:
        self.restarts += self._ended and self._held is not None
        return self

    async def __anext__(self) -> Any:
        while (value := next(self._values, _END)) is _END:
            if self._held is None or not self._pages_left:
                self._ended = True
                raise StopAsyncIteration
            if len(self._held.sizes) == 1 and isinstance(self._held.pages, list):
                self._turn_to(next(self._pages))
            else:
                await self._turn_page()
        return value

    async def _turn_page(self) -> None:
        self._turning = self._turning or asyncio.Lock()
        async with self._turning:
            if self._pages_left and not self._values:
                if not self._read:  # which keeps a page whose reader was cancelled
                    await in_thread(lambda: self._read.append(next(self._pages)))
                self._turn_to(self._read.pop())

    def _turn_to(self, page: bytes) -> None:
        self._values = next(kernel.Merge([[page]], self._codec))[1]
        self._pages_left -= 1

    def __bool__(self) -> bool:
        return self._pages_left > 0 or bool(self._values)

    def __iter__(self) -> Any:
        raise TypeError("in an `async def` reducer, write `async for value in values`")
