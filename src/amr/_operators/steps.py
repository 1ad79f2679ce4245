"""A source's steps, evaluated record by record. The column route must agree with this.

A record goes through all the steps before the next one starts. So failures come in input order, and
nothing is called for the records after a `head`.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from amr._base.errors import Error, Halt, Place, brief
from amr._base.gauge import STOP
from amr._fields.fields import Field, Probe, look_up, names_of, part_of
from amr._fields.located import Located
from amr._formats.file import File
from amr._formats.records import Block, Chunk, Failed
from amr._model.sources import Reading
from amr._model.steps import (
    Computed,
    Derive,
    Head,
    RowStep,
    Transform,
    Where,
    after_transforms,
    leading_count,
    required_fields,
)
from amr._operators.errors import task_error
from amr._operators.guard import Guard
from amr._operators.policy import out_of_time
from amr._operators.records import parsed
from amr._operators.tally import Tally

_DROPPED: Any = object()
_SINGLE = str, bytes, int, float


class RowSteps:
    """Some steps, for one task. Records that they drop count in the guard's tally."""

    def __init__(self, steps: Sequence[RowStep], guard: Guard) -> None:
        self._guard, self._calls = guard, -len(steps) << 40  # apart from those of `_earlier`
        self._earlier: RowSteps | None = None
        self.step = guard.step  # whose `reading` says what the blocks for the `rest` are
        if starts := after_transforms(steps):  # the last one's rows are this object's records
            from amr._operators.transforms import Transformer

            *earlier, last = steps[: starts[-1]]
            assert isinstance(last, Transform)
            self._earlier, steps = RowSteps(earlier, guard), steps[starts[-1] :]
            as_dict = self._earlier._fields_of
            self._transformer = Transformer(last, guard, self._earlier.step, self._timed, as_dict)
            self.step = guard.step._replace(reading=Reading("table"))
        self.rest = steps
        self._steps = [
            (step, guard.replaying(step.positional()) if isinstance(step, Computed) else bool)
            for step in steps
        ]
        self._room = {at: step.n for at, step in enumerate(steps) if isinstance(step, Head)}
        self.probe = Probe(required_fields(steps))
        self._derives = any(isinstance(step, Derive) for step in steps)
        self._located = guard.step.reading.located
        # A line, or an item such as a number, is its own field, under the first name that is used.
        outer = Located._fields if self._located else ()
        names = (name for name in required_fields(guard.step.reading.steps) if name not in outer)
        has_singles = guard.step.reading.format in ("lines", "objects")
        self._own_name = next(names, "value") if has_singles else None

    @property
    def room(self) -> int | None:
        """The most records that could still get through, if there is a `head`."""
        rooms = *self._room.values(), self._earlier.room if self._earlier else None
        return min((room for room in rooms if room is not None), default=None)

    def report(self, tally: Tally) -> None:
        probes = [self.probe]
        if self._earlier:
            self._earlier.report(tally)
            probes.append(self._transformer.probe)
        for probe in probes:
            tally.fields_found |= probe.found
            tally.fields_seen |= probe.seen

    def over(self, blocks: Iterable[Chunk | Block], failed: Failed) -> Iterator[Chunk]:
        return self.by_record(self.transformed(blocks, failed), failed)

    def transformed(
        self, blocks: Iterable[Chunk | Block], failed: Failed
    ) -> Iterator[Chunk | Block]:
        """Evaluate the steps up to the last `transform`."""
        for block in blocks:
            if (earlier := self._earlier) is None or getattr(block, "finished", False):
                yield block
            elif earlier.room != 0:
                given = (earlier.over if earlier.rest else earlier.transformed)([block], failed)
                yield from self._transformer.over(given, failed)

    def by_record(self, blocks: Iterable[Chunk | Block], failed: Failed) -> Iterator[Chunk]:
        """Evaluate the `rest`."""
        for block in blocks:
            if isinstance(block, Chunk) and block.finished:
                yield block
                continue
            for chunk in parsed(block, self.step, failed):
                yield from self(chunk, failed)
                if 0 in self._room.values():  # so a bad record further on is no failure
                    return

    def __call__(self, chunk: Chunk, failed: Failed) -> Iterator[Chunk]:
        """A record fails after those before it have been passed on."""
        if not self._steps:
            yield chunk
            return
        records: list[Any] = []
        kept: list[int] = []
        errors: list[Error] = []
        guard = self._guard
        for at, record in enumerate(chunk.records):
            if 0 in self._room.values():
                break
            if guard.gauge[STOP]:
                raise Halt
            if (made := self._apply(record, chunk, at, errors)) is not _DROPPED:
                records.append(made)
                kept.append(at)
                continue
            guard.tally.records += 1
            if errors:
                yield chunk.made_into(records, kept)
                records, kept = [], []
                failed(errors.pop())
        yield chunk.made_into(records, kept)

    def arguments(self, record: Any) -> list[Any] | None:
        """For its only step, whose calls are made elsewhere. `None` if one is missing."""
        ((step, _),) = self._steps
        assert isinstance(step, Computed)
        return _arguments(step, *self._opened(record), record)

    def with_result(self, record: Any, result: Any) -> list[Any]:
        """The record as that step leaves it, or none."""
        ((step, _),) = self._steps
        if not isinstance(step, Derive):
            return [record] if result else []
        row = self._opened(record)[0] | {step.name: result}
        return [record._replace(record=row) if self._located else row]

    def _opened(self, record: Any) -> tuple[dict[Any, Any], Any]:
        """Its fields, and itself without its `Located`."""
        inner = record.record if self._located else record
        row = dict(inner) if type(inner) is dict else self._fields_of(inner)
        if self.probe.missing:
            find = partial(_find, row=row, inner=inner, record=record, absent=_DROPPED)
            self.probe.note([name for name in self.probe.missing if find(name) is not _DROPPED])
            self.probe(row)
        return row, inner

    def _apply(self, record: Any, chunk: Chunk, index: int, errors: list[Error]) -> Any:
        row, inner = self._opened(record)
        for at, (step, function) in enumerate(self._steps):
            if not isinstance(step, Computed):  # a head
                self._room[at] -= 1
                continue
            result = None
            if (values := _arguments(step, row, inner, record)) is not None:
                result = self._call(step, function, values, partial(chunk.place, index), errors)
                if errors:
                    errors[0].record = record
                    return _DROPPED
            if isinstance(step, Derive):
                row[step.name] = result
            elif not result:
                return _DROPPED
        if not self._derives:
            return record
        return record._replace(record=row) if self._located else row

    def _call(
        self,
        step: Computed,
        function: Callable[..., Any],
        values: list[Any],
        place: Callable[[], Place],
        errors: list[Error],
    ) -> Any:
        def failed(error: Error) -> None:
            errors.append(step_error(step, values, error.cause or error, place()))

        guard, is_test = self._guard, isinstance(step, Where)
        attempt = self._timed(lambda: bool(function(*values)) if is_test else function(*values))
        if guard.pending:
            guard.keep_counts()
        try:
            result = attempt()
        except BaseException as error:
            result = guard.recover("mapper", error, attempt, place, (), failed)
        if guard.pending:
            guard.keep_counts()
        return result

    def _timed(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """One call, whose attempts are held to the job's `timeout`."""
        if not (timeout := self._guard.step.timeout):
            return call
        number = self._calls = self._calls - 1  # the mapper's calls count upwards

        def attempt() -> Any:
            began, result = time.monotonic(), self._guard.timed(number, call)
            if time.monotonic() - began > timeout:
                raise out_of_time(timeout)  # on a thread, nothing could stop it sooner
            return result

        return attempt

    def _fields_of(self, record: Any) -> dict[Any, Any]:
        """The dict to which `derive` adds."""
        if isinstance(record, Mapping):
            return dict(record)
        if isinstance(record, File):
            return {"file": record, "path": record.path, "size": record.size}
        if type(record) is tuple and len(record) == 2:
            return {"key": record[0], "value": record[1]}
        found = {name: part_of(record, name) for name in names_of(record)}
        is_single = not (found or isinstance(record, tuple | list) or hasattr(record, "__dict__"))
        return {self._own_name: record} if is_single and self._own_name is not None else found


def steps_in_task(guard: Guard) -> RowSteps | None:
    """The leading ones have been evaluated in the caller."""
    steps = guard.step.reading.steps
    return RowSteps(later, guard) if (later := steps[leading_count(steps) :]) else None


def step_error(step: Computed, values: list[Any], cause: BaseException, place: Place) -> Error:
    named = zip(step.arguments, values, strict=True)
    given = ", ".join(f"{argument.field}={brief(value)}" for argument, value in named)
    return task_error(f"step {step}, given {given or 'nothing'},", None, cause, place)


def _arguments(step: Computed, row: dict[Any, Any], inner: Any, record: Any) -> list[Any] | None:
    values = []
    for argument in step.arguments:
        if (value := row.get(argument.field)) is None or type(value) not in _SINGLE:
            value = _find(argument.field, row, inner, record, None)
        if value is None and not argument.optional:
            return None
        values.append(argument.default if value is None else value)
    return values


def _find(name: Field, row: dict[Any, Any], inner: Any, record: Any, absent: Any) -> Any:
    """Among the fields so far, or else in the record as it came, or else in its `Located`."""
    for holder in row, inner, record:
        if (found := look_up(name, holder, _DROPPED)) is not _DROPPED:
            return found
    return absent
