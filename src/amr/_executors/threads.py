"""Tasks on threads of the caller's process."""

from amr._executors.executor import Executor
from amr._model.errors import Error
from amr._model.gauge import new_gauge
from amr._model.machine import cores
from amr._operators.execute import execute
from amr._operators.program import Program, Runtime
from amr._operators.task import Outcome, Task
from amr._waiting import has_gil, in_thread


class ThreadExecutor(Executor):
    """The functions are the caller's own objects, so the driver enters those that need it."""

    runtime: Runtime

    async def default_workers(self) -> int:
        # Under the GIL, each busy thread adds to the loop's wait for its turn and gains nothing.
        return min(max(cores(), 2), 4) if has_gil() else cores()

    async def open(self, program: Program) -> None:
        self.runtime = Runtime(program, self.codec)

    async def run(self, task: Task) -> Outcome | Error:
        gauge = new_gauge()
        with self.watching(gauge):
            return await in_thread(execute, task, self.runtime, gauge, gauge=gauge)

    async def close(self) -> None:
        pass
