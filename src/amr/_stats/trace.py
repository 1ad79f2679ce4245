"""A timeline in the Trace Event Format, which Perfetto opens."""

import json
from typing import Any

from amr._stats.history import CALLER, MARKS, History, all_bars
from amr._stats.words import describe, lane_name, phase_name, visible

_PHASES = CALLER - 1  # a lane above the others


def trace(histories: list[History]) -> str:
    events: list[dict[str, Any]] = []

    def add(type: str, lane: int, name: str, **more: Any) -> None:
        events.append({"ph": type, "pid": 1, "tid": lane - _PHASES + 1, "name": name, **more})

    def span(began: float, ended: float) -> dict[str, int]:
        # Each end is rounded alone, since slices in one lane must not overlap.
        return {"ts": round(began * 1e6), "dur": round(ended * 1e6) - round(began * 1e6)}

    tracks = all_bars(histories)
    add("M", _PHASES, "process_name", args={"name": "amr"})
    add("M", _PHASES, "thread_name", args={"name": "phases"})
    for lane in sorted({track.lane for track in tracks}):
        add("M", lane, "thread_name", args={"name": lane_name(lane)})
    for history in histories:
        for phase in history.phases:
            name = phase_name(history, phase, len(histories))
            details = {"functions": visible(history.functions)}
            add("X", _PHASES, name, **span(phase.began, phase.ended), args=details)
    for (stage, lane, kind), bars in tracks.items():
        for bar in bars:
            figures = {"stage": stage + 1, "count": bar.times, "what": describe(kind, bar)}
            if kind in MARKS:
                add("i", lane, kind, ts=round(bar.began * 1e6), s="t", args=figures)
            else:
                add("X", lane, kind, **span(bar.began, bar.ended), args=figures)
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, separators=(",", ":"))
