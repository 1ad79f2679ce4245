"""A map task: call the mapper on each record, and group its pairs into sorted runs."""

import operator
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from amr._base.errors import BadRecord, Halt, Place
from amr._base.gauge import BYTES, RECORDS
from amr._fields.fields import Field, Probe, look_up
from amr._formats.names import is_alike
from amr._formats.records import Block, Chunk
from amr._kernel import compiled_kernel, kernel
from amr._kernel.accumulators import Accumulator
from amr._operators.column_steps import fields_to_read, past_transforms
from amr._operators.columns import ColumnMapper
from amr._operators.errors import portable, task_error
from amr._operators.folding import FailedState, accumulators_in, combiner_for, wanted_fields
from amr._operators.guard import Guard
from amr._operators.records import as_calls, read_chunks
from amr._operators.steps import steps_in_task
from amr._operators.task import Outcome, Task
from amr._operators.windowing import Windowing, partition_without_time, shown_key
from amr._runs.runs import Space


def run_map(task: Task, space: Space, guard: Guard) -> Outcome:
    step, gauge = guard.step, guard.gauge
    assert step.mapper is not None
    pairs, mapper = Pairs(guard, space), guard.replaying(step.mapper)

    def call(calls: Chunk) -> None:
        pairs.feed(mapper, calls)
        guard.tally.records += len(calls.records[0] if step.batch else calls)
        gauge[RECORDS] = guard.tally.records

    steps = steps_in_task(guard)
    with closing(read_chunks(task, step, guard.codec, gauge)) as chunks:
        rest: Iterable[Chunk | Block] = (
            steps.transformed(chunks, guard.tolerate) if steps else chunks
        )
        # The only way onto the column path, which the pure-Python kernel does not have.
        if compiled_kernel and step.keyed and fields_to_read(past_transforms(step)) is not None:
            columns = ColumnMapper(pairs.sink, pairs.probe, pairs.windows, guard, call, steps)
            rest = columns.leftovers(rest)
        if steps:
            rest = steps.by_record(rest, guard.tolerate)
        for calls in as_calls(rest, step, guard.tolerate):
            call(calls)
    pairs.flush()
    guard.tally.bytes = gauge[BYTES]
    outcome = pairs.hand_over()
    if steps:
        steps.report(outcome.tally)
    return outcome


