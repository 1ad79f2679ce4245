"""Runs of a fold's states that are held in memory: merging them, picking from them, finishing."""

import sys
import time
from bisect import bisect_right
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._model.errors import Error, Halt, Place, TaskError
from amr._model.fold_cells import layout_of
from amr._model.gauge import Gauge
from amr._operators.blame import blame, portable
from amr._operators.execute import execute
from amr._operators.folding import FailedState, merge_states
from amr._operators.guard import Guard
from amr._operators.program import Program, Runtime, Step
from amr._operators.tally import Tally
from amr._operators.task import Reduce, Task
from amr._runs.merging import merge_of
from amr._runs.runs import Run, Space

_MEMORY = Space("", 0, sys.maxsize)

Rename = Callable[[Any], Any]


class States(NamedTuple):
    """Some of a partition's keys. Runs never change, so any thread may read them at any time."""

    runs: list[Run]  # in input order
    low: bytes = b""
    high: bytes | None = None
    wary: bool = False  # whether a `FailedState` may be among them


class Folded(NamedTuple):
    runs: list[Run]  # one, unless there are no keys
    tally: Tally
    failed: dict[bytes, TaskError]  # by key. Some may have been found before.
    seconds: float  # of this thread's CPU


class Folder:
    """Its methods block."""

    def __init__(self, step: Step, codec: Codec, rename: Rename | None) -> None:
        assert step.combiner is not None
        self._step, self._fold, self._codec, self._rename = step, step.combiner, codec, rename

    def merged(self, states: States, gauge: Gauge) -> Folded:
        """One state for each key."""
        return self._merge(states, gauge, final=False)

    def finished(self, states: States, gauge: Gauge, counted: bool = True) -> Folded:
        """The results of the keys that have not failed. A mere look is not held to `max_errors`."""
        merged, step = self._merge(states, gauge, final=True), self._step
        if not merged.runs:
            return merged
        if step.max_errors and not counted:
            step = step._replace(max_errors=None)
        task = Task(0, Reduce(merged.runs[0].partition), [merged.runs])
        outcome = execute(task, Runtime(Program([step], _MEMORY), self._codec), gauge)
        if isinstance(outcome, Error):
            raise outcome
        merged.tally.keys = 0
        merged.tally.add(outcome.tally, self._codec)
        return merged._replace(runs=outcome.runs)

    def _merge(self, states: States, gauge: Gauge, final: bool) -> Folded:
        began, spool = time.thread_time(), _MEMORY.spool(indexed=True)
        merge = merge_of(states.runs, self._codec, gauge, states.low, states.high)
        keys = kernel.StateMerge(merge, layout_of(self._fold))
        writer, guard = kernel.Writer(spool, self._codec), Guard(self._step, self._codec, gauge, {})
        rename, failed = self._rename if final else None, {}
        with guard.counting():
            for key, some in keys if rename else iter(lambda: keys.copy(writer, states.wary), None):
                if isinstance(state := self._as_one(key, some), FailedState):
                    failed[kernel.encode_key(key)] = state.error
                    if final:
                        continue
                try:
                    writer.add(rename(key), state) if rename else writer.answer(merge, state)
                except Error:
                    raise
                except Exception as error:  # a state that cannot be pickled
                    raise self._blame(key, error) from error
        writer.end_run(states.runs[0].partition)
        guard.tally.keys = keys.keys - len(failed)
        return Folded(spool.runs, guard.tally, failed, time.thread_time() - began)

    def _as_one(self, key: Any, states: list[Any]) -> Any:
        try:
            return reduce(partial(merge_states, self._fold), states)
        except Halt:
            raise
        except BaseException as cause:
            portable(error := self._blame(key, cause), self._codec)
            return FailedState(error)

    def _blame(self, key: Any, cause: BaseException) -> TaskError:
        place = Place(key=self._rename(key) if self._rename else key)
        return blame("reducer", self._fold, cause, place)


def keys_of(runs: list[Run], codec: Codec, gauge: Gauge) -> list[Run]:
    """One run of their keys alone."""
    spool = _MEMORY.spool()
    kernel.copy_keys(merge_of(runs, codec, gauge), writer := kernel.Writer(spool, codec))
    writer.end_run(runs[0].partition)
    return spool.runs


def from_key(run: Run, low: bytes, codec: Codec, gauge: Gauge) -> list[Run]:
    """A run of results, without those below `low`."""
    if run.first_keys[0] >= low:
        return [run]
    merge, spool = merge_of([run.between(low, None)], codec, gauge, low), _MEMORY.spool()
    writer = kernel.Writer(spool, codec)
    for _ in merge:
        writer.copy(merge)
    writer.end_run(run.partition)
    return spool.runs


def picked(runs: list[Run], among: list[Run], codec: Codec, gauge: Gauge) -> list[Run]:
    """One run of the entries that these runs have for the keys of those."""
    (keys,), spool = keys_of(among, codec, gauge), _MEMORY.spool(indexed=True)
    if len(keys.sizes) == 1:
        merge, few = merge_of([keys], codec, gauge), []
        while (key := merge.peek()) is not None:
            few.append(key)
            next(merge)
        runs = [_pages_with(few, run) for run in runs]
    kernel.sift(merge_of([keys, *runs], codec, gauge), writer := kernel.Writer(spool, codec))
    writer.end_run(keys.partition)
    return spool.runs


def _pages_with(keys: list[bytes], run: Run) -> Run:
    """A run that has an index was merged, and so has no key on two pages."""
    if not run.first_keys:
        return run
    assert isinstance(run.pages, list)
    numbers = sorted({bisect_right(run.first_keys, key) - 1 for key in keys} - {-1})
    return Run(run.partition, [run.pages[n] for n in numbers], [run.sizes[n] for n in numbers], [])
