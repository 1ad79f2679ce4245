"""The tasks' side of `window=`.

A map task puts the number of a pane in place of each key's time, and then groups as usual. Before
they are reduced, the states of panes become those of windows, under each window's start.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, reduce
from itertools import groupby
from types import GeneratorType
from typing import Any, NamedTuple

from amr._base.errors import BadRecord, Error, brief
from amr._base.gauge import Gauge
from amr._fields.columns import Column, Numbers
from amr._fields.fields import Grouping
from amr._fields.instants import Form, instant_of, joint_form
from amr._kernel import compiled_kernel, kernel, messages
from amr._kernel.codec import Codec
from amr._model.window import HOUR
from amr._operators.panes import Panes
from amr._operators.program import Step
from amr._operators.tally import RECENT, Times
from amr._runs.merging import merge_of, narrowed
from amr._runs.runs import Run, Space

_OFFSET_UNIT = HOUR // 4  # of time zones
_FAR = 1900 * 365 * 24 * HOUR  # from the epoch, where the calendar may end before a window starts
_END = b"\xff"  # above every key

# A pane or a window, a merge, and what steps that merge through the keys that it has there.
_Group = tuple[int, kernel.Merge, Iterable[tuple[Any, Any]]]


def is_bare(step: Step) -> bool:
    """Whether keys are times alone, and no tuples."""
    return isinstance(step.mapper, Grouping) and len(step.mapper.fields) == 1


def key_range(panes: Panes, windows: Collection[int]) -> tuple[bytes, bytes]:
    """The keys of these windows' panes are from the first up to the second."""
    if not windows:
        return _END, _END
    low, high = panes.panes_in(min(windows)).start, panes.panes_in(max(windows)).stop
    return kernel.encode_key((low,)), kernel.encode_key((high,))


def result_key(step: Step, form: Form | None, window: int, *rest: Any) -> Any:
    assert step.window is not None
    start = Panes(step.window).start(window, form or "seconds")
    return start if is_bare(step) else (start, *rest)


def shown_key(step: Step, form: Form | None, key: tuple[Any, ...]) -> Any:
    """For an error: a pane's key, as that of the last window that has it."""
    assert step.window is not None
    return result_key(step, form, Panes(step.window).windows_with(key[0])[-1], *key[1:])


def partition_without_time(partitions: int, key: tuple[Any, ...]) -> int:
    """So that the panes of a window meet."""
    return kernel.stable_hash(key[1:]) % partitions


class PaneColumn(NamedTuple):
    """What stands for a column of times."""

    numbers: Numbers  # of the rows' panes
    declined: list[int]  # the rows that must go as records
    instants: memoryview  # as `instant_of` gives them
    form: Form | None


