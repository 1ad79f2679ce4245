"""A map task's side of `window=`: keys get their window's number in place of their time."""

import math
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

from amr._kernel import complaints
from amr._model.errors import BadRecord, brief
from amr._model.fields import Grouping
from amr._model.window import Grid, Times, instant_of
from amr._operators.program import Step


def grid_of(step: Step) -> Grid:
    assert step.window is not None
    return Grid(
        step.window, bare=isinstance(step.mapper, Grouping) and len(step.mapper.fields) == 1
    )


class Windowing:
    def __init__(self, step: Step) -> None:
        self._step, self._grid = step, grid_of(step)
        self._pairs: dict[int, int] = {}
        self._late = 0
        self._latest = self._first_open = -math.inf

    def pairs(self, mapper: Callable[[Any], Any], record: Any) -> Iterator[tuple[Any, Any]]:
        """A late pair is folded too, under no number, so that a bad one fails as it would in a
        task that could not yet know it to be late."""
        if (result := mapper(record)) is None:
            return
        if not isinstance(result, list | GeneratorType):
            complaints.check_result(result)
        grid, step = self._grid, self._step
        latest, first_open, form = self._latest, self._first_open, grid.form
        numbers = []
        for pair in result:
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise complaints.not_a_pair(pair, result)
            key = (pair[0],) if grid.bare else pair[0]
            if not isinstance(key, tuple) or not key:
                raise TypeError(f"under window=, a key is (time, key), not {brief(key)}")
            if (instant := instant_of(key[0], step.reading.decimal)) is None:
                raise self._no_time(key[0])
            time, form = instant[0], form or instant[1]
            number = time // grid.size if time // grid.size >= first_open else None
            numbers.append(number)
            if time > latest:
                latest = time
                if step.batch:  # where batches begin depends on tasks, and the answer must not
                    first_open = grid.first_open(time)
            yield (number, *key[1:]), pair[1]
        # The kernel has taken every pair, so the call has succeeded and may move the clock.
        for number in numbers:
            if number is None:
                self._late += 1
            else:
                self._pairs[number] = self._pairs.get(number, 0) + 1
        if latest > self._latest:
            self._latest, self._first_open, grid.form = latest, grid.first_open(int(latest)), form

    def _no_time(self, value: Any) -> BadRecord:
        mapper = self._step.mapper
        what = (
            f"the field {mapper.fields[0]!r}" if isinstance(mapper, Grouping) else "the key's time"
        )
        found = "is missing" if value is None or str(value) == "" else f"is {brief(value)}"
        return BadRecord(f"{what} {found}, but window= needs seconds, a datetime or ISO 8601 text")

    def result_key(self, key: tuple[Any, ...]) -> Any:
        return key if key[0] is None else self._grid.result_key(key)

    def take_times(self) -> Times | None:
        """Since this was last called."""
        if not (self._pairs or self._late) or self._grid.form is None:
            return None
        times = Times(self._pairs, self._late, int(self._latest), self._grid.form)
        self._pairs, self._late = {}, 0
        return times
