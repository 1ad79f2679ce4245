"""The bounded output of a stage that feeds the next while both run.

It carries references to runs, in input order, so what a worker made need not pass through the
caller. While it is full, the writer's scheduler starts no new task.
"""

import asyncio
from collections import deque

from amr._base.waits import Changes
from amr._runs.runs import Run

_ROOM = 2  # outcomes of tasks


class Pipe:
    def __init__(self) -> None:
        self.readable = asyncio.Event()  # once its writer has begun
        self._outcomes: deque[list[Run]] = deque()
        self._changes, self._closed = Changes(), False

    def open(self, inputs: list[object]) -> None:
        """For the task that writes it, which reads `inputs`."""
        self._writer = asyncio.current_task()
        self._upstream = next((it for it in inputs if isinstance(it, Pipe)), None)
        self.readable.set()

    async def accept(self, number: int, runs: list[Run]) -> None:
        await self._changes.until(lambda: len(self._outcomes) < _ROOM)
        self._outcomes.append(runs)
        self._changes.tell()

    def close(self) -> None:
        self._closed = True
        self._changes.tell()

    async def take(self, deadline: float | None = None) -> list[Run]:
        """The runs of the next outcome; none at the end, or if the loop's clock passes first."""
        seconds = deadline and deadline - asyncio.get_running_loop().time()
        await self._changes.until(lambda: self._outcomes or self._closed, seconds)
        self._changes.tell()
        return self._outcomes.popleft() if self._outcomes else []

    async def release(self) -> None:
        """Its reader wants no more. After a `head`, that stops the stages that still feed it."""
        pipe: Pipe | None = self
        while pipe is not None and not pipe._closed and pipe._writer is not None:
            pipe._writer.cancel()
            pipe.close()
            pipe = pipe._upstream
