"""A source's steps, evaluated over a block's columns. steps.py is the judge of what they mean.

The kernel calls each function for the rows that are still live. It settles only the plain cases.
Any other row, such as one whose call fails, becomes unusual and goes by its record.
"""

from collections.abc import Sequence
from typing import Any

from amr._fields.columns import Column, Columns, Encoded, Numbers, Text
from amr._fields.fields import Field, Probe
from amr._kernel import compiled_kernel
from amr._model.sources import Reading
from amr._model.steps import (
    Computed,
    Derive,
    Transform,
    after_transforms,
    arguments_read,
    is_derived,
    leading_count,
)
from amr._operators.folding import EVERY_FIELD, accumulators_in, wanted_fields
from amr._operators.guard import Guard
from amr._operators.program import Step
from amr._operators.purity import may_vary


class ColumnSteps:
    """From the columns that are read to those that are `wanted`, for the rows that are kept."""

    def __init__(self, guard: Guard, probe: Probe, wanted: Sequence[Field]) -> None:
        self._guard, self._probe, self._wanted = guard, probe, wanted
        self._steps = [
            it for it in past_transforms(guard.step).reading.steps if isinstance(it, Computed)
        ]
        self._evaluators = list(map(self._evaluator, self._steps))
        self.declined = ""  # why, once it has

    def _evaluator(self, step: Computed) -> Any:
        guard = self._guard
        defaults = tuple((it.default,) * it.optional for it in step.arguments)
        adds = isinstance(step, Derive) and self._is_only_added(step.name)
        kind = not isinstance(step, Derive), adds
        return compiled_kernel.Evaluator(
            step.positional(), defaults, *kind, guard.codec, guard.gauge, guard.pending
        )

    def _is_only_added(self, name: str) -> bool:
        step = self._guard.step
        others = [it for it in accumulators_in(step.combiner) if it.native not in ("sum", "mean")]
        return name not in [
            *wanted_fields(step.mapper, None),
            *(field for it in others for field in (it.field, it.rank)),
            *(argument.field for it in self._steps for argument in it.arguments),
        ]

    def apply(self, block: Columns, fields: Sequence[Field]) -> Columns | None:
        """None if the block must go by records."""
        named = dict(zip(fields, block.columns, strict=True))
        self._probe.note([it for it in self._probe.missing if named[it] is not None])
        if self._probe.is_listing or not block.count:
            return None
        fates = bytearray(block.count)
        for row in block.unusual:
            fates[row] = compiled_kernel.UNUSUAL
        self._guard.keep_counts()  # so that the kernel sees whether a call counts
        for step, evaluator in zip(self._steps, self._evaluators, strict=True):
            made = evaluator.evaluate([named[it.field] for it in step.arguments], fates)
            if made is False:
                self.declined = f"{step} often fails, counts, or gives what could change"
                return None
            if isinstance(step, Derive):
                named[step.name] = made
        rows, unusual = compiled_kernel.survivors(fates)
        columns = [named[field] for field in self._wanted]
        if compiled_kernel.DROPPED in fates:
            columns = [_only(column, rows) for column in columns]
        return Columns(
            len(rows),
            columns,
            unusual,
            lambda at: block.record(rows[at]),
            lambda at: block.place(rows[at]),
        )


def _only(column: Column, rows: memoryview) -> Column:
    def items(view: memoryview) -> memoryview:
        return memoryview(compiled_kernel.gather(view, view.itemsize, rows)).cast(view.format)  # type: ignore[call-overload,no-any-return]

    if column is None or isinstance(column, list):
        return column and list(map(column.__getitem__, rows))
    valid = None if column.valid is None else items(column.valid)
    if isinstance(column, Numbers):
        return Numbers(items(column.values), valid)
    if isinstance(column, Encoded):
        return Encoded(compiled_kernel.gather(column.data, column.width, rows), column.width, valid)
    if column.codes is not None:
        return column._replace(valid=valid, codes=items(column.codes))
    return Text(column.data, items(column.starts), items(column.ends), valid)


def past_transforms(step: Step) -> Step:
    """The stage as if its source were the table that the last `transform` makes."""
    if not (starts := after_transforms(steps := step.reading.steps)):
        return step
    return step._replace(reading=Reading("table", steps=steps[starts[-1] :]))


def obstacle(step: Step) -> str | None:
    """What keeps a stage whose mapper is `amr.by` off the column path, as far as its plan shows."""
    steps = past_transforms(step).reading.steps
    if step.fields is None:
        if step.batch or step.sort_key:
            return f"{'batched()' if step.batch else 'sort_values='} needs whole records"
        return "the reducer is no built-in fold of fields"
    if step.reading.located:
        return "located=True needs whole records"
    if leading := leading_count(steps):
        return f"{steps[leading - 1]} runs in the caller"
    if steps and step.timeout:
        return "timeout= times each call"
    computed = [each for each in steps if isinstance(each, Computed)]
    for at, each in enumerate(computed, 1):
        if may_vary(it.function for it in computed[:at]):
            return f"{each} is not sure to give equal results for equal arguments"
    named = [it.field for each in computed for it in each.arguments]
    for field in *named, *step.fields:
        if isinstance(field, int):
            return f"the field {field} is an index"
        if "." in field and is_derived(field, steps):
            return f"{field!r} is a part of a derived field"
    return None


def fields_to_read(step: Step) -> tuple[Field, ...] | None:
    """Those that can stand for a record of the source, if there are any."""
    if (steps := step.reading.steps) and isinstance(steps[0], Transform):
        return tuple(steps[0].columns) or (EVERY_FIELD,)
    if step.fields is None or not steps:
        return step.fields
    if obstacle(step) or not all(isinstance(it, Computed) for it in steps):
        return None
    later = (field for field in step.fields if not is_derived(field, steps))
    return tuple(dict.fromkeys([*(it.field for it in arguments_read(steps)), *later]))
