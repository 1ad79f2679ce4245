"""The caller's loop as an executor, for the tasks whose function is async.

A phase is one task here, so that all its calls share one window, and it reports in parts.
"""

from collections.abc import Mapping
from typing import Any

from amr._base.errors import Error
from amr._base.gauge import new_gauge
from amr._base.waits import load
from amr._executors.executor import Report
from amr._executors.loop.budget import Spending
from amr._executors.loop.caller import Caller, SavedCalls
from amr._executors.threads import InProcess
from amr._kernel.codec import Codec
from amr._model.retry import Retry
from amr._operators.policy import Policy
from amr._operators.program import Step
from amr._operators.tally import Tally
from amr._operators.task import MapFeed, Outcome, ReduceAll, Task


class LoopExecutor(InProcess):
    calls_async = True

    def __init__(self, codec: Codec, saved: Mapping[int, SavedCalls], spending: Spending) -> None:
        super().__init__(codec)
        self._saved, self._spending = saved, spending
        self._callers: dict[tuple[int, str], Caller] = {}

    async def default_workers(self) -> int:
        return 1

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        action, step = task.action, self.program.steps[task.step]
        assert isinstance(action, MapFeed | ReduceAll)
        if isinstance(action, ReduceAll) and action.combiners:  # whose own driver obeys the policy
            step = step._replace(retry=Retry(0), timeout=None, concurrency=action.combiners.room)
        role = "mapper" if isinstance(action, MapFeed) else "reducer"
        caller = self.caller(task.step, step, role, getattr(step, role))
        space, gauge = self.program.space, new_gauge()
        with self.watching(task.step, gauge):
            if isinstance(action, MapFeed):
                await load("amr._executors.loop.mapping")
                from amr._executors.loop.mapping import map_feed

                return await map_feed(action, caller, space, report)
            await load("amr._executors.loop.reducing")
            from amr._executors.loop.reducing import reduce_all

            return await reduce_all(action, task.inputs, caller, space, gauge, report)

    def caller(self, stage: int, step: Step, role: str, function: Any) -> Caller:
        """`role` tells the function from the others of its stage."""
        policy = Policy(step, self.codec)
        caller = Caller(function, policy, stage, role, self._saved.get(stage), self._spending)
        self._callers[stage, role] = caller
        return caller

    def in_flight(self, stage: int) -> int:
        return sum(it.in_flight for (number, _), it in self._callers.items() if number == stage)

    def unreported(self) -> list[Tally]:
        """What calls have done that no outcome has yet told of."""
        return [it.policy.tally for it in self._callers.values()]
