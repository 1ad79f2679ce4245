"""Runs of a fold's states that are held in memory: merging them, picking from them, finishing."""

import sys
import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

from amr._base.errors import Error, Halt, Place, TaskError
from amr._base.gauge import Gauge
from amr._fields.instants import Form
from amr._kernel import kernel
from amr._kernel.accumulators import layout_of
from amr._kernel.codec import Codec
from amr._operators.errors import portable, task_error
from amr._operators.execute import execute
from amr._operators.folding import FailedState, merge_states
from amr._operators.guard import Guard
from amr._operators.program import Program, Step
from amr._operators.tally import Tally
from amr._operators.task import Reduce, Task
from amr._operators.windowing import Assembler, shown_key
from amr._runs.merging import merge_into_one, merge_of
from amr._runs.runs import Run, Space

_MEMORY = Space("", 0, sys.maxsize)


class States(NamedTuple):
    """Some of a partition's keys. Runs never change, so any thread may read them at any time."""

    runs: list[Run]  # in input order
    low: bytes = b""
    wary: bool = False  # whether a `FailedState` may be among them
    windows: Collection[int] | None = None  # those whose results are wanted, if not all


class Folded(NamedTuple):
    runs: list[Run]  # one, unless there are no keys
    tally: Tally
    failed: dict[bytes, TaskError]  # by key. Some may have been found before.
    seconds: float  # of this thread's CPU
    windows: Collection[int] = ()  # that have results


class Folder:
    """Its methods block."""

    def __init__(self, step: Step, codec: Codec) -> None:
        assert step.combiner is not None
        self._step, self._fold, self._codec = step, step.combiner, codec
        self.time_form: Form | None = None  # of the first batch, and so of every window's start

    def finished(self, states: States, gauge: Gauge) -> Folded:
        """The results of the keys that have not failed."""
        states, windows = self._by_window(states, gauge)
        return self._reduced(self._step, states, gauge)._replace(windows=windows)

    def results_so_far(self, states: States, changed: list[Run] | None, gauge: Gauge) -> list[Run]:
        """For a mere look, which is not held to `max_errors`.

        With `changed`, only the results that have a pane and a key of those runs.
        """
        step, codec, wanted = self._step, self._codec, states
        if changed is not None:
            wanted = states._replace(runs=picked(states.runs, changed, codec, gauge))
        wanted, _ = self._by_window(wanted, gauge)
        if changed and wanted.runs and step.window and step.window.step:  # other panes count too
            whole, _ = self._by_window(states, gauge)
            wanted = whole._replace(runs=picked(whole.runs, wanted.runs, codec, gauge))
        lenient = step._replace(max_errors=None) if step.max_errors else step
        folded = self._reduced(lenient, wanted, gauge)
        if folded.failed and step.max_errors == 0:
            raise next(iter(folded.failed.values()))
        return folded.runs

    def _by_window(self, states: States, gauge: Gauge) -> tuple[States, list[int]]:
        """The states of panes as those of windows, and the windows that have any."""
        if not (self.time_form and states.runs):
            return states, []
        assembler = Assembler(self._step, self.time_form, _MEMORY, self._codec, gauge)
        runs, windows = assembler.windows(states.runs, states.windows)
        return States(runs, wary=states.wary), windows

    def _reduced(self, step: Step, states: States, gauge: Gauge) -> Folded:
        merged = self.merged(states, gauge, final=True)
        if not merged.runs:
            return merged
        task = Task(0, Reduce(merged.runs[0].partition), [merged.runs])
        outcome = execute(task, Program({0: step}, _MEMORY), self._codec, gauge)
        if isinstance(outcome, Error):
            raise outcome
        merged.tally.keys = 0
        merged.tally.add(outcome.tally, self._codec)
        return merged._replace(runs=outcome.runs)

    def merged(self, states: States, gauge: Gauge, final: bool = False) -> Folded:
        """One state for each key."""
        if not states.runs:
            return Folded([], Tally(), {}, 0)
        began, spool = time.thread_time(), _MEMORY.spool(indexed=True)
        merge = merge_of(states.runs, self._codec, gauge, states.low)
        keys = kernel.StateMerge(merge, layout_of(self._fold))
        writer, guard = kernel.Writer(spool, self._codec), Guard(self._step, self._codec, gauge, {})
        failed = {}
        with guard.counting():
            for key, some in iter(lambda: keys.copy(writer, states.wary), None):
                if isinstance(state := self._as_one(key, some, final), FailedState):
                    failed[kernel.encode_key(key)] = state.error
                    if final:
                        continue
                try:
                    writer.answer(merge, state)
                except Error:
                    raise
                except Exception as error:  # a state that cannot be pickled
                    raise self._task_error(key, error, final) from error
        writer.end_run(states.runs[0].partition)
        guard.tally.keys = keys.keys - len(failed)
        return Folded(spool.runs, guard.tally, failed, time.thread_time() - began)

    def _as_one(self, key: Any, states: Iterable[Any], final: bool) -> Any:
        try:
            return reduce(partial(merge_states, self._fold), states)
        except Halt:
            raise
        except BaseException as cause:
            portable(error := self._task_error(key, cause, final), self._codec)
            return FailedState(error)

    def _task_error(self, key: Any, cause: BaseException, final: bool) -> TaskError:
        if self.time_form and not final:
            key = shown_key(self._step, self.time_form, key)
        return task_error("reducer", self._fold, cause, Place(key=key))


def keys_of(runs: list[Run], codec: Codec, gauge: Gauge) -> list[Run]:
    """One run of their keys alone."""
    return _copied(kernel.copy_keys, runs, codec, gauge)


def from_key(run: Run, low: bytes, codec: Codec, gauge: Gauge) -> list[Run]:
    """A run of results, without those below `low`."""
    if run.first_keys[0] >= low:
        return [run]
    merge_into_one([run.between(low, None)], codec, gauge, spool := _MEMORY.spool(), low=low)
    return spool.runs


def picked(runs: list[Run], among: list[Run], codec: Codec, gauge: Gauge) -> list[Run]:
    """One run of the entries that these runs have for the keys of those."""
    if not (runs and among):
        return []
    (keys,) = keys_of(among, codec, gauge)
    if len(keys.sizes) == 1:
        merge, few = merge_of([keys], codec, gauge), []
        while (key := merge.peek()) is not None:
            few.append(key)
            next(merge)
        runs = [_pages_with(few, run) for run in runs]
    return _copied(kernel.sift, [keys, *runs], codec, gauge)


def _copied(
    copy: Callable[[kernel.Merge, kernel.Writer], None], runs: list[Run], codec: Codec, gauge: Gauge
) -> list[Run]:
    spool = _MEMORY.spool(indexed=True)
    copy(merge_of(runs, codec, gauge), writer := kernel.Writer(spool, codec))
    writer.end_run(runs[0].partition)
    return spool.runs


def _pages_with(keys: list[bytes], run: Run) -> Run:
    """A run that has an index was merged, and so has no key on two pages."""
    if not run.first_keys:
        return run
    assert isinstance(run.pages, list)
    numbers = sorted({bisect_right(run.first_keys, key) - 1 for key in keys} - {-1})
    return Run(run.partition, [run.pages[n] for n in numbers], [run.sizes[n] for n in numbers], [])
