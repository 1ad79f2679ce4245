"""A `transform` step: blocks to Arrow's record batches, and the function's results to blocks.

Which row of a result came from which record is not known. So a batch that fails is halved until the
record at fault stands alone, and only then is the failure retried, reported or skipped.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from amr._base.errors import Error, Halt, InputError, Place, brief
from amr._base.gauge import STOP
from amr._fields.fields import Probe
from amr._formats.arrow import ROWS, ROWS_OF_COLUMNS, ArrowBlock
from amr._formats.names import no_column
from amr._formats.records import Block, Chunk, Failed
from amr._formats.table import batches_of, without_views
from amr._model.steps import Transform
from amr._operators.errors import task_error
from amr._operators.guard import Guard
from amr._operators.policy import FAILED
from amr._operators.program import Step
from amr._operators.records import log_of, parsed
from amr._rows.arrow import schema_of, table_of
from amr._rows.survey import Survey


class Transformer:
    def __init__(
        self,
        step: Transform,
        guard: Guard,
        given: Step,
        timed: Callable[[Callable[[], Any]], Callable[[], Any]],
        as_dict: Callable[[Any], dict[Any, Any]],
    ) -> None:
        self._step, self._guard, self._timed, self._as_dict = step, guard, timed, as_dict
        self._function = guard.replaying(step.function)
        self._given = given  # whose `reading` says what the blocks are
        self.probe = Probe(step.columns)
        self._rows = ROWS if guard.step.fields is None else ROWS_OF_COLUMNS

    def over(self, blocks: Iterable[Chunk | Block], failed: Failed) -> Iterator[ArrowBlock]:
        step = self._given
        for block in blocks:
            parts: Iterable[Chunk | ArrowBlock]
            if isinstance(block, ArrowBlock) and not step.reading.schema:
                parts = [self._selected(block)]
            else:
                parts = (
                    replace(chunk, records=list(map(self._as_dict, chunk.records)))
                    for chunk in parsed(block, step, failed)
                )
            for part in filter(len, parts):
                yield from self._transformed(part, log_of(block), failed)

    def _selected(self, block: ArrowBlock) -> ArrowBlock:
        names = block.batch.schema.names
        for name in self._step.columns:
            if name not in names:
                raise Halt(InputError(str(no_column(name, names)), block.path))
        self.probe.note(self._step.columns)
        return replace(block, batch=block.batch.select(self._step.columns or names))

    def _transformed(
        self, part: Chunk | ArrowBlock, log: int | None, failed: Failed
    ) -> Iterator[ArrowBlock]:
        guard = self._guard

        @self._timed
        def attempt() -> list[Any]:
            result = self._function(self._batch_of(part))
            if not hasattr(result, "__arrow_c_stream__"):
                raise TypeError(f"it returned {brief(result)}, which is no frame or Arrow table")
            return list(batches_of(result, self._rows))

        def give_up(error: Error) -> None:
            error = task_error(f"step {self._step}", None, error.cause or error, part.place(0))
            error.record = next(parsed(part, self._given, failed)).records[0]
            failed(error)

        if guard.gauge[STOP]:
            raise Halt
        guard.keep_counts()
        if isinstance(made := _outcome_of(attempt), Exception) and len(part) > 1:
            guard.pending.clear()
            for half in part.part(0, len(part) // 2), part.part(len(part) // 2, None):
                yield from self._transformed(half, log, failed)
            return
        if isinstance(made, BaseException):
            made = guard.recover("mapper", made, attempt, partial(part.place, 0), (), give_up)
        made = [] if made is FAILED else made
        guard.keep_counts()
        guard.tally.records += len(part) - sum(map(len, made))  # the mapper counts the rest
        place = part.place(0) if len(part) == 1 else Place(part.place(0).path)
        yield from (ArrowBlock(batch, place.path, 0, place, log) for batch in made)

    def _batch_of(self, part: Chunk | ArrowBlock) -> Any:
        if isinstance(part, ArrowBlock):
            arrays = list(map(without_views, part.batch.columns))
            return part.batch.from_arrays(arrays, part.batch.schema.names)
        rows, names = part.records, self._step.columns
        if names:
            any(map(self.probe, rows))
            rows = [{name: row.get(name) for name in names} for row in rows]
        survey, keys = Survey(), range(len(rows))
        survey.add_types(keys, rows)
        return table_of(keys, rows, survey, schema_of(survey)).to_batches()[0]


def _outcome_of(attempt: Callable[[], Any]) -> Any:
    try:
        return attempt()
    except BaseException as error:
        return error
