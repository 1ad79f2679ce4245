"""A phase with little input gives all its tasks to one thread, in one hand-over.

Handing a task to a thread costs more than mapping a kilobyte does. But little input may be much
work, as when the mapper calls a server, and only trying can tell. So the thread has a head start
of a few milliseconds. The tasks that it has not begun by then go back to the queue, where the
other workers find them, even while its call is still running. That also bounds what it holds.

The tasks are the same either way, and so are their runs, stats and errors. A trip to a worker
process costs more still, so tasks in which none of the user's code can run stay in the caller too.
"""

import asyncio
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from typing import NamedTuple

from amr._base.errors import Error
from amr._base.gauge import BYTES, RECORDS, STOP, Gauge, new_gauge
from amr._base.waits import in_thread
from amr._executors.threads import InProcess
from amr._folds.agg import endings_of
from amr._operators.execute import execute
from amr._operators.folding import accumulators_in
from amr._operators.program import Step
from amr._operators.task import Outcome, Reduce, Task

LITTLE = 64 * 1024  # bytes in all of a phase's tasks
SECONDS = 0.003

_PICKLE = pickle.PROTO + bytes([pickle.HIGHEST_PROTOCOL])  # how each begins


def is_all_ours(step: Step, tasks: list[Task]) -> bool:
    """Whether they only finish built-in folds, over runs in memory that hold no pickled value."""
    if step.combiner is None or not all(isinstance(task.action, Reduce) for task in tasks):
        return False
    if step.window or None in endings_of(step.combiner)[0]:  # windows can multiply the work
        return False
    pages = (run.pages for task in tasks for runs in task.inputs for run in runs)
    return all(it.native for it in accumulators_in(step.combiner)) and all(
        isinstance(some, list) and _PICKLE not in b"".join(some) for some in pages
    )


class Finished(NamedTuple):
    number: int
    task: Task
    outcome: Outcome
    began: float
    ended: float


class HeadStart:
    """The thread and the loop share two deques, and each entry goes to whichever pops it."""

    def __init__(self, executor: InProcess, tasks: list[tuple[int, Task]]) -> None:
        self._executor, self._waiting = executor, deque(tasks)
        self._done: deque[Finished] = deque()

    async def run(self, stage: int, overdue: Callable[[], None]) -> Error | None:
        """`overdue` is called if the time is up while the thread is still busy."""
        gauge, waiter = new_gauge(), asyncio.current_task()
        assert waiter is not None
        cancels = waiter.cancelling()

        def time_is_up() -> None:
            if waiter.cancelling() == cancels:  # or else no more work may start
                overdue()

        timer = asyncio.get_running_loop().call_later(SECONDS, time_is_up)
        try:
            with self._executor.watching(stage, gauge):
                return await in_thread(self._work, gauge, gauge=gauge)
        finally:
            timer.cancel()

    def not_begun(self) -> Iterator[tuple[int, Task]]:
        with suppress(IndexError):
            while True:
                yield self._waiting.popleft()

    def finished(self) -> Iterator[Finished]:
        while self._done:
            yield self._done.popleft()

    def _work(self, gauge: Gauge) -> Error | None:
        program, codec = self._executor.program, self._executor.codec
        began = start = time.perf_counter()
        for number, task in self.not_begun():
            outcome = copy_context().run(execute, task, program, codec, gauge)
            if isinstance(outcome, Error):
                self._waiting.clear()
                return outcome
            gauge[RECORDS] = gauge[BYTES] = 0
            self._done.append(Finished(number, task, outcome, began, ended := time.perf_counter()))
            if gauge[STOP] or (began := ended) - start > SECONDS:
                break
        return None