class Pairs:
    """Where a mapper's pairs go: the kernel's sink for a step, and the runs that it makes."""

    def __init__(self, guard: Guard, space: Space) -> None:
        self._guard, self._spool = guard, space.spool()
        self._calls = self._handed_over = 0
        step = guard.step
        self.windows = Windowing(step) if step.window else None
        self.sink = self._table(space) if step.keyed else kernel.Writer(self._spool, guard.codec)
        self.probe = Probe(wanted_fields(step.mapper, step.reducer))
        later = accumulators_in(step.reducer) if step.combiner is None else ()
        self._look = partial(_read_early, self.probe, later) if later else self.probe
        if self.probe.missing:
            self.sink.probe = self._look
        # Each table has its own header, which only for `by` is matched with the job's names.
        is_unmatched = step.reading.format in ("csv", "parquet") and not step.reading.named
        self._unmatched = frozenset(self.probe.missing if is_unmatched else ())

    def _table(self, space: Space) -> kernel.Table:
        guard = self._guard
        step, codec = guard.step, guard.codec
        partitioner = step.partitioner and partial(_partition, step.partitioner, step.partitions)
        if self.windows and self.windows.panes.width > 1:
            partitioner = partial(partition_without_time, step.partitions)
        fold, failed = step.combiner, partial(_failed_state, guard, self.windows)
        combiner = None if fold is None else combiner_for(fold, failed)
        return kernel.Table(
            self._spool, codec, space.table, step.partitions, partitioner, combiner, step.sort_key
        )

    def feed(self, mapper: Callable[[Any], Any], calls: Chunk) -> None:
        """Make the calls. One that fails leaves no pairs."""
        at, stop = 0, len(calls.records)
        if self._unmatched:
            self.sink.probe = partial(_check_spelling, set(self._unmatched), self._look)
        if self.windows:
            mapper = partial(self.windows.pairs, mapper, calls.log)
        while at < stop:
            try:
                self._call(mapper, calls.records, at, stop)
                break
            except BaseException as error:
                failure, at = error, self.sink.position
            again = partial(self._call, mapper, calls.records, at, at + 1)
            place = partial(calls.place, at)
            self._guard.recover("mapper", failure, again, place, calls.records[at])
            at += 1
        self._calls += stop

    def _call(self, mapper: Callable[[Any], Any], records: list[Any], at: int, stop: int) -> None:
        guard = self._guard
        if guard.step.guarded:
            counts = guard.pending, guard.tally.counters
            self.sink.feed_guarded(mapper, records, at, stop, guard.gauge, self._calls + 1, *counts)
        else:  # a failure ends the job, so a call's pairs need not wait for its end
            self.sink.feed(mapper, records, guard.gauge)

    def flush(self) -> None:
        if isinstance(self.sink, kernel.Writer):
            self.sink.end_run(0)
            return
        try:
            self.sink.drain()
        except Exception as error:  # a state that cannot be pickled, say
            raise Halt(task_error("reducer", self._guard.step.combiner, error, Place())) from None

    def hand_over(self) -> Outcome:
        """The runs that have been finished, and what has happened, since this was last called."""
        self._guard.keep_counts()
        tally = self._guard.take_tally()
        tally.fields_found, tally.fields_seen = set(self.probe.found), set(self.probe.seen)
        if self.windows:
            tally.time_form, tally.times = self.windows.form, self.windows.take_times()
        tally.pairs, self._handed_over = self.sink.pairs - self._handed_over, self.sink.pairs
        if not self._spool.runs:
            return Outcome(tally, [])
        runs, tally.spilled = self._spool.hand_over()
        return Outcome(tally, runs)


def _read_early(probe: Probe, accumulators: tuple[Accumulator, ...], value: Any) -> bool:
    """A fold that waits for sorted values must still refuse a bad one in its record's call."""
    probe(value)
    for accumulator in accumulators:
        accumulator.read(value)
    return False


def _check_spelling(unseen: set[Field], look: Callable[[Any], bool], value: Any) -> bool:
    """A value that has a fold's field only in another case must not pass for one that lacks it."""
    for field in list(unseen):
        if look_up(field, value, unseen) is not unseen:
            unseen.remove(field)
        elif isinstance(value, dict) and isinstance(field, str):
            for name in value:
                if isinstance(name, str) and is_alike(name, field):
                    raise BadRecord(
                        f"there is no field {field!r}, but there is {name!r}; "
                        "rename it in the mapper, or use amr.by, which matches them"
                    )
    return look(value) and not unseen


def _partition(partitioner: Callable[[Any, int], int], partitions: int, key: Any) -> int:
    try:
        partition = operator.index(partitioner(key, partitions))
        if not 0 <= partition < partitions:
            raise ValueError(f"it gave {partition}, which is not from 0 to {partitions - 1}")
    except BaseException as error:
        raise Halt(task_error("partitioner", partitioner, error, Place(key=key))) from None
    return partition


def _failed_state(
    guard: Guard, windows: Windowing | None, key: Any, cause: BaseException
) -> FailedState:
    """Whichever task meets the bad value, it is the key that fails, as in a sequential loop."""
    place = Place(key=shown_key(guard.step, windows.form, key) if windows else key)
    error = task_error("reducer", guard.step.combiner, cause, place)
    if guard.step.max_errors == 0 and not guard.step.endless:  # where the pair may prove to be late
        raise Halt(error)
    portable(error, guard.codec)
    guard.tally.fold_failed = True
    return FailedState(error)
