"""Running a phase's tasks: longest first, and one outcome for each."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Protocol

from amr._base.waits import task_group
from amr._engine.attempts import Attempts
from amr._engine.head_start import LITTLE, HeadStart, is_all_ours
from amr._executors.executor import Executor
from amr._executors.loop.executor import LoopExecutor
from amr._executors.threads import ThreadExecutor
from amr._observers.events import Began, Ended, Events, Worked
from amr._operators.policy import one_too_many
from amr._operators.tally import Tally
from amr._operators.task import Action, MapFeed, Operator, Outcome, ReduceAll, Task
from amr._plan import Stage
from amr._runs.runs import Run, key_ranges, total_size
from amr._storage.opening import InputFile

if TYPE_CHECKING:
    from amr._checkpoint.checkpoints import Checkpoints

# Takes an outcome, or a part of one, and its task's place in input order.
Accept = Callable[[int, Outcome], Awaitable[None]]

_AHEAD = 2  # for each worker: tasks started whose outcome has not yet been accepted


class TaskStream(Protocol):
    """Tasks that are made one at a time, each when there is room for it."""

    async def next_task(self) -> Task | None: ...
    def note(self, task: Task, seconds: float) -> None: ...


Tasks = list[Task] | TaskStream


Stretch = tuple[list[list[Run]], bytes, bytes | None]  # merges to read in turn, from key to key


@dataclass
class Scheduler:
    """Runs a stage's tasks: `size` at once on its executor, and async functions on the loop."""

    stage: Stage
    size: int
    slots: asyncio.Semaphore  # as many, shared by the stages that have no `workers` of their own
    executor: Executor
    loop: LoopExecutor
    checkpoints: "Checkpoints | None"
    events: Events
    tallies: list[Tally]  # of all stages
    files: list[InputFile] | None  # if they were listed ahead, for the plan to know their size

    @property
    def tally(self) -> Tally:
        return self.tallies[self.stage.number]

    @asynccontextmanager
    async def phase(
        self, name: str, records: int | None = None, size: int | None = None
    ) -> AsyncIterator[None]:
        self.events.emit(Began(self.stage.number, name, time.perf_counter(), records, size))
        finished = False
        try:
            yield
            finished = True
        finally:
            self.events.emit(Ended(self.stage.number, name, time.perf_counter(), finished))
        for observer in self.events.observers:
            await observer.settle(self.stage.number)

    def noting_steps(self) -> AbstractContextManager[None]:
        """Around plain steps that run in the caller, to tell a checkpoint what they read."""
        return self.checkpoints.noting_steps(self.stage) if self.checkpoints else nullcontext()

    def task(
        self,
        action: Action | Operator,
        inputs: list[list[Run]],
        low: bytes = b"",
        high: bytes | None = None,
    ) -> Task:
        size = sum(map(total_size, inputs))
        return Task(self.stage.number, action, inputs, low, high, size, priority=size)

    def stretches(self, results: list[Run], size: int) -> list[Stretch]:
        """Ranges of the keys of all partitions, of about `size` bytes. It blocks."""
        ranges = key_ranges(self.executor.as_one(results), size)
        return [([runs], low, high) for runs, low, high in ranges]

    async def run(self, tasks: Tasks, accept: Accept, in_order: bool = False) -> None:
        await _Workers(self, accept, in_order).run(tasks)

    async def gather(self, tasks: list[Task]) -> list[Any]:
        """The values of the tasks' outcomes."""
        values: list[Any] = [None] * len(tasks)

        async def accept(number: int, outcome: Outcome) -> None:
            values[number] = outcome.value

        await self.run(tasks, accept)
        return values

    def count(self, tally: Tally, *doer: Any) -> None:
        """Announce work that was done, unless it makes the stage's failures too many."""
        most, before = self.stage.step.max_errors, self.tally.failures.count
        if most is not None and before + tally.failures.count > most:
            errors = tally.failures.unpack(self.executor.codec)
            raise one_too_many(next(islice(errors, most - before, None)), most)
        self.events.emit(Worked(self.stage.number, tally, *doer))


