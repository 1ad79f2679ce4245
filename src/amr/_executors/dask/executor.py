"""Tasks on a `dask.distributed` cluster, which does all the scheduling and moving of data."""

import asyncio
import math
import os
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar

from amr._executors.dask import side
from amr._executors.executor import Executor, Report, pack, ship
from amr._kernel.codec import Codec
from amr._model.errors import Error, TaskError, brief
from amr._model.options import Cluster
from amr._model.version import __version__
from amr._operators.program import Program
from amr._operators.task import MapChunks, Outcome, Task
from amr._runs.runs import Remote, Run
from amr._waiting import in_thread, to_the_end

T = TypeVar("T")

DIRECT_TRANSFERS = 1024  # more pairs of producer and consumer than this go through a middle layer
_PATIENCE = 15  # seconds to wait for a scheduler that does not answer


class DaskExecutor(Cluster):
    """Runs jobs through a `distributed.Client`, sync or async, which stays yours to close.

    The scheduler and every worker need this version of amr. Inputs and outputs must be paths or
    URLs that the workers, and the caller, can reach.
    """

    def __init__(self, client: Any) -> None:
        if not hasattr(client, "scheduler_info"):
            raise TypeError(f"pass a distributed.Client(address), not {brief(client)}")
        self.client = client


