"""A reduce task: merge a partition's runs, call the reducer on each key, and store the results.

A reducer that is driven from the loop leaves tasks only the merging, or a `Tree`'s plain calls.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from amr._base.errors import Error, Halt, Place
from amr._base.gauge import PAUSE, RECORDS, STOP, new_gauge, pause
from amr._folds.agg import endings_of
from amr._folds.fold import Fold
from amr._kernel import compiled_kernel, kernel, messages
from amr._operators.folding import FailedState, keys_and_states, reducer_for
from amr._operators.guard import Guard
from amr._operators.program import Program
from amr._operators.quantiles import spilling
from amr._operators.task import Combine, Combined, Outcome, Reduce, Task
from amr._operators.windowing import Assembler
from amr._runs.merging import groups, hold, merge_into_one, merge_of, narrowed, values_of
from amr._runs.runs import Run, Space, delete, files_of

REREAD = 2  # restarts of spent values that mean a nested loop; batching with `islice` makes one
_NOT_FINAL = {GeneratorType, CoroutineType, AsyncGeneratorType, FailedState}


def run_reduce(task: Task, action: Reduce, space: Space, guard: Guard) -> Outcome:
    inputs, codec = task.inputs, guard.codec
    if action.time_form:
        assembler = Assembler(guard.step, action.time_form, space, codec, guard.gauge)
        inputs = [assembler.windows(inputs[0])[0]]
    sides = [narrowed(runs, space, codec, guard.gauge) for runs in inputs]
    spool = space.spool(indexed=True)
    writer = kernel.Writer(spool, codec, True)
    _Reduction(sides, writer, space, guard).run()
    writer.end_run(action.partition)
    guard.tally.spilled += spool.spilled
    return Outcome(guard.tally, spool.runs)


def run_merge(task: Task, program: Program, guard: Guard) -> Outcome:
    """Make one run of the input, for a reducer that runs on the loop."""
    space, codec = program.space, guard.codec
    spool = space.spool()
    merge_into_one(narrowed(task.inputs[0], space, codec, guard.gauge), codec, guard.gauge, spool)
    guard.tally.spilled = spool.spilled
    return Outcome(guard.tally, spool.runs)


class _Reduction:
    def __init__(
        self, sides: list[list[Run]], writer: kernel.Writer, space: Space, guard: Guard
    ) -> None:
        self._sides, self._writer, self._space, self._guard = sides, writer, space, guard
        self._trailed = 0
        step = guard.step
        assert step.reducer is not None
        self._reducer: Callable[..., Any] = step.reducer
        if step.combiner is not None:
            reducer = reducer_for(step.combiner, step.max_errors != 0)
            self._reducer = spilling(reducer, step.combiner, space, guard)
        elif step.timeout and not isinstance(step.reducer, Fold):
            self._reducer = partial(self._timed, guard.replaying(step.reducer))

    def run(self) -> None:
        guard, reducer, answer = self._guard, self._reducer, self._writer.answer
        gauge, pending = guard.gauge, guard.pending
        merges = [merge_of(runs, guard.codec, gauge) for runs in self._sides]
        leader, joined = merges[0], len(merges) > 1
        gauge[RECORDS] = 0  # it counts keys, the kernel's too
        group: Any
        for group in groups(merges) if joined else self._unfinished(leader):
            if gauge[PAUSE]:
                pause(gauge)
            if gauge[STOP]:
                raise Halt
            try:
                if joined:
                    leader, group = group[0], (group[1], *group[2])
                result = reducer(*group)
                if type(result) in _NOT_FINAL:
                    self._settle(leader, result)
                else:
                    answer(leader, result)
            except BaseException as error:
                self._recover(error, leader, group[0], gauge[RECORDS])
            if pending:
                guard.keep_counts()
            gauge[RECORDS] += 1
        guard.tally.keys = gauge[RECORDS] - guard.tally.failures.count
        guard.tally.reread = any(merge.restarts >= REREAD for merge in merges)

    def _unfinished(self, merge: kernel.Merge) -> Any:
        """Keys and their values, but for those whose results the kernel has written itself."""
        fold = self._guard.step.combiner
        left = keys_and_states(merge, fold)
        if compiled_kernel is None or fold is None or left is merge:
            return left
        endings, names = endings_of(fold)
        if None in endings:
            return left
        return compiled_kernel.Finisher(left, self._writer, endings, names, self._guard.gauge)

    def _timed(self, reducer: Callable[..., Any], *arguments: Any) -> Any:
        guard = self._guard
        return guard.timed(guard.gauge[RECORDS] + 1, lambda: self._whole(reducer(*arguments)))

    def _whole(self, result: Any) -> Any:
        if type(result) is GeneratorType:
            self._guard.tally.yielded = True
            return list(result)
        if type(result) in _NOT_FINAL:
            messages.check_not_async(result)
        return result

    def _settle(self, leader: kernel.Merge, result: Any) -> None:
        if isinstance(result, FailedState):
            self._guard.tolerate(result.error)
        else:
            self._writer.answer(leader, self._whole(result))

    def _recover(self, error: BaseException, leader: kernel.Merge, key: Any, number: int) -> None:
        held: list[Run | None] = []

        def again() -> None:
            held[:] = held or self._hold(number)
            sides = (values_of(run, self._guard.codec) for run in held)
            self._settle(leader, self._reducer(key, *sides))

        self._guard.recover("reducer", error, again, partial(Place, key=key))
        delete(files_of(filter(None, held), self._space.folder))

    def _hold(self, number: int) -> list[Run | None]:
        """A key's values once more, from a second merge that moves only when a key is retried."""
        merges, keys = self._trailing
        _, _, values = next(islice(keys, number - self._trailed, None))
        self._trailed = number + 1
        return hold(merges, values, self._space, self._guard.codec)

    @cached_property
    def _trailing(self) -> tuple[list[kernel.Merge], Iterator[tuple[Any, Any, list[Any]]]]:
        merges = [merge_of(runs, self._guard.codec, new_gauge()) for runs in self._sides]
        return merges, groups(merges)


def run_combine(action: Combine, guard: Guard) -> Outcome:
    """A failure is not tallied here, since it is the key that fails, and only once."""
    answers = [_combined(number, *group, guard) for number, group in enumerate(action.groups, 1)]
    return Outcome(guard.tally, [], answers)


def _combined(number: int, key: Any, values: list[Any], guard: Guard) -> Combined:
    assert guard.step.reducer is not None
    combine, codec = guard.replaying(guard.step.reducer), guard.codec
    errors: list[Error] = []

    def attempt() -> Any:
        copies = kernel.copy_value(values, codec)  # which it may change, and then fail
        messages.check_not_async(result := guard.timed(number, combine, key, copies))
        return kernel.copy_value(result, codec)

    if guard.gauge[STOP]:
        raise Halt
    try:
        result = attempt()
    except BaseException as error:
        place = partial(Place, key=key)
        result = guard.recover("reducer", error, attempt, place, failed=errors.append)
    counters = guard.pending.copy()
    guard.pending.clear()
    return errors[0] if errors else (result, counters)
