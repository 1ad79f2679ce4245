"""What runs on a Dask worker.

A task's runs stay in the worker's `WorkerStore`. Dask sees only its report, which has a label for
them.
"""

import asyncio
import contextvars
import pickle
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from itertools import chain, count
from typing import Any, NamedTuple

from amr._base.errors import Error, Halt
from amr._base.gauge import STOP, Gauge, new_gauge
from amr._executors.dask.store import Location, WorkerStore
from amr._executors.dask.transfer import Lost, Unreachable, pull, watched
from amr._executors.interpreter import Interpreter
from amr._executors.remote import RemoteJob
from amr._operators.task import Task
from amr._runs.runs import Remote, Run, total_size

_LABEL_KEYS = 256  # the most that a label tells of a run's first keys
_LOOK = 0.1  # seconds between looks at whether running tasks are still wanted
_LEASE = 50  # looks between checks that the job's caller is still there


class Order(NamedTuple):
    """One attempt at a task. In its inputs, a holder is an index into `sources`."""

    job: str
    number: int
    task: bytes
    sources: list[list[Location]]
    drop: Sequence[int]  # outputs that are no longer needed


class Shipment(NamedTuple):
    shipped: bytes
    interpreter: Interpreter
    first_worker: str


class Done(NamedTuple):
    outcome: bytes
    address: str
    digest: bytes = b""


class _Job:
    """One process may hold several workers, and each has its own."""

    def __init__(self, name: str, worker: Any) -> None:
        self.name, self.worker = name, worker
        self.store = WorkerStore(worker.local_directory)
        self.remote_job: RemoteJob | None = None
        self.running: dict[str, Gauge] = {}  # by Dask's key
        worker.handlers["amr"] = update_wrapper(partial(serve, dask_worker=worker), serve)
        self.watch = asyncio.run_coroutine_threadsafe(self._watch(), worker.loop.asyncio_loop)

    async def _watch(self) -> None:
        """Dask only marks a running task that was released, and forgets a dead caller's code."""
        code = code_key(self.name)
        for look in count(1):
            await asyncio.sleep(_LOOK)
            for key, gauge in list(self.running.items()):
                if (task := self.worker.state.tasks.get(key)) and task.state == "cancelled":
                    gauge[STOP] = 1
            if look % _LEASE == 0:
                with suppress(OSError):
                    if not (await self.worker.scheduler.get_task_status(keys=[code]))[code]:
                        await asyncio.shield(end_job(self.name, self.worker))

    async def ask(self, gauge: Gauge, address: str, *request: Any) -> Any:
        looks = count(1)

        async def check() -> None:
            if gauge[STOP]:
                raise Halt
            if next(looks) % 4 == 0 and not await self.worker.scheduler.ncores(workers=[address]):
                raise Unreachable("has left the cluster")

        message = pickle.dumps((self.name, *request))
        if address == self.worker.address:
            return answer(await serve(message, self.worker))
        try:
            reply = await watched(self.worker.rpc(address).amr(request=message), check)
        except Unreachable:
            raise
        except Exception as error:
            raise Unreachable(f"cannot be reached from {self.worker.address}: {error!r}") from None
        return answer(reply)


_lock = threading.Lock()
_jobs: dict[tuple[str, str], _Job] = {}  # by name and the worker's address
_ended: deque[str] = deque(maxlen=1000)  # jobs whose late tasks must not start again


def code_key(job: str) -> str:
    return f"{job}-code"


def task_key(job: str, number: int) -> str:
    return f"{job}-task-{number:09}"


def _job(name: str, worker: Any) -> _Job:
    with _lock:
        if name in _ended:
            raise Halt
        if (name, worker.address) not in _jobs:
            _jobs[name, worker.address] = _Job(name, worker)
        return _jobs[name, worker.address]


