"""The calls of an async `derive` or `where`: packed into batches, and halved when they fail.

A function that is no `Batch` is treated as one with a limit of one.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

from amr._base.errors import Place, brief
from amr._base.transient import is_transient
from amr._base.waits import Changes
from amr._executors.loop.caller import Call, Caller
from amr._kernel import kernel
from amr._model.steps import Computed, Where
from amr._operators.policy import FAILED


@dataclass(slots=True)
class StepCall:
    """Arguments for which there is no answer yet."""

    digest: bytes
    arguments: list[Any]
    origin: Any  # for its owner: the first record that has them
    name: Any = None  # in the checkpoint
    size: float = 1


class _Miscounted(ValueError):
    """Smaller batches might hide this fault, at a cost, so it is not halved."""


class StepCalls:
    def __init__(
        self,
        step: Computed,
        caller: Caller,
        group: asyncio.TaskGroup,
        answered: Callable[[StepCall, Any], None],
        failed: Callable[[list[StepCall], BaseException], Awaitable[None]],
        ended: Changes,
    ) -> None:
        self._step, self._function, self._caller = step, step.positional(), caller
        self._group, self._answered, self._failed, self._ended = group, answered, failed, ended
        self._limit = step.batch.limit if step.batch else 1
        self.unsent: dict[bytes, StepCall] = {}
        self._filled = 0.0
        self.waited = 0.0  # seconds for which `unsent` has waited for more
        self.running = 0
        self.largest = 1  # batch so far, in records

    def measure(self, request: StepCall) -> None:
        """It calls the user's `size`, so it blocks, and may raise."""
        if self._step.batch and self._step.batch.size:
            request.size = size = self._step.batch.size(*request.arguments)
            if not 0 <= size <= self._limit:
                raise ValueError(f"its size is {size}, and must be from 0 to limit={self._limit}")

    def add(self, request: StepCall) -> None:
        if self._filled + request.size > self._limit:
            self.send()
        self.unsent[request.digest] = request
        self._filled += request.size
        if self._filled >= self._limit:
            self.send()

    def send(self) -> None:
        if requests := list(self.unsent.values()):
            self.unsent, self._filled, self.waited = {}, 0, 0
            self.running, self.largest = self.running + 1, max(self.largest, len(requests))
            self._group.create_task(self._run(requests))

    async def _run(self, requests: list[StepCall]) -> None:
        await self._call(requests)
        self.running -= 1
        self._ended.tell()

    async def _call(self, requests: list[StepCall]) -> None:
        causes: list[BaseException] = []
        names = [request.name for request in requests]
        call = Call(partial(self._attempt, requests), Place, names=names, gave_up=causes.append)
        if (results := await self._caller.call(call)) is not FAILED:
            for request, result in zip(requests, results, strict=True):
                self._answered(request, result)
        elif len(requests) == 1 or isinstance(causes[0], _Miscounted) or is_transient(causes[0]):
            await self._failed(requests, causes[0])
        else:  # one after the other, so that a fault in every call soon ends the job
            half = len(requests) // 2
            await self._call(requests[:half])
            await self._call(requests[half:])

    async def _attempt(self, requests: list[StepCall]) -> list[Any]:
        if self._step.batch is None:
            results = [await self._function(*requests[0].arguments)]
        else:
            columns = zip(*(request.arguments for request in requests), strict=True)
            results = await self._function(*map(list, columns))
            is_list = isinstance(results, Sized) and not isinstance(results, str | set | Mapping)
            if not is_list or len(results) != len(requests):
                given = f"{len(results):,} results" if is_list else brief(results)
                raise _Miscounted(
                    f"it returned {given} for a batch of {len(requests):,}; "
                    "return a list with one result for each record"
                )
        copies = [kernel.copy_value(result, self._caller.policy.codec) for result in results]
        return list(map(bool, copies)) if isinstance(self._step, Where) else copies
