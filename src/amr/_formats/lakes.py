"""Tables whose Parquet files mean nothing without a log, since deleted rows stay in them."""

import posixpath

from amr._base.errors import InputError
from amr._base.urls import is_web, shown
from amr._storage.opening import InputFile, StorageOptions, filesystem

_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


def refuse_logged_tables(files: list[InputFile], options: StorageOptions) -> None:
    checked = set()
    for file in {posixpath.dirname(file.location): file for file in files}.values():
        if is_web(file.location):
            continue
        system, path = filesystem(file.location, options)
        while (path := posixpath.dirname(path)).strip("/") and path not in checked:
            checked.add(path)
            if "=" in posixpath.basename(path):  # a partition, of which there may be thousands
                continue
            for log, kind in _LOGS.items():
                if system.isdir(f"{path}/{log}"):
                    raise InputError(
                        f"this is a {kind} table, whose files also hold rows that were deleted or "
                        f"replaced; read it with a {kind} library, or name each of its live files",
                        shown(path),
                    )
