"""Write tasks: results into one new file, and the survey of their rows that comes before."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from amr._base.errors import Halt, Place
from amr._base.gauge import BYTES, RECORDS, STOP, Gauge
from amr._formats.parquet_writing import write_parquet
from amr._formats.writing import Format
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
    format, options = runtime.program.format, runtime.program.storage_options
    assert format is not None
    name = os.urandom(8).hex()  # each attempt has a file of its own
    shape, survey = target.shape, target.survey or Survey()
    batches = _batches(task, guard, shape is not None and shape.paired)
    with (
        writing(target.name),
        open_bytes(posixpath.join(target.folder, name), options, "wb") as raw,
        through_compression(raw, target.name, "wb") as file,
    ):
        if shape is None:
            texts = _pairs_as_text(format, batches, guard.gauge)
        elif format.name != "parquet":
            texts = _rows_as_text(format, _rows(shape, batches), list(survey.fields))
        else:
            write_parquet(file, _rows(shape, batches), survey, runtime.program.space.table)
            texts = iter(())
        for text in texts:
            file.write(text)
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


def _rows(shape: Shape, batches: Batches) -> Iterator[tuple[Sequence[Any], list[Row]]]:
    for batch in batches:
        keys, cells = shape.spread(*batch)
        if keys:
            yield keys, shape.rows(keys, cells)


def _rows_as_text(format: Format, batches: Batches, columns: list[str]) -> Iterator[bytes]:
    yield format.heading(columns)
    for keys, rows in batches:
        yield _naming_the_key(format, lambda _, rows: format.rows(columns, rows), keys, rows)


def _pairs_as_text(format: Format, batches: Batches, gauge: Gauge) -> Iterator[bytes]:
    yield format.header.encode()
    for keys, values in batches:
        if format.line is None:
            yield as_lines(format, keys, values)
            continue
        for key, value in zip(keys, values, strict=True):  # the user's function may be slow
            if gauge[STOP]:
                raise Halt
            yield as_lines(format, [key], [value])


def as_lines(format: Format, keys: Sequence[Any], values: Sequence[Any]) -> bytes:
    return _naming_the_key(format, format.pairs, keys, values)


def _naming_the_key(
    format: Format, encode: Callable[[Any, Any], bytes], keys: Sequence[Any], values: Sequence[Any]
) -> bytes:
    """If the batch cannot be encoded, find the key at fault."""
    try:
        return encode(keys, values)
    except Exception as error:
        if len(keys) == 1:
            raise task_error("format", format.line, error, Place(key=keys[0])) from error
    pairs = zip(keys, values, strict=True)
    return b"".join([_naming_the_key(format, encode, [key], [value]) for key, value in pairs])
