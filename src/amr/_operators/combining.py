"""A task that makes some calls of a `Tree`'s plain function."""

from functools import partial
from typing import Any

from amr._base.errors import Error, Halt, Place
from amr._base.gauge import CALL, STOP
from amr._kernel import kernel, messages
from amr._operators.guard import Guard
from amr._operators.task import Combine, Combined, Outcome


def run_combine(action: Combine, guard: Guard) -> Outcome:
    """A failure is not tallied here, since it is the key that fails, and only once."""
    answers = [_answer(number, *group, guard) for number, group in enumerate(action.groups, 1)]
    return Outcome(guard.tally, [], answers)


def _answer(number: int, key: Any, values: list[Any], guard: Guard) -> Combined:
    assert guard.step.reducer is not None
    combine, gauge, codec = guard.replaying(guard.step.reducer), guard.gauge, guard.codec
    results: list[Any] = []
    errors: list[Error] = []

    def attempt() -> None:
        copies = kernel.copy_value(values, codec)  # which it may change, and then fail
        gauge[CALL] = number
        try:
            result = combine(key, copies)
        finally:
            gauge[CALL] = 0
        messages.check_not_async(result)
        results.append(kernel.copy_value(result, codec))

    if gauge[STOP]:
        raise Halt
    try:
        attempt()
    except BaseException as error:
        guard.recover("reducer", error, attempt, partial(Place, key=key), failed=errors.append)
    if errors:
        return errors[0]
    counters = guard.pending.copy()
    guard.pending.clear()
    return results[0], counters
