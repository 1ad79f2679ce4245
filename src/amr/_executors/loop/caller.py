"""The policy's driver for async functions."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

from amr._base.counters import add_counts, current_counters
from amr._base.errors import Error, Halt, Place
from amr._base.functions import is_async, unwrap
from amr._base.waits import in_thread
from amr._executors.loop.budget import Spending
from amr._executors.loop.deadline import within
from amr._executors.loop.throttle import Throttle, current_throttle
from amr._operators.policy import FAILED, Policy
from amr._operators.reads import Reads

Answer = tuple[Any, dict[str, float]]  # a call's result, and what it counted
# A call's input, for a checkpoint: a record, or a key and each side's values. It may block.
Given = Callable[[], tuple[Any, Sequence[Iterable[Any]]]]


class SavedCalls(Protocol):
    async def load_calls(
        self, stage: int, role: str, calls: Sequence[Given]
    ) -> list[tuple[Any, Answer | None]]:
        """For each call, the name to save it under, and its answer if that is saved already."""

    async def save_calls(self, answers: Sequence[tuple[Any, Answer]], reads: Reads) -> None:
        """Those that one call gave, each with its name."""


@dataclass(slots=True)
class Call:
    attempt: Callable[[], Awaitable[Any]]
    place: Callable[[], Place]
    given: Given | None = None  # unless it has `names`
    record: Any = None  # what a mapper is given
    release: Callable[[], Awaitable[None]] | None = None  # lets go of its input
    failed: Callable[[Error], None] | None = None  # in place of the policy's `tolerate`
    gave_up: Callable[[BaseException], None] | None = None  # in place of making an error at all
    name: Any = None  # in the checkpoint
    names: list[Any] | None = None  # of its results, if it gives a list that is saved item by item
    saved: Answer | None = None
    log: int | None = None  # that the record is from, if it is followed


class Caller:
    """Makes the calls of one function."""

    def __init__(
        self,
        function: Any,
        policy: Policy,
        stage: int,
        role: str,
        saved: SavedCalls | None,
        spending: Spending,
    ) -> None:
        self.policy, self._stage, self._saved, self._role = policy, stage, saved, role
        self.throttle = Throttle(policy.step.concurrency)
        self._function, self._spending = unwrap(function), spending
        self._is_async = is_async(self._function)  # or else a tree's, made elsewhere
        self.throttle.paced |= not self._is_async
        self.stopping = False  # in case user code swallows its cancellation

    @property
    def in_flight(self) -> int:
        return self.throttle.flying if self._is_async else 0

    async def load(self, given: Sequence[Given]) -> list[tuple[Any, Answer | None]]:
        if self._saved is None or not given:
            return [(None, None)] * len(given)
        return await self._saved.load_calls(self._stage, self._role, given)

    async def look_up(self, calls: Sequence[Call]) -> None:
        """Find, all at once, those that a checkpoint has."""
        if self._saved is not None:
            found = await self.load([call.given for call in calls if call.given])
            for call, entry in zip(calls, found, strict=True):
                call.name, call.saved = entry

    async def call(self, call: Call) -> Any:
        """The result of a call that has been looked up, or `FAILED`."""
        if call.saved is not None:
            result, counters = call.saved
            self.policy.tally.reused += 1
        elif self._saved is None:
            result, counters = await self._try(call)
        else:
            with Reads(self._function) as reads:
                result, counters = await self._try(call)
            if result is not FAILED:
                named = (
                    zip(call.names, result, strict=True) if call.names else [(call.name, result)]
                )
                # What the call counted is kept with its first result.
                answers = [(n, (it, {} if at else counters)) for at, (n, it) in enumerate(named)]
                await self._saved.save_calls(answers, reads)
        if counters:
            add_counts(self.policy.tally.counters, counters)
        if call.release is not None:
            await call.release()
        return result

    async def _try(self, call: Call) -> Answer:
        policy, throttle, timeout = self.policy, self.throttle, self.policy.step.timeout
        current_throttle.set(throttle)
        for attempt in count():
            await throttle.enter()
            await self._spending.begin(self._stage)
            counters: dict[str, float] = {}
            current_counters.set(counters)
            try:
                result = await (within(timeout, call.attempt) if timeout else call.attempt())
            except (Halt, KeyboardInterrupt):  # neither is this call's own failure
                raise
            except BaseException as error:
                task = asyncio.current_task()
                cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
                if cancelled or self.stopping:
                    raise asyncio.CancelledError from None
                throttle.failed(verdict := policy.judge(error, attempt))
                cause = error
            else:
                throttle.succeeded()
                return result, counters
            finally:
                self._spending.end(self._stage, counters)
            if verdict.delay is None:
                await self._give_up(call, cause)
                break
            await asyncio.sleep(verdict.delay)
        return FAILED, {}

    async def _give_up(self, call: Call, cause: BaseException) -> None:
        if call.gave_up:
            call.gave_up(cause)
            return
        policy = self.policy
        error = await in_thread(
            lambda: policy.explain(self._role, cause, call.place(), call.record)
        )
        (call.failed or policy.tolerate)(error)
