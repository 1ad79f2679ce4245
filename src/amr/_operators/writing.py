"""Write tasks: results into one new file, and the survey and the sort that come before."""

import os
import posixpath
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from amr._base.errors import BadRecord, Error, Halt
from amr._base.gauge import RECORDS, STOP, Gauge, new_gauge
from amr._formats.writing import Rows, RowWriter, encoded
from amr._kernel import kernel
from amr._operators.guard import Guard
from amr._operators.order import RowOrder
from amr._operators.program import Program
from amr._operators.row_text import as_text
from amr._operators.shortcut import Shortcut
from amr._operators.task import Outcome, Task
from amr._rows.arrow import is_plain, schema_of, table_of_cells
from amr._rows.shape import Shape
from amr._rows.survey import Survey
from amr._runs.merging import merge_into_one, narrowed
from amr._runs.runs import delete, files_of
from amr._storage.opening import open_bytes, through_compression
from amr._storage.publishing import writing

_TEXT_SIZE, _TABLE_SIZE = 128 * 1024, 2 * 2**20  # that the kernel makes at once


class Layout(NamedTuple):
    """What the files of one `write` share."""

    folder: str  # where they are made
    shape: Shape
    survey: Survey
    order: RowOrder | None  # if the rows have been sorted


def run_survey(shape: Shape, typed: bool, task: Task, program: Program, guard: Guard) -> Outcome:
    """Its value has the columns, or is `None` if the shape does not repeat the key after all."""
    survey = Survey()
    shortcut = Shortcut(shape, guard, lambda cells, merge: (cells.skip_alike(merge), None))
    for batch in filter(None, shortcut.batches(task)):
        keys, cells = shape.spread(*batch)
        if shape.repeats is None and not shape.is_repeated(keys, cells):
            return Outcome(guard.tally, [], None)
        if typed:
            survey.add_types(keys, shape.rows(keys, cells))
        else:
            survey.add_names(shape.rows(keys, cells))
        shortcut.expect(survey.fields)
    return Outcome(guard.tally, [], survey)


def run_sort(
    shape: Shape, order: RowOrder, number: int, task: Task, program: Program, guard: Guard
) -> Outcome:
    """One run of rows, whose keys end in the task's `number` and their place, to settle ties.

    Its value is how many more results it read than rows it made.
    """
    codec, gauge, spool = guard.codec, guard.gauge, (space := program.space).spool()
    table = kernel.Table(spool, codec, space.table, 1, None, None, None)
    encode, places = order.encoder(), count(number << 48)
    for keys, rows in Shortcut(shape, guard).rows(task):
        pairs = []
        try:
            for row in rows:
                pairs.append((encode(row) + next(places).to_bytes(8), row))
        except (BadRecord, TypeError, ValueError) as error:
            raise Error(f"order_by cannot sort it: {error}", key=keys[len(pairs)]) from None
        table.feed(list, [pairs], new_gauge())
    table.drain()
    result = space.spool(indexed=True)
    if spool.runs:
        runs = narrowed(spool.runs, space, codec, gauge)
        merge_into_one(runs, codec, gauge, result, fine=True)
        delete(files_of([*spool.runs, *runs], space.folder))
    return Outcome(guard.tally, result.runs, gauge[RECORDS] - table.pairs)


def run_write(layout: Layout, path: str, task: Task, program: Program, guard: Guard) -> Outcome:
    """A new file, which is to become `path`. Its value is the name that it has for now."""
    writer, options = program.writer, program.storage_options
    assert writer is not None
    name = os.urandom(8).hex()  # each attempt has a file of its own
    with (
        writing(path),
        open_bytes(posixpath.join(layout.folder, name), options, "wb") as raw,
        through_compression(raw, path, "wb") as file,
    ):
        if writer.typed:
            room = program.space.table
            writer.write(file, _tables(task, layout, room, guard), layout.survey, room)
        else:
            file.write(encoded(writer.heading(list(layout.survey.fields))))
            for text in _texts(task, layout, writer, guard):
                file.write(text)
    guard.tally.keys = guard.gauge[RECORDS]
    return Outcome(guard.tally, [], name)


def _rows(shortcut: Shortcut, task: Task, layout: Layout) -> Iterator[Any]:
    """Sorted rows have lost their keys, so messages know them by what they are sorted by."""
    for batch in shortcut.rows(task):
        if layout.order and isinstance(batch, tuple):
            yield list(map(layout.order.cells, batch[1])), batch[1]
        else:
            yield batch


def _tables(task: Task, layout: Layout, room: int, guard: Guard) -> Iterator[Any]:
    schema, size = schema_of(layout.survey), min(room // 8 + 1, _TABLE_SIZE)
    shortcut = Shortcut(layout.shape, guard, partial(table_of_cells, schema, size))
    if is_plain(schema):
        shortcut.expect(schema.names)
    return _rows(shortcut, task, layout)


def _texts(task: Task, layout: Layout, writer: RowWriter, guard: Guard) -> Iterator[bytes]:
    def lines(cells: Any, merge: kernel.Merge) -> Any:
        return cells.lines(merge, spelling, _TEXT_SIZE) if spelling else (0, b"")

    columns, shortcut = list(layout.survey.fields), Shortcut(layout.shape, guard, lines)
    spelling = None
    for batch in _rows(shortcut, task, layout):
        if isinstance(batch, bytes):
            yield batch
            continue
        for keys, rows in _one_by_one(batch, guard.gauge) if writer.line else [batch]:
            yield as_text(writer, columns, keys, rows)
        shortcut.expect(columns if writer.needs_columns else batch[1][-1])
        spelling = writer.spelling(shortcut.columns)


def _one_by_one(batch: Rows, gauge: Gauge) -> Iterator[Rows]:
    """For the user's function, which may be slow."""
    for key, row in zip(*batch, strict=True):
        if gauge[STOP]:
            raise Halt
        yield [key], [row]
