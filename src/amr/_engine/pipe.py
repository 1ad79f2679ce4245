"""The bounded output of a stage that feeds the next while both run.

It carries references to runs, in input order, so what a worker made need not pass through the
caller. While it is full, the writer's scheduler starts no new task.
"""

import asyncio
from collections import deque
from contextlib import suppress

from amr._runs.runs import Run

_ROOM = 2  # outcomes of tasks


class Pipe:
    def __init__(self) -> None:
        self.readable = asyncio.Event()  # once its writer has begun
        self._outcomes: deque[list[Run]] = deque()
        self._changed, self._closed = asyncio.Event(), False

    def open(self, inputs: list[object]) -> None:
        """For the task that writes it, which reads `inputs`."""
        self._writer = asyncio.current_task()
        self._upstream = next((it for it in inputs if isinstance(it, Pipe)), None)
        self.readable.set()

    async def accept(self, number: int, runs: list[Run]) -> None:
        while len(self._outcomes) >= _ROOM:
            await self._change()
        self._outcomes.append(runs)
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def take(self, deadline: float | None = None) -> list[Run]:
        """The runs of the next outcome; none at the end, or if the loop's clock passes first."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while not (self._outcomes or self._closed):
                    await self._change()
        self._changed.set()
        return self._outcomes.popleft() if self._outcomes else []

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def release(self) -> None:
        """Its reader wants no more. After a `head`, that stops the stages that still feed it."""
        pipe: Pipe | None = self
        while pipe is not None and not pipe._closed and pipe._writer is not None:
            pipe._writer.cancel()
            pipe.close()
            pipe = pipe._upstream
