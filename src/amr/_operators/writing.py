"""Write tasks: results into one new file, and the survey of their rows that comes before."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from amr._base.errors import Halt, Place
from amr._base.gauge import BYTES, RECORDS, STOP, Gauge
from amr._formats.writing import Rows, RowWriter, encoded
from amr._kernel import kernel
from amr._operators.errors import task_error
from amr._operators.guard import Guard
from amr._operators.program import Runtime
from amr._operators.task import Outcome, SurveyRows, Task, Write
from amr._rows.shape import Row, Shape
from amr._rows.survey import Survey
from amr._runs.merging import merge_of, take
from amr._storage.opening import open_bytes, through_compression
from amr._storage.publishing import writing

Batches = Iterable[tuple[Sequence[Any], Sequence[Any]]]  # keys, and their values or rows

_PARTS_SIZE = 256 * 1024


def run_survey(task: Task, action: SurveyRows, guard: Guard) -> Outcome:
    """Its value is `None` if the shape was taken to repeat the key, and does not."""
    shape, survey = action.shape, Survey()
    for batch in _batches(task, guard, shape.paired, action.low, action.high):
        keys, cells = shape.spread(*batch)
        if shape.repeats is None and not shape.is_repeated(keys, cells):
            return Outcome(guard.tally, [], None)
        if action.typed:
            survey.add_types(keys, shape.rows(keys, cells))
        else:
            survey.add_names(shape.rows(keys, cells))
    return Outcome(guard.tally, [], survey)


def run_write(task: Task, target: Write, runtime: Runtime, guard: Guard) -> Outcome:
    writer, options = runtime.program.writer, runtime.program.storage_options
    assert writer is not None
    name = os.urandom(8).hex()  # each attempt has a file of its own
    shape, columns = target.shape, list(target.survey.fields)
    batches = _rows(shape, _batches(task, guard, shape.paired))
    with (
        writing(target.name),
        open_bytes(posixpath.join(target.folder, name), options, "wb") as raw,
        through_compression(raw, target.name, "wb") as file,
    ):
        if writer.typed:
            writer.write(file, batches, target.survey, runtime.program.space.table)
        else:
            file.write(encoded(writer.heading(columns)))
            for keys, rows in _one_by_one(batches, guard.gauge) if writer.line else batches:
                file.write(as_text(writer, columns, keys, rows))
    guard.tally.keys = guard.gauge[RECORDS]
    return Outcome(guard.tally, [], name)


def _batches(
    task: Task, guard: Guard, in_parts: bool, low: bytes = b"", high: bytes | None = None
) -> Batches:
    """It counts their keys on the gauge."""
    for runs in task.inputs:
        merge = merge_of(runs, guard.codec, guard.gauge, low, high)
        if in_parts and guard.step.keyed:
            yield from _parts(merge, guard.gauge)
            continue
        while (batch := take(merge))[0]:
            yield batch[0], batch[1]
            guard.gauge[RECORDS] += len(batch[0])


def _parts(merge: kernel.Merge, gauge: Gauge) -> Batches:
    """A join's rows as they were stored, so that one key's need not all be in memory."""
    keys, values, start = [], [], gauge[BYTES]
    for key, parts in merge:
        for part in parts:
            keys.append(key)
            values.append(part)
            if gauge[BYTES] - start >= _PARTS_SIZE:
                yield keys, values
                keys, values, start = [], [], gauge[BYTES]
        gauge[RECORDS] += 1
    yield keys, values


def _rows(shape: Shape, batches: Batches) -> Iterator[Rows]:
    for batch in batches:
        keys, cells = shape.spread(*batch)
        if keys:
            yield keys, shape.rows(keys, cells)


def _one_by_one(batches: Iterable[Rows], gauge: Gauge) -> Iterator[Rows]:
    """For the user's function, which may be slow."""
    for keys, rows in batches:
        for key, row in zip(keys, rows, strict=True):
            if gauge[STOP]:
                raise Halt
            yield [key], [row]


def as_text(writer: RowWriter, columns: list[str], keys: Sequence[Any], rows: list[Row]) -> bytes:
    """If the rows cannot be written, it finds the key at fault."""
    try:
        return encoded(writer.lines(columns, rows))
    except Exception as error:
        if len(keys) == 1:
            raise task_error("format", writer.line, error, Place(key=keys[0])) from error
    pairs = zip(keys, rows, strict=True)
    return b"".join([as_text(writer, columns, [key], [row]) for key, row in pairs])
