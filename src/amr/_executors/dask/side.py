"""What runs on a Dask worker.

Each function's result is a shelf: lists of runs by slot. A run on a cluster is named by the future
of its shelf and its slot, so Dask moves shelves between workers, and remakes any that are lost.
"""

import asyncio
import threading
from collections import deque
from typing import Any

from amr._executors.guest import Guest
from amr._model.errors import Error
from amr._model.gauge import STOP, Gauge, new_gauge
from amr._runs.runs import Remote, Run

REPORT = "report"  # the slot that holds the packed outcome

Shelf = dict[Any, Any]

_lock = threading.Lock()
_guests: dict[str, Guest] = {}
_running: dict[str, Gauge] = {}  # by the name of the task, which starts with that of its job
_ended: deque[str] = deque(maxlen=1000)  # jobs whose late tasks must not start again


def run_task(job: str, name: str, shipped: bytes, message: bytes, *shelves: Shelf) -> Shelf:
    gauge = new_gauge()
    with _lock:
        if job in _ended:
            return {}
        guest = _guests.setdefault(job, Guest(shipped))
        _running[name] = gauge
    try:
        task = guest.unpack(message)
        if isinstance(task, Error):
            return {REPORT: guest.codec.pack(task)}
        inputs = [[found for run in runs for found in _find(run, shelves)] for runs in task.inputs]
        outcome = guest.run(task._replace(inputs=inputs), gauge)
    finally:
        _running.pop(name, None)
    shelf: Shelf = {}
    if not isinstance(outcome, Error):
        for run in outcome.runs:
            shelf.setdefault(run.partition, []).append(run)
        outcome = outcome._replace(runs=[_label(slot, runs) for slot, runs in shelf.items()])
    return {**shelf, REPORT: guest.codec.pack(outcome)}


def _label(partition: int, runs: list[Run]) -> Run:
    """What the driver knows of a slot. It fills in the future."""
    sizes = [size for run in runs for size in run.sizes]
    keys = [key for run in runs for key in run.first_keys]
    return Run(partition, Remote(None, partition), sizes if keys else [sum(sizes)], keys)


def _find(run: Run, shelves: tuple[Shelf, ...]) -> list[Run]:
    return _take(run.pages, shelves) if isinstance(run.pages, Remote) else [run]


def _take(place: Remote, shelves: tuple[Shelf, ...]) -> list[Run]:
    """Here `place.holder` is an index into `shelves`."""
    return [run.between(place.low, place.high) for run in shelves[place.holder].get(place.slot, [])]


def select(places: list[Remote], *shelves: Shelf) -> Shelf:
    """A new shelf, with these places in slots 0, 1 and so on."""
    return {slot: _take(place, shelves) for slot, place in enumerate(places)}


def report(shelf: Shelf) -> Any:
    return shelf.get(REPORT)


def stop(prefix: str) -> None:
    for name, gauge in list(_running.items()):
        if name.startswith(prefix):
            gauge[STOP] = 1


async def end_job(job: str) -> bytes | None:
    """Async, so that the user's `__exit__` can have a thread and not stall the worker's loop."""
    with _lock:
        _ended.append(job)
        guest = _guests.pop(job, None)
    stop(job)
    return None if guest is None else guest.codec.pack(await asyncio.to_thread(guest.leave))
