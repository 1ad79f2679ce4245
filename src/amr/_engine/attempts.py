"""Getting one outcome for a task, though its worker is lost, is killed for time, or is slow."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Literal

from amr._base.errors import Error, Place, TaskError
from amr._base.waits import task_group
from amr._executors.executor import Executor, Report, WorkerLost
from amr._observers.events import Events, Mishap
from amr._operators.task import MapChunks, MapFiles, Outcome, Reduce, SurveyPiece, Task
from amr._plan import Stage

_ATTEMPTS = 3
_STRAGGLING = 1.5  # times the usual pace


class Attempts:
    def __init__(self, stage: Stage, workers: int, events: Events) -> None:
        self._stage, self._workers, self._events = stage, workers, events
        self.all_queued = False
        self._running = 0
        self._paces: deque[float] = deque(maxlen=100)

    async def outcome(self, executor: Executor, worker: int, task: Task, report: Report) -> Outcome:
        attempt = partial(self._attempt, executor, worker, task, report)
        if not (self._stage.settings.speculate and executor.can_back_up):
            return await attempt()
        began = time.perf_counter()
        outcome = await self._race(attempt, worker, task)
        self._paces.append((time.perf_counter() - began) / max(task.size, 1))
        return outcome

    async def _attempt(
        self, executor: Executor, worker: int, task: Task, report: Report
    ) -> Outcome:
        losses = 0
        self._running += 1
        try:
            while True:
                try:
                    outcome = await executor.run(task, report)
                except WorkerLost as lost:
                    if (call := lost.timed_out) is not None:
                        late = {**task.timed_out, call: task.timed_out.get(call, 0) + 1}
                        task = task._replace(timed_out=late)
                    elif (losses := losses + 1) == _ATTEMPTS:
                        raise _keeps_dying(task, lost) from None
                    kind: Literal["lost", "timeout"] = "lost" if call is None else "timeout"
                    self._events.emit(Mishap(task.step, kind, worker, time.perf_counter()))
                    continue
                if isinstance(outcome, Error):
                    raise outcome
                return outcome
        finally:
            self._running -= 1

    async def _race(
        self, attempt: Callable[[], Coroutine[Any, Any, Outcome]], worker: int, task: Task
    ) -> Outcome:
        """Start a backup if the task straggles while a worker is free. The first to end counts."""

        async def backup() -> Outcome:
            began = time.perf_counter()
            while not self._straggles(task, time.perf_counter() - began):
                await asyncio.sleep(0.02)
            self._events.emit(Mishap(task.step, "backup", worker, time.perf_counter()))
            return await attempt()

        async with task_group() as group:
            rivals = [group.create_task(attempt()), group.create_task(backup())]
            done, behind = await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
            for rival in behind:
                rival.cancel()
        return done.pop().result()

    def _straggles(self, task: Task, seconds: float) -> bool:
        if not self.all_queued or self._running >= self._workers or not self._paces:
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
