"""Windows in format 2, which had one clock for all logs, and dropped late pairs from any input."""

import time
from typing import Any

from amr._model.window import SECOND, Window

_MOST_SECONDS = 10**11  # format 2 took larger numbers for seconds too


def convert_state(state: dict[str, Any], window: Window | None) -> None:
    """Its windows are today's panes. Each log's clock starts again with its next record."""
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


def convert_split(saved: dict[str, Any]) -> str | None:
    """Or say why it must be mapped again."""
    if times := saved.pop("times", None):
        if times.late:
            return "it left out records as late"
        if abs(times.latest) >= _MOST_SECONDS * SECOND:
            return "it took milliseconds for seconds"
        saved["time_form"] = times.form
    return None
