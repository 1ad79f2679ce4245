"""A timeline in the Trace Event Format, which Perfetto opens."""

import json
from typing import Any

from amr._base.errors import visible
from amr._stats.history import CALLER, MARKS, all_bars
from amr._stats.stats import Stats
from amr._stats.words import describe, lane_name, phase_name

_PHASES = CALLER - 1  # a lane above the others


def trace(stats: Stats) -> str:
    events: list[dict[str, Any]] = []

    def add(type: str, stage: int, lane: int, name: str, **more: Any) -> None:
        """Each stage is shown as a process, since stages run side by side."""
        events.append(
            {"ph": type, "pid": stage + 1, "tid": lane - _PHASES + 1, "name": name, **more}
        )

    def span(began: float, ended: float) -> dict[str, int]:
        # Each end is rounded alone, since slices in one lane must not overlap.
        return {"ts": round(began * 1e6), "dur": round(ended * 1e6) - round(began * 1e6)}

    histories = stats._histories()
    tracks = all_bars(histories)
    for history in histories:
        stage, functions = history.stage, visible(history.functions)
        add("M", stage, _PHASES, "process_name", args={"name": functions})
        add("M", stage, _PHASES, "thread_name", args={"name": "phases"})
        for lane in sorted({track.lane for track in tracks if track.stage == stage}):
            add("M", stage, lane, "thread_name", args={"name": lane_name(lane)})
        for phase in history.phases:
            name, times = phase_name(history, phase, len(histories)), span(phase.began, phase.ended)
            add("X", stage, _PHASES, name, **times, args={"functions": functions})
    for (stage, lane, kind), bars in tracks.items():
        for bar in bars:
            figures = {"stage": stage + 1, "count": bar.times, "what": describe(kind, bar)}
            if kind in MARKS:
                add("i", stage, lane, kind, ts=round(bar.began * 1e6), s="t", args=figures)
            else:
                add("X", stage, lane, kind, **span(bar.began, bar.ended), args=figures)
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, separators=(",", ":"))
