"""Tasks on the `to_thread` pool of the caller's process."""

from amr._base.errors import Error
from amr._base.gauge import new_gauge
from amr._base.machine import cores
from amr._base.waits import has_gil, in_thread
from amr._executors.executor import Report
from amr._executors.in_process import InProcess
from amr._operators.execute import execute
from amr._operators.task import Outcome, Task


class ThreadExecutor(InProcess):
    calls_async = False

    async def default_workers(self) -> int:
        # Under the GIL, each busy thread adds to the loop's wait for its turn and gains nothing.
        return min(max(cores(), 2), 4) if has_gil() else cores()

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        gauge = new_gauge()
        with self.watching(task.step, gauge):
            return await in_thread(execute, task, self.runtime, gauge, gauge=gauge)
