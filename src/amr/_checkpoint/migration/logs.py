"""Followed logs in format 2, where a cursor belonged to an inode and archives were passed over."""

import csv
import io
from typing import Any

from amr._checkpoint.migration.stored import Header2, OldState


def convert_state(old: OldState) -> None:
    """Archives from before the save were read while they were plain, or were never to be."""
    skip = old.step.reading.skip
    cursors = [_converted(cursor, skip) for cursor in old.state["files"]]
    old.state["files"] = {"here": "", "since": old.saved_at, "cursors": cursors}


def _converted(cursor: dict[str, Any], skip: int) -> dict[str, Any]:
    marks, identity = tuple(mark for mark in cursor["marks"] if mark[1]), cursor["identity"]
    size = max((at + len(data) for at, data in marks), default=0)
    return {name: cursor[name] for name in ("log", "path", "offset", "line")} | {
        "family": cursor["log"],
        "stamp": identity and (*identity, size, 0),
        "role": "read" if cursor["wanted"] else "old",
        "seen": (size, marks),
        "end": size if identity else 0,
        "top": _top(cursor["header"], skip) if cursor["header"] else b"",
    }


def _top(header: Header2, skip: int) -> bytes:
    """Enough like the file's own to serve the next, if that has none."""
    text = io.StringIO()
    csv.writer(text, delimiter=header.dialect.delimiter, lineterminator="\n").writerow(header.names)
    return ("\n" * skip + text.getvalue()).encode(header.dialect.encoding, "replace")
