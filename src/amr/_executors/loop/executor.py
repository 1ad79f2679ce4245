"""The caller's loop as an executor, for the tasks whose function is async.

A phase is one task here, so that all its calls share one window, and it reports in parts.
"""

from functools import partial

from amr._executors.executor import Report
from amr._executors.here import InProcess
from amr._executors.loop.caller import Caller, SavedCalls
from amr._executors.loop.mapping import map_feed
from amr._executors.loop.reducing import reduce_all
from amr._kernel.codec import Codec
from amr._model.errors import Error
from amr._model.gauge import new_gauge
from amr._operators.policy import Policy
from amr._operators.task import MapFeed, Outcome, ReduceAll, Task


class LoopExecutor(InProcess):
    calls_async = True

    def __init__(self, codec: Codec, saved: SavedCalls | None) -> None:
        super().__init__(codec)
        self._saved = saved

    async def default_workers(self) -> int:
        return 1

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        policy = Policy(self.runtime.program.steps[task.step], self.codec)
        caller = partial(Caller, policy, task.step, self._saved)
        space, gauge = self.runtime.program.space, new_gauge()
        with self.watching(gauge):
            if isinstance(task.action, MapFeed):
                return await map_feed(task.action, caller("mapper"), space, report)
            assert isinstance(task.action, ReduceAll)
            flow = task.action.flow
            return await reduce_all(task.inputs, flow, caller("reducer"), space, gauge, report)
