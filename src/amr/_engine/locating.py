"""Finding the record that holds a value which a fold could not compare.

States carry no places, and two values may first meet in a merge, long after their records are gone.
So once the job has failed, its files are searched for the value, if they can be read again.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from amr._base.errors import Error, Halt, Place, TaskError, caused_by
from amr._base.gauge import Gauge, new_gauge
from amr._base.waits import in_thread
from amr._fields.fields import By, look_up
from amr._fields.ordering import Incomparable
from amr._formats.registry import reader_for
from amr._formats.splits import whole
from amr._model.sources import FileSource
from amr._operators.program import Step
from amr._plan import Stage
from amr._storage.listing import list_files

_PATIENCE = 10  # seconds, after which the error goes without a place


@asynccontextmanager
async def locating(stage: Stage) -> AsyncIterator[None]:
    try:
        yield
    except TaskError as error:
        cause, source, gauge = error.cause, stage.job.source, new_gauge()
        if not (isinstance(cause, Incomparable) and isinstance(source, FileSource)):
            raise
        found = await in_thread(_find, source, stage.step, error.key, cause, gauge, gauge=gauge)
        if found is None:
            raise
        place, record = found
        located = TaskError(str(cause), place.path, place.line, error.key)
        vars(located).update(vars(error), path=place.path, line=place.line, record=record)
        raise caused_by(located, cause) from cause


def _find(
    source: FileSource, step: Step, key: Any, cause: Incomparable, gauge: Gauge
) -> tuple[Place, Any] | None:
    (_, field, value), mapper = cause.args, step.mapper
    if field is None or not isinstance(mapper, By) or step.reading.follow or step.reading.steps:
        return None
    if not all(isinstance(given, str) for given in source.inputs):
        return None
    reader, deadline = reader_for(step.reading), time.monotonic() + _PATIENCE

    def is_it(record: Any) -> bool:
        found = look_up(field, record)
        same = found.strip() == str(value).strip() if isinstance(found, str) else found == value
        return same and (step.window is not None or any(key == it for it, _ in mapper(record)))

    with suppress(Halt, Error):  # the files have changed, and the first error matters more
        for file in list_files(source.inputs, step.reading.storage_options, gauge):
            if file.size is None:  # a pipe
                continue
            with closing(reader.read(whole(file), gauge)) as blocks:
                for block in blocks:
                    chunk = reader.parse(block, lambda error: None)
                    for at, record in enumerate(chunk.records):
                        if is_it(record):
                            return chunk.place(at), record
                    if time.monotonic() > deadline:
                        return None
    return None
