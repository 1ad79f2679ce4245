"""Async user code: many calls at once on the caller's loop, committed in order."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

from amr._engine.context import Context
from amr._model.counters import add_counts, current_counters
from amr._model.errors import Halt, Place
from amr._model.retry import retry_delay
from amr._model.stats import tolerate
from amr._operators.failures import blame
from amr._operators.guard import FAILED, out_of_time
from amr._plan.plan import Stage
from amr._waiting import in_thread, task_group

T = TypeVar("T")

WINDOW = 64  # times `concurrency`: calls that may be ahead of the oldest one not yet committed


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


class Call(NamedTuple):
    attempt: Callable[[], Awaitable[Any]]
    place: Callable[[], Place]
    identity: Callable[[], bytes]  # its input, for a checkpoint; may block
    tag: Any = None  # for whoever commits it
    release: Callable[[], Awaitable[None]] | None = None  # lets go of its input


class Caller(Generic[T]):
    """`concurrency` workers make the calls, so a slow one holds up none of the others."""

    def __init__(self, context: Context, stage: Stage, role: str, in_order: bool) -> None:
        self._context, self._stage, self._role, self._in_order = context, stage, role, in_order
        self._function = getattr(stage.job, role)
        self._settings = stage.settings
        self._queue: asyncio.Queue[tuple[int, Call] | None] = asyncio.Queue()
        self._done: dict[int, tuple[Any, T]] = {}
        self._finished = count()
        self._started = self._committed = 0
        self._changed, self._room = asyncio.Event(), asyncio.Event()
        self._all_queued = self._stopping = False

    async def run(
        self,
        next_calls: Callable[[int], Awaitable[list[Call] | None]],
        commit: Callable[[list[tuple[Any, T]]], Awaitable[None]],
    ) -> None:
        """`next_calls(n)` gives up to n more, or `None` at the end. `commit` gets results."""
        concurrency, workers = self._settings.concurrency, 0
        async with task_group() as group:
            try:
                committing = group.create_task(self._commit(commit))
                while (calls := await next_calls(await self._wait_for_room())) is not None:
                    for call in calls:
                        self._queue.put_nowait((self._started, call))
                        self._started += 1
                    while workers < min(concurrency, self._started - self._committed):
                        group.create_task(self._work())
                        workers += 1
                self._all_queued = True
                self._changed.set()
                await committing
            finally:
                self._stopping = True  # in case user code swallows its cancellation
                for _ in range(workers):
                    self._queue.put_nowait(None)

    async def _wait_for_room(self) -> int:
        concurrency = self._settings.concurrency
        while True:
            room = WINDOW * concurrency - (self._started - self._committed)
            if room > 0 and self._queue.qsize() < concurrency:
                return min(room, concurrency)
            self._room.clear()
            await self._room.wait()

    async def _work(self) -> None:
        while (entry := await self._queue.get()) is not None and not self._stopping:
            number, call = entry
            self._room.set()
            result = await self._call(call)
            if call.release is not None:
                await call.release()
            self._done[number if self._in_order else next(self._finished)] = call.tag, result
            if self._committed in self._done:
                self._changed.set()

    async def _commit(self, commit: Callable[[list[tuple[Any, T]]], Awaitable[None]]) -> None:
        while not (self._all_queued and self._committed == self._started):
            ready: list[tuple[Any, T]] = []
            while len(ready) < 1024 and self._committed + len(ready) in self._done:
                ready.append(self._done.pop(self._committed + len(ready)))
            if not ready:
                self._changed.clear()
                await self._changed.wait()
                continue
            await commit(ready)
            self._committed += len(ready)
            self._room.set()

    async def _call(self, call: Call) -> Any:
        """The call's result, from a checkpoint if it is there, or `FAILED`."""
        stats, checkpoints = self._stage.stats, self._context.checkpoints
        if checkpoints is None:
            result, counters = await self._try(call)
        else:
            name, saved = await checkpoints.load_call(self._stage, self._role, call.identity)
            stats.reused += saved is not None
            result, counters = saved or await self._try(call)
            if saved is None and result is not FAILED:
                await checkpoints.save_call(name, result, counters)
        if counters:
            add_counts(stats.counters, counters)
        return result

    async def _try(self, call: Call) -> tuple[Any, dict[str, float]]:
        for attempt in count():
            counters: dict[str, float] = {}
            current_counters.set(counters)
            try:
                if self._settings.timeout is None:
                    return await call.attempt(), counters
                return await self._timed(call, self._settings.timeout), counters
            except (Halt, KeyboardInterrupt):  # neither is this call's own failure
                raise
            except BaseException as error:
                task = asyncio.current_task()
                cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
                if cancelled or self._stopping:
                    raise asyncio.CancelledError from None
                delay = retry_delay(self._settings.retry, error, attempt)
                if delay is None:
                    await self._failed(call, error)
                    break
            self._stage.stats.retried += 1
            await asyncio.sleep(delay)
        return FAILED, {}

    async def _timed(self, call: Call, seconds: float) -> Any:
        try:
            async with asyncio.timeout(seconds) as timeout:
                current_deadline.set(deadline := Deadline(timeout))
                return await call.attempt()
        except TimeoutError as error:
            if timeout.expired():
                raise out_of_time(seconds) from error.__cause__  # which shows where it was waiting
            raise
        finally:
            deadline.timeout = None

    async def _failed(self, call: Call, cause: BaseException) -> None:
        # On a thread, since a traceback's text comes from source files.
        error = await in_thread(blame, self._role, self._function, cause, call.place())
        tolerate(self._stage.stats, error, self._settings.max_errors)