class _Workers:
    """Async workers that pull from a priority queue, and offload each task to its executor.

    While `accept` waits for a slow consumer, its worker takes no new task and holds no slot.
    So stages that share slots, or a pool, cannot keep each other waiting for ever.
    """

    def __init__(self, scheduler: Scheduler, accept: Accept, in_order: bool) -> None:
        self._scheduler, self._accept, self._in_order = scheduler, accept, in_order
        self._attempts = Attempts(scheduler.stage, scheduler.size, scheduler.events)
        # The number settles ties, so that tasks themselves are never compared.
        self._queue: asyncio.PriorityQueue[tuple[float, int, Task | None]] = asyncio.PriorityQueue()
        self._room = asyncio.Semaphore(_AHEAD * scheduler.size)
        self._stream: TaskStream | None = None
        self._early: dict[int, Callable[[], Awaitable[None]]] = {}
        self._next, self._turn = 0, asyncio.Lock()

    async def run(self, tasks: Tasks) -> None:
        size = self._scheduler.size
        if isinstance(tasks, list):
            for number, task in enumerate(tasks):
                self._queue.put_nowait((0 if self._in_order else -task.priority, number, task))
            size = min(size, len(tasks))
        else:
            self._stream = tasks
        async with task_group() as group:
            if head_start := self._head_start(tasks):
                await self._lead(head_start, group, size)
                return
            for worker in range(size):
                group.create_task(self._work(worker))
            if self._stream is not None:
                await self._draw(self._stream)
            self._end_queue(size)

    def _end_queue(self, workers: int) -> None:
        self._attempts.all_queued = True
        for worker in range(workers):
            self._queue.put_nowait((float("inf"), worker, None))

    def _head_start(self, tasks: Tasks) -> HeadStart | None:
        """Not where a consumer may hold tasks back, or their outcomes may be in a checkpoint."""
        stage, scheduler = self._scheduler.stage, self._scheduler
        if self._in_order or stage.eager or scheduler.checkpoints or not isinstance(tasks, list):
            return None
        if len(tasks) < 2 or sum(task.size for task in tasks) > LITTLE:
            return None
        threads = scheduler.executor if isinstance(scheduler.executor, ThreadExecutor) else None
        if not (threads or (scheduler.executor.local and is_all_ours(stage.step, tasks))):
            return None
        numbers = [self._queue.get_nowait()[1] for _ in tasks]
        return HeadStart(threads or scheduler.loop, [(number, tasks[number]) for number in numbers])

    async def _lead(self, head_start: HeadStart, group: asyncio.TaskGroup, size: int) -> None:
        """Be worker 0, and start the others only if tasks are left when its head start ends."""
        shared = False

        def share() -> None:
            nonlocal shared
            for number, task in (left := list(head_start.not_begun())):
                self._queue.put_nowait((-task.priority, number, task))
            if left:
                shared = True
                self._end_queue(size)
                for worker in range(1, size):
                    group.create_task(self._work(worker))

        async def hand_over() -> None:
            async with self._turn:
                for number, task, outcome, began, ended in head_start.finished():
                    await self._report(0, number, task, outcome, began, ended)

        def overdue() -> None:
            group.create_task(hand_over())
            share()

        async with self._scheduler.slots:
            error = await head_start.run(self._scheduler.stage.number, overdue)
        await hand_over()
        if error is not None:
            raise error
        share()
        if shared:
            await self._work(0)

    async def _report(
        self, worker: int, number: int, task: Task, outcome: Outcome, began: float, ended: float
    ) -> None:
        doer = task, worker, began, ended, outcome.seconds, outcome.cpu, len(outcome.runs)
        self._scheduler.count(outcome.tally, *doer)
        await self._accept(number, outcome)

    async def _draw(self, stream: TaskStream) -> None:
        for number in count():
            await self._room.acquire()  # which holds the source back
            if (task := await stream.next_task()) is None:
                return
            self._queue.put_nowait((0, number, task))

    async def _work(self, worker: int) -> None:
        while True:
            # The room comes first. Otherwise later tasks could hold it all, waiting their turn.
            if self._stream is None:
                await self._room.acquire()
            _, number, task = await self._queue.get()
            if task is None:
                self._room.release()
                return
            await self._do(worker, number, task)

    async def _do(self, worker: int, number: int, task: Task) -> None:
        began = time.perf_counter()

        async def report(outcome: Outcome, ended: float | None = None) -> None:
            nonlocal began
            since, began = began, ended or time.perf_counter()
            await self._report(worker, number, task, outcome, since, began)

        checkpoints = self._scheduler.checkpoints
        if not checkpoints or (outcome := await checkpoints.load_split(task)) is None:
            on_loop = isinstance(task.action, MapFeed | ReduceAll)
            executor = self._scheduler.loop if on_loop else self._scheduler.executor
            async with nullcontext() if on_loop else self._scheduler.slots:
                began = time.perf_counter()
                outcome = await self._attempts.outcome(executor, worker, task, report)
            if checkpoints:
                await checkpoints.save_split(task, outcome)
        if self._stream is not None:
            self._stream.note(task, outcome.seconds)
        await self._in_turn(number, partial(report, outcome, time.perf_counter()))

    async def _in_turn(self, number: int, hand_over: Callable[[], Awaitable[None]]) -> None:
        if not self._in_order:
            await hand_over()
            self._room.release()
            return
        self._early[number] = hand_over
        async with self._turn:
            while self._next in self._early:
                await self._early.pop(self._next)()
                self._next += 1
                self._room.release()
