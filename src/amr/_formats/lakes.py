"""Tables whose Parquet files mean nothing without a log, since deleted rows stay in them."""

import posixpath
import re
from contextlib import suppress
from typing import Any

from amr._base.errors import InputError
from amr._base.urls import is_web, shown
from amr._storage.opening import InputFile, StorageOptions, filesystem

_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
# A version or a UUID, since other programs have files called `*.metadata.json` too.
_ICEBERG = re.compile(r"(/v\d+|[0-9a-f]{12})(\.\w+)?\.metadata\.json(\.gz)?$")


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
            if kind := _kind_of_table(system, path):
                raise InputError(
                    f"this is {kind} table, whose files also hold rows that were deleted or "
                    f"replaced; read it with {kind} library, or name each of its live files",
                    shown(path),
                )


def _kind_of_table(system: Any, folder: str) -> str | None:
    metadata = f"{folder}/metadata"
    with suppress(PermissionError):
        if system.isdir(metadata) and any(map(_ICEBERG.search, system.ls(metadata, detail=False))):
            return "an Iceberg"
    return next((kind for log, kind in _LOGS.items() if system.isdir(f"{folder}/{log}")), None)
