"""The caller's loop as an executor, for the tasks whose function is async.

A phase is one task here, so that all its calls share one window, and it reports in parts.
"""

from amr._base.errors import Error
from amr._base.gauge import new_gauge
from amr._executors.executor import Report
from amr._executors.in_process import InProcess
from amr._executors.loop.caller import Caller, SavedCalls
from amr._executors.loop.mapping import map_feed
from amr._executors.loop.reducing import reduce_all
from amr._kernel.codec import Codec
from amr._model.retry import Retry
from amr._operators.policy import Policy
from amr._operators.tally import Tally
from amr._operators.task import MapFeed, Outcome, ReduceAll, Task


class LoopExecutor(InProcess):
    calls_async = True

    def __init__(self, codec: Codec, saved: SavedCalls | None) -> None:
        super().__init__(codec)
        self._saved = saved
        self._caller: Caller | None = None

    async def default_workers(self) -> int:
        return 1

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        action, step = task.action, self.runtime.program.steps[task.step]
        assert isinstance(action, MapFeed | ReduceAll)
        if isinstance(action, ReduceAll) and action.combiners:  # whose own driver obeys the policy
            step = step._replace(retry=Retry(0), timeout=None, concurrency=action.combiners.room)
        role = "mapper" if isinstance(action, MapFeed) else "reducer"
        caller = self._caller = Caller(Policy(step, self.codec), task.step, self._saved, role)
        space, gauge = self.runtime.program.space, new_gauge()
        with self.watching(gauge):
            if isinstance(action, MapFeed):
                return await map_feed(action, caller, space, report)
            return await reduce_all(action, task.inputs, caller, space, gauge, report)

    def activity(self) -> tuple[int, Tally]:
        """The async calls in flight, and what calls have done that is not yet reported."""
        if self._caller is None:
            return 0, Tally()
        return self._caller.in_flight, self._caller.policy.tally
