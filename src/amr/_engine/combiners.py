"""The calls of a `Tree`'s plain function: the loop asks for them, and the executor makes them."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from typing import Any

from amr._base.functions import is_async
from amr._base.waits import task_group
from amr._engine.scheduler import Scheduler
from amr._operators.reads import Reads, include
from amr._operators.task import Combine, Combined, Combiners, Outcome, Task

_Answer = asyncio.Future[tuple[Combined, Reads | None]]
_Request = tuple[tuple[Any, list[Any]], _Answer]

_SECONDS = 0.02  # of work in a task; slower calls have a task each
_ROOM = 1024  # calls that wait for an answer, from which a task's batch is made


class _Requests:
    """A stream of tasks, made of the calls that are waiting."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.few = max(32, 4 * scheduler.size)
        self.room = max(self.few, 1 if scheduler.checkpoints else _ROOM)
        self._scheduler = scheduler
        self._waiting: asyncio.Queue[_Request] = asyncio.Queue()
        self._sent: dict[int, list[_Request]] = {}
        self._numbers, self._most = count(), 1

    async def combine(self, key: Any, values: list[Any]) -> Combined:
        answer: _Answer = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait(((key, values), answer))
        combined, reads = await answer
        include(reads)
        return combined

    async def next_task(self) -> Task | None:
        requests = [await self._waiting.get()]
        more = min(self._most - 1, self._waiting.qsize() // self._scheduler.size)
        requests += [self._waiting.get_nowait() for _ in range(more)]
        self._sent[next(self._numbers)] = requests
        groups = [group for group, _ in requests]
        return Task(self._scheduler.stage.number, Combine(groups), size=len(groups))

    def note(self, task: Task, seconds: float) -> None:
        if not self._scheduler.checkpoints:  # which must have each answer as soon as there is one
            self._most = math.ceil(_SECONDS * task.size / max(seconds, 1e-6))

    async def accept(self, number: int, outcome: Outcome) -> None:
        for (_, answer), combined in zip(self._sent.pop(number), outcome.value, strict=True):
            if not answer.cancelled():
                answer.set_result((combined, outcome.reads))


@asynccontextmanager
async def combiners(scheduler: Scheduler) -> AsyncIterator[Combiners | None]:
    """`None` if the stage's reducer is async, and so needs none."""
    if is_async(scheduler.stage.step.reducer):
        yield None
        return
    requests = _Requests(scheduler)
    async with task_group() as group:
        running = group.create_task(scheduler.run(requests, requests.accept))
        yield requests
        running.cancel()
