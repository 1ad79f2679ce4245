"""Running a phase's tasks: longest first, again if a worker is lost, and one outcome for each."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import count

from amr._engine.context import Context
from amr._executors.executor import WorkerLost
from amr._model.errors import Error, Place, TaskError
from amr._operators.task import MapChunks, MapFiles, Outcome, Reduce, SurveyPiece, Task
from amr._plan.plan import Stage
from amr._waiting import task_group

Accept = Callable[[int, Task, Outcome], Awaitable[None]]

_ATTEMPTS = 3
_WINDOW = 2  # for each worker: tasks started whose outcome has not yet been accepted
_STRAGGLING = 1.5  # times the usual pace


class Scheduler:
    """Workers are asyncio tasks that pull from a priority queue and offload to the executor.

    While `accept` waits for a slow consumer, its worker takes no new task and holds no slot.
    """

    def __init__(
        self, context: Context, stage: Stage, accept: Accept, in_order: bool = False
    ) -> None:
        self._context, self._stage, self._accept, self._in_order = context, stage, accept, in_order
        # The number settles ties, so that tasks themselves are never compared.
        self._queue: asyncio.PriorityQueue[tuple[float, int, Task | None]] = asyncio.PriorityQueue()
        self._window = asyncio.Semaphore(_WINDOW * context.workers)
        self._early: dict[int, tuple[Task, Outcome]] = {}
        self._next, self._turn = 0, asyncio.Lock()
        self._running = 0
        self._all_queued = False
        self._paces: list[float] = []

    async def run(self, tasks: list[Task]) -> None:
        tasks = await self._context.executor.route(tasks)
        for number, task in enumerate(tasks):
            self._queue.put_nowait((0 if self._in_order else -task.priority, number, task))
        async with task_group() as group:
            workers = min(self._context.workers, len(tasks))
            self._end_queue(workers)
            for _ in range(workers):
                group.create_task(self._work(self._window.acquire))

    async def run_as_they_come(self, next_task: Callable[[], Awaitable[Task | None]]) -> None:
        """A task is asked for only when there is room for it, which holds its source back."""
        async with task_group() as group:
            for _ in range(self._context.workers):
                group.create_task(self._work(None))
            for number in count():
                await self._window.acquire()
                if (task := await next_task()) is None:
                    break
                self._queue.put_nowait((0, number, task))
            self._end_queue(self._context.workers)

    def _end_queue(self, workers: int) -> None:
        self._all_queued = True
        for number in range(workers):
            self._queue.put_nowait((float("inf"), number, None))

    async def _work(self, take_permit: Callable[[], Awaitable[object]] | None) -> None:
        while True:
            # The permit comes first. Otherwise later tasks could hold them all, waiting their turn.
            if take_permit is not None:
                await take_permit()
            _, number, task = await self._queue.get()
            if task is None:
                self._window.release()
                return
            await self._hand_over(number, task, await self._outcome(task))

    async def _hand_over(self, number: int, task: Task, outcome: Outcome) -> None:
        if not self._in_order:
            await self._accept(number, task, outcome)
            self._window.release()
            return
        self._early[number] = task, outcome
        async with self._turn:
            while self._next in self._early:
                await self._accept(self._next, *self._early.pop(self._next))
                self._next += 1
                self._window.release()

    async def _outcome(self, task: Task) -> Outcome:
        checkpoints = self._context.checkpoints
        if checkpoints and (saved := await checkpoints.load_split(task)):
            return saved
        began = time.perf_counter()
        outcome = await (
            self._race(task) if self._stage.settings.speculate else self._attempt(task)
        )
        seconds = time.perf_counter() - began
        if self._stage.settings.speculate:
            self._paces = [*self._paces[-99:], seconds / max(task.size, 1)]
        if checkpoints:
            await checkpoints.save_split(task, outcome)
        return outcome

    async def _attempt(self, task: Task) -> Outcome:
        losses = 0
        self._running += 1
        try:
            while True:
                try:
                    outcome = await self._context.executor.run(task)
                except WorkerLost as lost:
                    if (call := lost.timed_out) is not None:
                        late = {**task.timed_out, call: task.timed_out.get(call, 0) + 1}
                        task = task._replace(timed_out=late)
                    elif (losses := losses + 1) == _ATTEMPTS:
                        raise _keeps_dying(task, lost) from None
                    continue
                if isinstance(outcome, Error):
                    raise outcome
                outcome.stats.retried += losses
                return outcome
        finally:
            self._running -= 1

    async def _race(self, task: Task) -> Outcome:
        """Start a backup if the task straggles while a worker is free. The first to end counts."""

        async def backup() -> Outcome:
            began = time.perf_counter()
            while not self._straggles(task, time.perf_counter() - began):
                await asyncio.sleep(0.02)
            self._stage.stats.retried += 1
            return await self._attempt(task)

        async with task_group() as group:
            rivals = [group.create_task(self._attempt(task)), group.create_task(backup())]
            done, behind = await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
            for rival in behind:
                rival.cancel()
        return done.pop().result()

    def _straggles(self, task: Task, seconds: float) -> bool:
        if not self._all_queued or self._running >= self._context.workers or not self._paces:
            return False
        usual = sorted(self._paces)[(len(self._paces) - 1) // 2]
        return seconds > max(_STRAGGLING * usual * task.size, 0.1)


def _keeps_dying(task: Task, lost: WorkerLost) -> TaskError:
    place, what = Place(), "running one task"
    match task.action:
        case MapFiles([first, *more]):
            place, what = Place(first.file.name), f"mapping bytes {first.start:,} to {first.end:,}"
            if more:
                what = f"mapping this file and those up to {more[-1].file.name}"
        case SurveyPiece(piece):
            place = Place(piece.file.name)
        case MapChunks([chunk, *_]):
            place, what = chunk.place(0), f"mapping the {task.size:,} records from here"
        case Reduce(partition):
            what = f"reducing partition {partition}"
    return TaskError(f"a worker died {_ATTEMPTS} times while {what}; the last {lost}", *place)
