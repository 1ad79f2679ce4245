"""What runs on a Dask worker.

A task's runs stay in the worker's `Store`. Dask sees only its report, which has a label for them.
"""

import asyncio
import contextvars
import pickle
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from itertools import count
from typing import Any, NamedTuple

from amr._executors.ambient import Ambient
from amr._executors.dask.store import Part, Store
from amr._executors.dask.transfer import Lost, Unreachable, pull, watched
from amr._executors.guest import Guest
from amr._model.errors import Error, Halt
from amr._model.gauge import STOP, Gauge, new_gauge
from amr._operators.task import Outcome, Task
from amr._runs.runs import Remote, Run, total_size

Location = tuple[str, str]  # a worker's address, and the name of an output there

_LABEL_KEYS = 256  # the most that a label tells of a run's first keys
_LEASE = 5  # seconds between checks that a job's caller is still there


class Order(NamedTuple):
    """One attempt at a task. In its inputs, a holder is an index into `sources`."""

    job: str
    name: str
    task: bytes
    sources: list[Location | None]  # None stands for the next manifest
    drop: Sequence[str]  # outputs that are no longer needed


class Code(NamedTuple):
    shipped: bytes
    ambient: Ambient
    first_worker: str


class Done(NamedTuple):
    outcome: bytes
    address: str = ""
    digest: bytes = b""


class _Job:
    """One process may hold several workers, and each has its own."""

    def __init__(self, name: str, worker: Any) -> None:
        self.name, self.worker = name, worker
        self.store = Store(worker.local_directory)
        self.guest: Guest | None = None
        self.running: dict[str, Gauge] = {}
        worker.handlers["amr"] = update_wrapper(partial(serve, dask_worker=worker), serve)
        self.lease = asyncio.run_coroutine_threadsafe(self._hold(), worker.loop.asyncio_loop)

    async def _hold(self) -> None:
        """Clean up after a caller that dies, which makes the scheduler forget the job's code."""
        key = code_key(self.name)
        while True:
            await asyncio.sleep(_LEASE)
            with suppress(OSError):
                if not (await self.worker.scheduler.get_task_status(keys=[key]))[key]:
                    await asyncio.shield(end_job(self.name, self.worker))

    async def ask(self, gauge: Gauge, address: str, *request: Any) -> Any:
        looks = count(1)

        async def check() -> None:
            if gauge[STOP]:
                raise Halt
            if next(looks) % 4 == 0 and not await self.worker.scheduler.ncores(workers=[address]):
                raise Unreachable("has left the cluster")

        try:
            call = self.worker.rpc(address).amr(request=pickle.dumps((self.name, *request)))
            reply = await watched(call, check)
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


def _job(name: str, worker: Any) -> _Job:
    with _lock:
        if name in _ended:
            raise Halt
        if (name, worker.address) not in _jobs:
            _jobs[name, worker.address] = _Job(name, worker)
        return _jobs[name, worker.address]


def run_task(order: Order, code: bytes, *manifests: bytes) -> Done | Lost | Error:
    """A manifest is a pickled list of locations, which Dask sends once to each worker."""
    from distributed import get_worker

    try:
        job = _job(order.job, get_worker())
        job.running[order.name] = gauge = new_gauge()
        try:
            job.store.drop(order.drop)
            return contextvars.copy_context().run(_run, job, order, code, manifests, gauge)
        except BaseException:
            job.store.drop([order.name])
            raise
        finally:
            job.running.pop(order.name, None)
    except Halt as halt:
        return halt.error
    except (Lost, Error) as problem:
        return problem


def _run(job: _Job, order: Order, code: bytes, manifests: Sequence[bytes], gauge: Gauge) -> Done:
    shipped, ambient, first_worker = pickle.loads(code)
    with _lock:
        guest = job.guest = job.guest or Guest(shipped, first_worker == job.worker.address)
    task = guest.unpack(order.task)
    if isinstance(task, Error):
        return Done(guest.codec.pack(task))
    ambient.set_decimal_context()
    folder, listed = job.store.folder(order.name), iter(manifests)
    sources = [[one] if one else pickle.loads(next(listed)) for one in order.sources]
    outcome = guest.run(_with_inputs(task, sources, job, folder, gauge), gauge, folder)
    if isinstance(outcome, Error) or not outcome.runs or gauge[STOP]:
        job.store.drop([order.name])
        return Done(guest.codec.pack(Halt().error if gauge[STOP] else outcome))
    digest = job.store.keep(order.name, outcome.runs)
    labelled: Outcome = outcome._replace(runs=[_label(outcome.runs)])
    return Done(guest.codec.pack(labelled), job.worker.address, digest)


def _with_inputs(
    task: Task, sources: list[list[Location]], job: _Job, folder: str, gauge: Gauge
) -> Task:
    """Copy to this worker's disk what others hold of the task's input."""
    places = [run.pages for runs in task.inputs for run in runs if isinstance(run.pages, Remote)]
    wanted = [
        (at, Part(name, *place[1:])) for place in places for at, name in sources[place.holder]
    ]
    here, loop = job.worker.address, job.worker.loop.asyncio_loop
    own = [part for address, part in wanted if address == here]
    try:
        found = {True: iter(job.store.find(own))}
    except KeyError:
        raise Lost([part.name for part in own], f"the worker at {here} was restarted") from None
    if others := [one for one in wanted if one[0] != here]:
        pulling = pull(others, partial(job.ask, gauge), folder)
        found[False] = iter(asyncio.run_coroutine_threadsafe(pulling, loop).result())

    def readable(run: Run) -> list[Run]:
        if not isinstance(run.pages, Remote):
            return [run]
        return [one for at, _ in sources[run.pages.holder] for one in next(found[at == here])]

    return task._replace(
        inputs=[[r for run in runs for r in readable(run)] for runs in task.inputs]
    )


def _label(runs: list[Run]) -> Run:
    """What the caller knows of a task's runs. It stays small, however large or many they are."""
    first, place = runs[0], Remote(None, None)
    if runs[1:] or not first.first_keys:
        return Run(first.partition, place, [total_size(runs)], [])
    # Partitions start their steps at different pages, so that together they cover the keys evenly.
    step = -(-len(first.sizes) // _LABEL_KEYS)
    starts = [0, *range(first.partition % step + 1, len(first.sizes), step)]
    sizes = [sum(first.sizes[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]
    # No key is less than the first of these, even if the task has to be run again.
    return Run(first.partition, place, sizes, [b"\0", *(first.first_keys[at] for at in starts[1:])])


async def serve(request: bytes, dask_worker: Any) -> bytes:
    """Call a method of a job's `Store`, for another worker or the caller."""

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


def stop(job: str, name: str, dask_worker: Any) -> None:
    if (found := _jobs.get((job, dask_worker.address))) and (gauge := found.running.get(name)):
        gauge[STOP] = 1


async def end_job(name: str, dask_worker: Any) -> bytes | None:
    """Gives the error of the user's `__exit__`, which gets a thread so as not to stall the loop."""

    def end() -> bytes | None:
        with _lock:
            _ended.append(name)
            job = _jobs.pop((name, dask_worker.address), None)
        if job is None:
            return None
        job.lease.cancel()
        for gauge in list(job.running.values()):
            gauge[STOP] = 1
        job.store.close()
        return None if job.guest is None else job.guest.codec.pack(job.guest.leave())

    return await asyncio.to_thread(end)
