"""A job's temporary folder."""

import os
import threading
from typing import Any

from amr._base.checks import StrPath
from amr._runs.runs import cannot_spill
from amr._storage.locks import locked_folder, sweep

_PREFIX = "amr-job-"


class Scratch:
    """A private folder, made when its path is first used or is sent to another process.

    It is locked for as long as its job lives, so that a later job can tell that it died.
    """

    def __init__(self, parent: StrPath | None) -> None:
        self._parent, self._path = parent, ""
        self._lock: int | None = None
        self._making = threading.Lock()

    @property
    def exists(self) -> bool:
        return self._lock is not None

    def __fspath__(self) -> str:
        if not self.exists:
            import tempfile

            with self._making:
                self._make(os.path.abspath(self._parent or tempfile.gettempdir()))
        return self._path

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (os.fspath(self),)

    def _make(self, parent: str) -> None:
        try:
            os.makedirs(parent, exist_ok=True)
            sweep(parent, _PREFIX)
            if self._lock is None:
                self._path, self._lock = locked_folder(parent, _PREFIX, 0o700)
        except OSError as error:
            raise cannot_spill(os.path.join(parent, ""), error) from None

    def remove(self) -> None:
        if self._lock is not None:
            import shutil

            shutil.rmtree(self._path, ignore_errors=True)
            os.close(self._lock)
