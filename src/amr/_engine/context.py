"""What one run of a job holds, from its start to its end."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import cache
from typing import Any

from amr._checkpoint.checkpoints import Checkpoints
from amr._executors.dask.executor import DaskExecutor, DaskJob
from amr._executors.executor import Executor
from amr._executors.processes.executor import ProcessExecutor
from amr._executors.processes.pool import ProcessPool
from amr._executors.threads import ThreadExecutor
from amr._kernel.codec import Codec
from amr._model.errors import Place, by_place
from amr._model.functions import is_async, is_manager, unwrap
from amr._model.job import Job
from amr._model.machine import default_memory
from amr._model.options import Settings
from amr._model.stats import Stats, absorb
from amr._observers.progress import Reporter
from amr._operators.failures import blame
from amr._operators.program import Program, Runtime, Space
from amr._plan.plan import check_stages, claim_iterators, list_stages
from amr._runs.runs import Run, delete, files_of
from amr._runs.scratch import Scratch
from amr._storage import StorageOptions
from amr._waiting import in_thread, to_the_end
from amr._writers.formats import Format

_PIPE_SIZE = 256 * 1024  # a worker process hands over more than this faster through a file
_CHECKPOINT_PARTITIONS = 16  # the same on any machine, since saved runs are partitioned


class Context:
    """Made when the verb is called, which checks its arguments; opened when the job starts."""

    workers: int
    memory: int
    runtime: Runtime  # for the parts of the work that are done in this process
    reporter: Reporter
    checkpoints: Checkpoints | None = None
    format: Format | None = None
    storage_options: StorageOptions = None

    def __init__(self, job: Job[Any, Any], live: bool = False) -> None:
        self.stages = list_stages(job)
        self.last = self.stages[-1]
        self.last.live = live
        self.settings = self.last.settings
        self.codec = Codec()
        self.executor = _executor_for(self.settings, self.codec)
        check_stages(self.stages, can_kill=isinstance(self.executor, ProcessExecutor))
        if isinstance(self.executor, ThreadExecutor) and any(
            s.settings.speculate for s in self.stages
        ):
            raise ValueError('speculate=True needs executor="processes" or Dask')
        if self.settings.checkpoint and not self.executor.local:
            raise ValueError("checkpoint cannot work on Dask, whose workers share no folder")
        self._stats = Stats(stages=[stage.stats for stage in self.stages])
        self._scratch = Scratch()
        self._spill_threads: ThreadPoolExecutor | None = None

    @property
    def stats(self) -> Stats:
        """The totals so far."""
        total = Stats(stages=self._stats.stages)
        for stage in self.stages:
            stage.stats.errors.sort(key=by_place)  # they came in the order that tasks ended
            absorb(total, stage.stats)
        total.keys = self.last.stats.keys
        vars(self._stats).update(vars(total))
        return self._stats

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        claim_iterators(self.stages)
        async with AsyncExitStack() as stack:
            stack.callback(lambda: self.stats)
            stack.push_async_callback(in_thread, self._close_files)
            await in_thread(self._open_files)
            stack.push_async_callback(lambda: to_the_end(self.executor.close()))
            await self.executor.open(await self._program())
            await self._enter_functions(stack)
            self.reporter = Reporter(self.settings.progress, len(self.stages), self.executor)
            yield
            if self.checkpoints is not None:
                await in_thread(self.checkpoints.archive.prune)

    def _open_files(self) -> None:
        self.memory = self.settings.memory or _default_memory()
        self._scratch.create(self.settings.temp_dir)
        if self.settings.checkpoint is not None:
            self.checkpoints = Checkpoints(self.settings.checkpoint, self.codec)
            self.checkpoints.archive.open()

    def _close_files(self) -> None:
        if self._spill_threads is not None:
            self._spill_threads.shutdown()
        self._scratch.remove()
        if self.checkpoints is not None:
            self.checkpoints.archive.close()

    async def _program(self) -> Program:
        """Half the budget is for the workers' tables, an eighth for the runs they have finished,
        and a quarter for the runs that partitions hold."""
        available = await self.executor.default_workers()
        self.workers = self.settings.workers or available
        partitions = _CHECKPOINT_PARTITIONS if self.checkpoints else max(2 * self.workers, 4)
        for stage in self.stages:
            stage.partitions = (stage.settings.partitions or partitions) if stage.keyed else 1
        share = self.memory // self.workers
        space = Space(self._scratch.path, table=share // 2, keep=share // 8)
        steps = [stage.step() for stage in self.stages]
        program = Program(steps, space, self.format, self.storage_options)
        self.runtime = Runtime(program, self.codec)
        if self.checkpoints is not None:
            await in_thread(self.checkpoints.identify, self.stages)
        if not self.executor.local:
            return program._replace(space=space._replace(folder=None))
        if isinstance(self.executor, ProcessExecutor):
            return program._replace(space=space._replace(keep=min(space.keep, _PIPE_SIZE)))
        return program

    async def _enter_functions(self, stack: AsyncExitStack) -> None:
        """Those that are called in this process. Workers enter their own copies."""
        entered = set()
        for stage in self.stages:
            for role, function in ("mapper", stage.job.mapper), ("reducer", stage.job.reducer):
                here = is_async(function) or isinstance(self.executor, ThreadExecutor)
                if here and is_manager(function) and id(unwrap(function)) not in entered:
                    entered.add(id(unwrap(function)))
                    await stack.enter_async_context(_entered(role, function))

    @property
    def spill_threads(self) -> ThreadPoolExecutor:
        """For aiofiles, which would otherwise use the host's default pool."""
        self._spill_threads = self._spill_threads or ThreadPoolExecutor(2, "amr-spill")
        return self._spill_threads

    async def release(self, runs: list[Run]) -> None:
        """Delete the files of runs that are no longer needed, nor any run beside them."""
        if paths := files_of(runs, self._scratch.path):
            await in_thread(delete, paths)


_default_memory = cache(default_memory)


def _executor_for(settings: Settings, codec: Codec) -> Executor:
    if isinstance(settings.executor, DaskExecutor):
        return DaskJob(codec, settings.executor.client)
    if isinstance(settings.executor, ProcessPool):
        return ProcessExecutor(codec, settings.executor, owned=False)
    if settings.executor == "processes":
        return ProcessExecutor(codec, ProcessPool(settings.workers), owned=True)
    return ThreadExecutor(codec)


@asynccontextmanager
async def _entered(role: str, function: Any) -> AsyncIterator[None]:
    """`__exit__` is told of no error and can hide none, as is so in a worker."""
    manager, stack = unwrap(function), AsyncExitStack()

    def enter_here() -> None:
        manager.__enter__()
        stack.push_async_callback(in_thread, manager.__exit__, None, None, None)

    def blamed(error: Exception) -> Exception:
        return blame(role, manager, error, Place())

    try:
        try:
            if isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            else:
                await in_thread(enter_here)
        except Exception as error:
            raise blamed(error) from error
        yield
    finally:
        try:
            await stack.aclose()
        except Exception as error:
            raise blamed(error) from error
