"""Tasks in worker processes, of a pool made for the job or one that is shared."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

from amr._base.errors import Error
from amr._base.functions import is_manager
from amr._base.waits import in_thread, task_group, to_the_end
from amr._executors.executor import Executor, Report, WorkerLost, pack, ship
from amr._executors.interpreter import Interpreter
from amr._executors.processes.child import Child, import_path
from amr._executors.processes.logs import Levels, deliver
from amr._executors.processes.messages import Request, Setup
from amr._executors.processes.pool import ProcessPool
from amr._executors.processes.slots import Turn
from amr._kernel.codec import Codec
from amr._operators.program import Program
from amr._operators.task import MapChunks, MapFiles, Outcome, Task

_job_ids = count()
_SMALL = 32 * 1024  # pickling this little takes less time than handing it to a thread


class ProcessExecutor(Executor):
    can_back_up = True
    hand_over = 256 * 1024

    def __init__(self, codec: Codec, pool: ProcessPool, owned: bool) -> None:
        super().__init__(codec)
        self._pool, self._owned = pool, owned
        self._id = next(_job_ids)
        self._has_managers = False

    async def default_workers(self) -> int:
        return self._pool.workers

    @asynccontextmanager
    async def running(self, program: Program) -> AsyncIterator[None]:
        try:
            await self._open(program)
            yield
        finally:
            await to_the_end(self._close())

    async def _open(self, program: Program) -> None:
        def setup() -> Setup:
            shipped = ship(program, self.codec)
            return Setup(
                shipped, import_path(), os.getcwd(), Interpreter.current(), Levels.current()
            )

        # One worker, which any input needs, starts up while code is packed and files are listed.
        # A checkpoint may hold all the work, and then none is needed.
        if self._owned and not program.notes_reads:
            async with self._pool._lease(self._id):
                pass
        self._timeouts = {number: step.timeout for number, step in program.steps.items()}
        self._setup = await in_thread(setup)
        roles = (it for step in program.steps.values() for it in step.roles())
        self._has_managers = any(is_manager(function) for _, function in roles)

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        if _is_small(task):
            message = pack(task, self.codec)
        else:
            message = await in_thread(pack, task, self.codec)
        async with self._pool._lease(self._id) as child:
            setup = None
            if self._id not in child.jobs:
                child.jobs.add(self._id)
                setup, self._setup = self._setup, self._setup._replace(first=False)
            with self.watching(task.step, child.gauge):
                request = Request(self._id, message, setup)
                reply = await child.ask(request, self._log, self._timeouts[task.step])
        outcome: Outcome | Error = (
            self.codec.unpack(reply)
            if len(reply) < _SMALL
            else await in_thread(self.codec.unpack, reply)
        )
        return outcome

    def _log(self, records: list[bytearray]) -> None:
        for record in records:
            deliver(record, self.codec)

    async def _close(self) -> None:
        try:
            async with task_group() as group:
                for child in self._pool._hosts_of(self._id):
                    group.create_task(self._leave(child))
        finally:
            if self._owned:
                await self._pool.aclose()

    async def _leave(self, child: Child) -> None:
        """Wait for `__exit__` to run, but not for a worker that is busy with another job."""
        child.jobs.remove(self._id)
        turn = Turn(self._id)
        if not (self._has_managers and self._pool._reserve(child, turn)):
            self._pool._tell_of_end(child, self._id)
            return
        async with self._pool._holding(child, turn):
            try:
                error = self.codec.unpack(await child.ask(Request(self._id, None), self._log))
            except WorkerLost as lost:
                raise Error(f"a worker process {lost} in a function's __exit__") from None
        if error is not None:
            raise error


def _is_small(task: Task) -> bool:
    if isinstance(task.action, MapFiles):
        return len(task.action.pieces) < 32
    runs = sum(map(len, task.inputs))
    return not isinstance(task.action, MapChunks) and task.size < _SMALL and runs < 32
