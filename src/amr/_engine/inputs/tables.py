"""Map tasks over the slices of a frame or an Arrow stream, which the caller reads."""

from collections.abc import Sized
from contextlib import AbstractAsyncContextManager

from amr._engine.inputs.builder import TaskBuilder
from amr._engine.scheduler import Tasks
from amr._formats.table import table_blocks
from amr._model.sources import TableSource
from amr._operators.column_steps import fields_to_read

_MOST_ROWS = 2**20  # in a task


class TableTasks(TaskBuilder):
    def tasks(self) -> AbstractAsyncContextManager[Tasks]:
        source, step = self.stage.job.source, self.stage.step
        assert isinstance(source, TableSource)
        blocks = table_blocks(source.iterable, step.reading, fields_to_read(step) or ())
        return self.read_in_caller(blocks, not isinstance(source.iterable, Sized), _MOST_ROWS)
