"""Adopting a live view's state of format 2. It is always resumed, since its input may be gone."""

import csv
import io
import os
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from amr._checkpoint.archive import entry_name
from amr._checkpoint.fingerprint.digests import fingerprint
from amr._checkpoint.migration import quantiles
from amr._checkpoint.migration.format2 import STAND_INS, Header2, Reach2, roots_as_released
from amr._checkpoint.states import load_state
from amr._checkpoint.work import Work
from amr._model.window import Window
from amr._operators.program import Step
from amr._runs.runs import Run


def adopt_state(
    work: Work,
    step: Step,
    roots: Mapping[str, Any],
    ignore: Collection[str],
    save: Callable[[Any], bool],
) -> Any:
    """`roots` are what it depends on, other than the edition."""
    roots = dict(roots)
    first = {"the files": roots.pop("the files"), "the rest": (1, roots.pop("keep="))}
    digests = fingerprint(first | roots_as_released(roots), None, ignore, rules=Reach2).digests
    for name in work.edition.name, *work.edition.names:
        file = f"{entry_name(name, digests)}.state"
        if state := load_state(work, file, 2, **STAND_INS):
            path = os.path.join(work.archive.folder, file)
            if step.combiner is not None:
                runs = [Run(*run) for run in state["states"]]
                runs = quantiles.converted(runs, step.combiner, work.pickles.codec, sketches=True)
                state["states"] = list(map(tuple, runs))
            _convert_windows(state, step.window)
            cursors = [_cursor(it, step.reading.skip) for it in state["files"]]
            # Archives from before the save were read while they were plain, or were never to be.
            state["files"] = {"here": "", "since": os.stat(path).st_mtime_ns, "cursors": cursors}
            if save(state):
                os.unlink(path)
            return state
    return None


def _convert_windows(state: dict[str, Any], window: Window | None) -> None:
    """They are today's panes. All logs had one clock, so each starts again with its next record."""
    runs = [run for closing in state.pop("closed") for run in closing]
    state |= {"closings": [], "time_form": None, "watermarks": None, "windows": None}
    if (clock := state.pop("clock")) is None or window is None:
        return
    form, first_open, still_open, kept = clock
    # One time from the far future closed all windows up to its own, though they had yet to come.
    if first_open * window.size > time.time() + 86_400:
        first_open = int(time.time() // window.size)
    state["time_form"], state["watermarks"] = form, []
    state["windows"] = {"open": still_open, "closed": kept, "floor": first_open}
    if runs and window.keep != 0:
        state["closings"] = [(kept, runs)]


def _cursor(cursor: dict[str, Any], skip: int) -> dict[str, Any]:
    """It belonged to an inode, and archives were passed over."""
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