class Windowing:
    """One map task's keys, and what it has seen of time."""

    def __init__(self, step: Step) -> None:
        assert step.window is not None
        self._step, self.panes, self._bare = step, Panes(step.window), is_bare(step)
        self.form: Form | None = None
        self._times = Times()

    def pairs(
        self, mapper: Callable[[Any], Any], log: int | None, record: Any
    ) -> Iterator[tuple[Any, Any]]:
        if (result := mapper(record)) is None:
            return
        if not isinstance(result, list | GeneratorType):
            messages.check_result(result)
        panes, step, form = self.panes, self._step, self.form
        numbers, instants = [], []
        for pair in result:
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise messages.not_a_pair(pair, result)
            key = (pair[0],) if self._bare else pair[0]
            if not isinstance(key, tuple) or not key:
                raise TypeError(f"under window=, a key is (time, key), not {brief(key)}")
            if (found := instant_of(key[0], step.reading.decimal)) is None:
                raise self._no_time(key[0])
            try:
                number = panes.pane_at(instant := panes.instant(*found))
                if abs(instant) > _FAR:  # such as Go's zero time
                    panes.start(panes.windows_with(number)[0], "aware")
            except (OverflowError, Error):
                raise BadRecord(f"the time {brief(key[0])} is too far off for a window") from None
            if found[1] != form:
                self.form = form = joint_form(form, found[1])
            if step.endless:
                numbers.append(number)
                instants.append(instant)
            yield (number, *key[1:]), pair[1]
        # The kernel has taken every pair, so the call has succeeded and its time counts.
        if numbers:  # a record has one time, so that it cannot bear itself out
            self._times.note(log, numbers, instants if step.batch else [max(instants)])

    def pane_column(self, times: Column, rows: int) -> PaneColumn | None:
        """Or `None`, if the rows must all go as records."""
        panes = self.panes
        length = math.gcd(panes.length, _OFFSET_UNIT) if panes.zone else panes.length
        instants, numbers, forms, declined = compiled_kernel.read_times(
            times, rows, self._step.reading.decimal, min(length, 2**62)
        )
        form = reduce(joint_form, forms, None)

        @cache
        def pane_of(span: int) -> int:
            assert form is not None
            ends = span * length, (span + 1) * length - 1
            (pane,) = {panes.pane_at(panes.instant(end, form)) for end in ends}
            return pane

        if panes.zone and form:
            if "naive" in forms and len(forms) > 1:
                return None
            try:
                numbers = compiled_kernel.renumber(numbers, pane_of)
            except ValueError:  # a span lies in two panes, as with the offsets of a century ago
                return None
        return PaneColumn(Numbers(numbers), declined, instants, form)

    def took(self, column: PaneColumn, start: int, stop: int, log: int | None) -> None:
        """The table has taken these rows."""
        self.form = joint_form(self.form, column.form)
        if self._step.endless and column.form and start < stop:
            last = column.instants[start:stop][-RECENT:]
            instants = [self.panes.instant(time, column.form) for time in last]
            self._times.note(log, column.numbers.values[start:stop], instants)

    def _no_time(self, value: Any) -> BadRecord:
        mapper = self._step.mapper
        what = (
            f"the field {mapper.fields[0]!r}" if isinstance(mapper, Grouping) else "the key's time"
        )
        found = "is missing" if value is None or str(value) == "" else f"is {brief(value)}"
        return BadRecord(
            f"{what} {found}, but window= needs an epoch number, a datetime, "
            "or RFC 3339 text such as 2024-05-01T12:00:00Z"
        )

    def take_times(self) -> Times | None:
        """Since this was last called."""
        times, self._times = self._times, Times()
        return times if times.pairs else None


class Assembler:
    """Gathers the states of panes under the keys of their windows, without decoding them."""

    def __init__(self, step: Step, form: Form, space: Space, codec: Codec, gauge: Gauge) -> None:
        assert step.window is not None
        self._panes, self._form, self._bare = Panes(step.window), form, is_bare(step)
        self._space, self._codec, self._gauge = space, codec, gauge

    def windows(
        self, runs: list[Run], wanted: Collection[int] | None = None
    ) -> tuple[list[Run], list[int]]:
        """A partition's runs as one, and the windows in it. A key may have several states."""
        partition, spool, made = runs[0].partition, self._space.spool(), []
        writer = kernel.Writer(spool, self._codec)
        panes = self._merge(runs, *(() if wanted is None else key_range(self._panes, wanted)))
        groups = _by_pane(panes) if self._panes.width == 1 else self._slide(panes, wanted)
        for window, merge, keys in groups:
            if wanted is None or window in wanted:
                made.append(window)
                start = self._panes.start(window, self._form)
                for key, _ in keys:
                    writer.copy_as(merge, start if self._bare else (start, *key[1:]))
        writer.end_run(partition)
        return spool.runs, made

    def _merge(self, runs: list[Run], *bounds: bytes) -> kernel.Merge:
        runs = narrowed(runs, self._space, self._codec, self._gauge)
        return merge_of(runs, self._codec, self._gauge, *bounds)

    def _slide(self, panes: kernel.Merge, wanted: Collection[int] | None) -> Iterator[_Group]:
        """Each pane becomes a run with no time in its keys, and a window is a merge of those."""
        spool, runs, windows = self._space.spool(), {}, list[int]()
        writer = kernel.Writer(spool, self._codec)
        for pane, _, keys in _by_pane(panes):
            for key, _ in keys:
                writer.copy_as(panes, (None, *key[1:]))
            writer.end_run(0)
            runs[pane], its = spool.runs[-1], self._panes.windows_with(pane)
            windows += range(max(its.start, windows[-1] + 1), its.stop) if windows else its
        for window in windows:
            if wanted is None or window in wanted:
                merge = self._merge([runs[it] for it in self._panes.panes_in(window) if it in runs])
                yield window, merge, merge


def _by_pane(merge: kernel.Merge) -> Iterator[_Group]:
    return ((pane, merge, keys) for pane, keys in groupby(merge, key=lambda entry: entry[0][0]))
