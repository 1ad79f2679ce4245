"""A reduce task: merge a partition's runs, call the reducer on each key, and store the results."""

from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from amr._kernel import complaints, kernel
from amr._model.errors import Halt, Place
from amr._model.gauge import RECORDS, STOP
from amr._operators.failures import blame
from amr._operators.folding import FailedState, reducer_for
from amr._operators.guard import FAILED, Guard
from amr._operators.program import Runtime, Step
from amr._operators.task import Outcome, Task
from amr._runs.merging import groups, hold, merge_into_one, merge_of, narrowed, values_of
from amr._runs.runs import delete, files_of

_LAZY = {GeneratorType, CoroutineType, AsyncGeneratorType}


def run_reduce(task: Task, partition: int, runtime: Runtime, guard: Guard) -> Outcome:
    step, codec, gauge = runtime.program.steps[task.step], runtime.codec, guard.gauge
    merges = [merge_of(narrowed(runs, runtime, gauge), codec, gauge) for runs in task.inputs]
    spool = runtime.program.space.spool(indexed=True)
    writer = kernel.Writer(spool, codec, True)
    if step.guarded:
        _reduce_guarded(merges, writer, step, runtime, guard)
    else:
        _reduce(merges, writer, step, guard)
    writer.end_run(partition)
    guard.stats.spilled = spool.spilled
    return Outcome(guard.stats, spool.runs)


def run_merge(task: Task, runtime: Runtime, guard: Guard) -> Outcome:
    spool = runtime.program.space.spool()
    merge_into_one(narrowed(task.inputs[0], runtime, guard.gauge), runtime, guard.gauge, spool)
    guard.stats.spilled = spool.spilled
    return Outcome(guard.stats, spool.runs)


def _reduce(merges: list[kernel.Merge], writer: kernel.Writer, step: Step, guard: Guard) -> None:
    reducer, gauge, answer = _reducer_of(step), guard.gauge, writer.answer
    key, keys = None, 0
    try:
        if len(merges) == 1:  # the same as below, without the cost of `groups`
            merge = merges[0]
            for key, values in merge:
                if gauge[STOP]:
                    raise Halt
                result = reducer(key, values)
                answer(merge, _settled(result) if type(result) in _LAZY else result)
                gauge[RECORDS] = keys = keys + 1
        else:
            for leader, key, sides in groups(merges):
                if gauge[STOP]:
                    raise Halt
                answer(leader, _settled(reducer(key, *sides)))
                gauge[RECORDS] = keys = keys + 1
    except Halt:
        raise
    except BaseException as error:
        raise blame("reducer", step.reducer, error, Place(key=key)) from error
    guard.stats.keys = keys


def _reduce_guarded(
    merges: list[kernel.Merge], writer: kernel.Writer, step: Step, runtime: Runtime, guard: Guard
) -> None:
    reducer, codec = _reducer_of(step), runtime.codec

    def attempt(leader: kernel.Merge, key: Any, sides: list[Any]) -> Any:
        if step.retry.n:
            sides = [values_of(run, codec) for run in sides]
        result = _settled(reducer(key, *sides))
        if not isinstance(result, FailedState):
            writer.answer(leader, result)
        return result

    for leader, key, sides in groups(merges):
        if guard.gauge[STOP]:
            raise Halt
        held = hold(merges, sides, runtime) if step.retry.n else []
        call = partial(attempt, leader, key, held or sides)
        result = guard.call("reducer", step.reducer, call, partial(Place, key=key))
        if isinstance(result, FailedState):
            guard.failed(result.error)
        elif result is not FAILED:
            guard.stats.keys += 1
        guard.gauge[RECORDS] += 1
        delete(files_of(filter(None, held), runtime.program.space.folder))


def _reducer_of(step: Step) -> Callable[..., Any]:
    if step.combiner is None:
        assert step.reducer is not None
        return step.reducer
    return reducer_for(step.combiner, step.max_errors != 0)


def _settled(result: Any) -> Any:
    if type(result) is GeneratorType:
        return list(result)
    if type(result) in _LAZY:
        complaints.check_not_async(result)
    return result
