"""Temporary copies of input. They have no name, and go where the job's other files do."""

import os
from contextvars import ContextVar
from typing import IO

from amr._base.checks import StrPath

temp_folder: ContextVar[StrPath | None] = ContextVar("temp_folder", default=None)


def temporary_file() -> IO[bytes]:
    import tempfile

    folder = temp_folder.get()
    return tempfile.TemporaryFile(dir=folder and os.fspath(folder))
