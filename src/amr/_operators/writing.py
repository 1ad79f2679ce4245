"""A write task: results into one new file."""

import os
import posixpath
from typing import Any

from amr._model.errors import Place
from amr._model.gauge import RECORDS
from amr._operators.blame import blame
from amr._operators.guard import Guard
from amr._operators.program import Runtime
from amr._operators.task import Outcome, Task, Write
from amr._runs.merging import merge_of, take
from amr._storage import open_bytes, through_compression
from amr._writers.destination import writing
from amr._writers.formats import Format


def run_write(task: Task, target: Write, runtime: Runtime, guard: Guard) -> Outcome:
    format, options = runtime.program.format, runtime.program.storage_options
    assert format is not None
    name = os.urandom(8).hex()  # each attempt has a file of its own
    with (
        writing(target.name),
        open_bytes(posixpath.join(target.folder, name), options, "wb") as raw,
        through_compression(raw, target.name, "wb") as file,
    ):
        file.write(format.header.encode())
        for runs in task.inputs:
            merge = merge_of(runs, runtime.codec, guard.gauge)
            while (batch := take(merge))[0]:
                file.write(as_lines(format, batch[0], batch[1]))
                guard.gauge[RECORDS] += len(batch[0])
    guard.tally.keys = guard.gauge[RECORDS]
    return Outcome(guard.tally, [], name)


def as_lines(format: Format, keys: list[Any], values: list[Any]) -> bytes:
    lines = []
    for key, value in zip(keys, values, strict=True):
        try:
            line = format.line(key, value)
            if not isinstance(line, str):
                raise TypeError(f"it must return a str, not {type(line).__name__}")
        except Exception as error:
            raise blame("format", format.line, error, Place(key=key)) from error
        lines.append(line if line.endswith("\n") else line + "\n")
    # A lone surrogate, which UTF-8 cannot hold, becomes the escape that JSON has for it.
    return "".join(lines).encode("utf-8", "backslashreplace")
