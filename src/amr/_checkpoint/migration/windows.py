"""Windows in format 2, which had one clock for all logs, and dropped late pairs from any input."""

import time

from amr._checkpoint.migration.stored import OldSplit, OldState
from amr._fields.instants import SECOND

_MOST_SECONDS = 10**11  # format 2 took larger numbers for seconds too


def convert_state(old: OldState) -> None:
    """Its windows are today's panes. Each log's clock starts again with its next record."""
    state, window = old.state, old.step.window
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


def convert_split(old: OldSplit) -> str | None:
    """Or say why it must be mapped again."""
    if times := old.saved.pop("times", None):
        if times.late:
            return "it left out records as late"
        if abs(times.latest) >= _MOST_SECONDS * SECOND:
            return "it took milliseconds for seconds"
        old.saved["time_form"] = times.form
    return None
