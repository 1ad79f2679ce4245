"""Tasks on the `to_thread` pool of the caller's process, and what that shares with the loop."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any

from amr._base.errors import Error, Place
from amr._base.functions import is_async, is_manager, unwrap
from amr._base.gauge import new_gauge
from amr._base.machine import cores
from amr._base.waits import has_gil, in_thread
from amr._executors.executor import Executor, Report
from amr._operators.errors import task_error
from amr._operators.execute import execute
from amr._operators.program import Program
from amr._operators.reads import Reads
from amr._operators.task import Outcome, Task


class InProcess(Executor):
    """Its functions are the caller's own objects."""

    program: Program
    calls_async: bool  # which of the two kinds of function it calls

    @asynccontextmanager
    async def running(self, program: Program) -> AsyncIterator[None]:
        """Functions are entered and left in one asyncio task, as cancel scopes demand."""
        self.program = program
        managers: dict[int, tuple[str, Any]] = {}
        for step in program.steps.values():
            for role, function in step.roles(in_caller=self.calls_async):
                is_ours = role == "step" or is_async(function) == self.calls_async
                if is_manager(function) and is_ours:
                    managers.setdefault(id(unwrap(function)), (role, unwrap(function)))
        async with AsyncExitStack() as stack:
            for role, manager in managers.values():
                with Reads(manager, shared=True) if program.notes_reads else nullcontext():
                    await stack.enter_async_context(_entered(role, manager))
            yield


@asynccontextmanager
async def _entered(role: str, manager: Any) -> AsyncIterator[None]:
    """`__exit__` is told of no error and can hide none, as is so in a worker."""
    stack = AsyncExitStack()

    def enter_here() -> None:
        manager.__enter__()
        stack.push_async_callback(in_thread, manager.__exit__, None, None, None)

    try:
        try:
            if isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            else:
                await in_thread(enter_here)
        except Exception as error:
            raise task_error(role, manager, error, Place()) from error
        yield
    finally:
        try:
            await stack.aclose()
        except Exception as error:
            raise task_error(role, manager, error, Place()) from error


class ThreadExecutor(InProcess):
    calls_async = False

    async def default_workers(self) -> int:
        # Under the GIL, each busy thread adds to the loop's wait for its turn and gains nothing.
        return min(max(cores(), 2), 4) if has_gil() else cores()

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        gauge = new_gauge()
        with self.watching(task.step, gauge):
            return await in_thread(execute, task, self.program, self.codec, gauge, gauge=gauge)
