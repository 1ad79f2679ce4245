"""What the executors in the caller's process share: its functions are the caller's own objects."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any

from amr._base.errors import Place
from amr._base.functions import is_async, is_manager, unwrap
from amr._base.waits import in_thread
from amr._executors.executor import Executor
from amr._operators.errors import task_error
from amr._operators.program import Program, Runtime
from amr._operators.reads import Reads


class InProcess(Executor):
    runtime: Runtime
    calls_async: bool  # which of the two kinds of function it calls

    @asynccontextmanager
    async def running(self, program: Program) -> AsyncIterator[None]:
        """Functions are entered and left in one asyncio task, as cancel scopes demand."""
        self.runtime = Runtime(program, self.codec)
        managers: dict[int, tuple[str, Any]] = {}
        for step in program.steps.values():
            steps = [("step", it) for it in step.step_functions(in_caller=self.calls_async)]
            for role, function in *steps, ("mapper", step.mapper), ("reducer", step.reducer):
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