class DaskJob(Executor):
    local = False
    can_back_up = True

    def __init__(self, codec: Codec, client: Any) -> None:
        super().__init__(codec)
        self._client = client
        self._id = f"amr-{os.urandom(8).hex()}"
        self._numbers = count()
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()
        self._busy: Counter[str] = Counter()  # our tasks on each worker
        self._checked: set[str] = set()
        self._code: Any = None

    async def _on_client(self, work: Coroutine[Any, Any, T]) -> T:
        """A sync client has a loop of its own, on another thread."""
        if self._client.status not in ("running", "connecting"):
            work.close()
            raise Error("the Dask client is not connected; check the scheduler's address")
        try:
            loop = self._client.loop.asyncio_loop
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
        except Error:
            raise
        except Exception as error:
            if type(error).__name__ == "KilledWorker":
                raise TaskError(f"a task keeps killing its Dask worker: {error}") from error
            raise Error(
                f"the Dask cluster failed or its scheduler cannot be reached: {error!r}"
            ) from error

    async def default_workers(self) -> int:
        workers = await self._on_client(self._workers())
        if not workers:
            raise Error("the Dask cluster has no workers; await client.wait_for_workers(1) first")
        return sum(workers.values())

    async def _workers(self) -> dict[str, int]:
        """The threads of each worker, once it is known to have the right amr."""

        def version() -> str:  # nested, so that it is pickled by value
            try:
                from amr._model.version import __version__
            except ImportError:
                return "no amr"
            return f"amr {__version__}"

        async with asyncio.timeout(_PATIENCE):
            threads: dict[str, int] = await self._client.scheduler.ncores()
        if new := list(threads.keys() - self._checked):
            found = await self._client.run(version, workers=new, on_error="ignore")
            if not self._checked:
                found["the scheduler"] = await self._client.run_on_scheduler(version)
            for address, has in found.items():
                if has != f"amr {__version__}":
                    where = address if address == "the scheduler" else f"the worker at {address}"
                    raise Error(f"{where} has {has}; install amr {__version__} there")
            self._checked.update(new)
        return threads

    async def open(self, program: Program) -> None:
        async def submit(shipped: bytes) -> None:
            # A task, because Dask can remake its result; scattered data dies with its worker.
            self._code = self._submit(bytes, shipped, key=self._name("code"))

        await self._on_client(submit(await in_thread(ship, program, self.codec)))

    def _name(self, kind: str) -> str:
        return f"{self._id}-{kind}-{next(self._numbers):09}"

    def _submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        future = self._client.submit(function, *arguments, pure=False, **options)
        self._futures.add(future)
        return future

    async def run(self, task: Task, report: Report) -> Outcome | Error:
        shelves: dict[Any, int] = {}
        inputs = [[_by_index(run, shelves) for run in runs] for runs in task.inputs]
        message = await in_thread(pack, task._replace(inputs=inputs), self.codec)
        priority = 0 if isinstance(task.action, MapChunks) else task.priority
        shelf, packed = await self._on_client(self._run(message, list(shelves), priority))
        outcome: Outcome | Error = await in_thread(self.codec.unpack, packed)
        if isinstance(outcome, Error):
            return outcome
        runs = [run._replace(pages=Remote(shelf, run.partition)) for run in outcome.runs]
        return outcome._replace(runs=runs)

    async def _run(self, message: bytes, shelves: list[Any], priority: int) -> tuple[Any, bytes]:
        # Dask would put every task where the job's code is, and a backup beside its straggler.
        threads = await self._workers()
        worker = min(threads, key=lambda name: self._busy[name] / threads[name], default="")
        name = self._name("task")
        placing = {"workers": [worker], "allow_other_workers": True} if worker else {}
        function = partial(side.run_task, self._id, name)
        shelf = self._submit(
            function, self._code, message, *shelves, key=name, priority=priority, **placing
        )
        self._busy[worker] += 1
        try:
            report = self._submit(side.report, shelf, key=self._name("report"), priority=2**62)
            return shelf, await report
        except asyncio.CancelledError:
            with suppress(Exception):  # cancelling a future does not stop its task
                async with asyncio.timeout(_PATIENCE):
                    await self._client.run(side.stop, name, on_error="ignore")
            raise
        finally:
            self._busy[worker] -= 1

    async def route(self, tasks: list[Task]) -> list[Task]:
        """Dask moves whole results, so cut each shelf into the parts that each task needs.

        For M producers and P consumers that is M*P small tasks. Where that is many, a first
        round cuts shelves by bands of √P consumers and a second regroups them: about 2M√P.
        """
        producers: dict[Any, int] = {}
        pairs = {
            (producers.setdefault(place.holder, len(producers)), consumer)
            for consumer, task in enumerate(tasks)
            for runs in task.inputs
            for _, place, _, _ in runs
            if isinstance(place, Remote)
        }
        if len(pairs) <= len(producers):
            return tasks
        if len(pairs) <= DIRECT_TRANSFERS:
            return await self._regroup(tasks, lambda shelf, consumer: (shelf, consumer))
        band = math.isqrt(len(tasks))
        tasks = await self._regroup(tasks, lambda shelf, consumer: (shelf, consumer // band))
        groups: dict[tuple[Any, int], int] = {}
        seen: Counter[int] = Counter()

        def second_round(shelf: Any, consumer: int) -> Hashable:
            if (shelf, consumer // band) not in groups:
                groups[shelf, consumer // band] = seen[consumer // band] // band
                seen[consumer // band] += 1
            return groups[shelf, consumer // band], consumer

        return await self._regroup(tasks, second_round)

    async def _regroup(
        self, tasks: list[Task], group: Callable[[Any, int], Hashable]
    ) -> list[Task]:
        """Make a new shelf for each group of inputs, and point the tasks at those."""
        members: dict[Hashable, list[tuple[list[Run], int]]] = defaultdict(list)
        tasks = [task._replace(inputs=[list(runs) for runs in task.inputs]) for task in tasks]
        for consumer, task in enumerate(tasks):
            for runs in task.inputs:
                for index, run in enumerate(runs):
                    if isinstance(run.pages, Remote):
                        members[group(run.pages.holder, consumer)].append((runs, index))
            await asyncio.sleep(0)

        async def submit() -> None:
            for places in members.values():
                shelves: dict[Any, int] = {}
                wanted: list[Any] = [
                    _by_index(runs[index], shelves).pages for runs, index in places
                ]
                function = partial(side.select, wanted)
                shelf = self._submit(function, *shelves, key=self._name("select"), priority=2**61)
                for slot, (runs, index) in enumerate(places):
                    runs[index] = runs[index]._replace(pages=Remote(shelf, slot))
                await asyncio.sleep(0)

        await self._on_client(submit())
        return tasks

    async def fetch(self, run: Run) -> list[Run]:
        async def gather(place: Remote) -> list[Run]:
            function = partial(side.select, [place._replace(holder=0)])
            shelf = await self._submit(function, place.holder, key=self._name("fetch"))
            return list(shelf[0])

        return await self._on_client(gather(run.pages)) if isinstance(run.pages, Remote) else [run]

    async def close(self) -> None:
        async def release() -> list[bytes | None]:
            # Not `client.cancel`: it fails an assertion in the scheduler, which then drops the
            # whole client, when a future's dependent has already been released.
            for future in list(self._futures):
                future.release()
            ended = await self._client.run(side.end_job, self._id, on_error="ignore")
            return list(ended.values())

        if self._code is None:
            return
        reports: list[bytes | None] = []
        with suppress(Error):  # a cluster that is gone holds nothing
            reports = await to_the_end(self._on_client(release()))
        for report in filter(None, reports):
            if error := self.codec.unpack(report):
                raise error


def _by_index(run: Run, shelves: dict[Any, int]) -> Run:
    """Swap a run's future for its place among the arguments of a Dask task."""
    if not isinstance(run.pages, Remote):
        return run
    index = shelves.setdefault(run.pages.holder, len(shelves))
    return Run(run.partition, run.pages._replace(holder=index), [], [])