def run_task(packed: bytes, code: bytes) -> Done | Lost | Error:
    from distributed import get_worker

    order: Order = pickle.loads(packed)
    key, gauge = task_key(order.job, order.number), new_gauge()
    try:
        job = _job(order.job, get_worker())
    except Halt as halt:
        return halt.error
    job.running[key] = gauge
    job.store.drop(order.drop)
    try:
        result = contextvars.copy_context().run(_run, job, order, code, gauge)
    except (Halt, Lost, Error) as problem:
        result = problem.error if isinstance(problem, Halt) else problem
    finally:
        del job.running[key]
    if gauge[STOP]:  # Dask may have come to want it after all
        result = Lost(set(), "it was stopped")
    if not (isinstance(result, Done) and result.digest):
        job.store.drop([order.number])
    return result


def _run(job: _Job, order: Order, code: bytes, gauge: Gauge) -> Done | Lost | Error:
    shipped, interpreter, first_worker = pickle.loads(code)
    holder, folder = job.worker.address, job.store.folder(order.number)
    with _lock:
        remote_job = job.remote_job = job.remote_job or RemoteJob(shipped, first_worker == holder)
    task = remote_job.unpack(order.task)
    if isinstance(task, Error):
        return Done(remote_job.codec.pack(task), holder)
    interpreter.set_decimal_context()
    outcome = remote_job.run(_with_inputs(task, order, job, folder, gauge), gauge, folder)
    if isinstance(outcome, Error) or not outcome.runs:
        return Done(remote_job.codec.pack(outcome), holder)
    digest = job.store.keep(order.number, outcome.runs)
    outcome = outcome._replace(runs=[_label(outcome.runs)])
    return Done(remote_job.codec.pack(outcome), holder, digest)


def _with_inputs(task: Task, order: Order, job: _Job, folder: str, gauge: Gauge) -> Task:
    """Copy to this worker's disk what others hold of the task's input."""
    remotes = [run.pages for runs in task.inputs for run in runs if isinstance(run.pages, Remote)]
    if not remotes:
        return task
    wanted = [remote._replace(holder=order.sources[remote.holder]) for remote in remotes]
    pulling = pull(wanted, partial(job.ask, gauge), folder, job.worker.address)
    found = iter(asyncio.run_coroutine_threadsafe(pulling, job.worker.loop.asyncio_loop).result())

    def readable(run: Run) -> list[Run]:
        return next(found) if isinstance(run.pages, Remote) else [run]

    return task._replace(inputs=[[*chain(*map(readable, runs))] for runs in task.inputs])


def _label(runs: list[Run]) -> Run:
    """What the caller knows of a task's runs. It stays small, however large or many they are."""
    first, remote = runs[0], Remote(None, None)
    if runs[1:] or not first.first_keys:
        return Run(first.partition, remote, [total_size(runs)], [])
    # Partitions start their steps at different pages, so that together they cover the keys evenly.
    step = -(-len(first.sizes) // _LABEL_KEYS)
    starts = [0, *range(first.partition % step + 1, len(first.sizes), step)]
    sizes = [sum(first.sizes[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]
    # No key is less than the first of these, even if the task has to be run again.
    return Run(
        first.partition, remote, sizes, [b"\0", *(first.first_keys[at] for at in starts[1:])]
    )


async def serve(request: bytes, dask_worker: Any) -> bytes:
    """Call a method of a job's `WorkerStore`, for another worker or the caller."""

    def call() -> bytes:
        name, method, *arguments = pickle.loads(request)
        try:
            result = getattr(_job(name, dask_worker).store, method)(*arguments)
        except Halt as halt:
            result = halt.error
        except (KeyError, OSError) as error:
            result = Unreachable(f"no longer has the job's data: {error!r}")
        return pickle.dumps(result)

    return await asyncio.to_thread(call)


def answer(reply: bytes) -> Any:
    if isinstance(result := pickle.loads(reply), Exception):
        raise result
    return result


async def end_job(name: str, dask_worker: Any) -> bytes | None:
    """Gives the error of the user's `__exit__`, which gets a thread so as not to stall the loop."""

    def end() -> bytes | None:
        with _lock:
            _ended.append(name)
            job = _jobs.pop((name, dask_worker.address), None)
        if job is None:
            return None
        job.watch.cancel()
        for gauge in list(job.running.values()):
            gauge[STOP] = 1
        job.store.close()
        return None if job.remote_job is None else job.remote_job.codec.pack(job.remote_job.leave())

    return await asyncio.to_thread(end)
