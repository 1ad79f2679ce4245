"""A live view's state in a checkpoint: its stored form, and how often it is saved.

A state is saved only while the tail is paused, so that the offsets in it are those of the records
that have been folded.
"""

import time
from typing import Any, NamedTuple

from amr._base.waits import in_thread
from amr._engine.live.reducers import Reducers
from amr._engine.scheduler import Scheduler
from amr._formats.follow.tail import Tail
from amr._operators.tally import Tally
from amr._runs.runs import Run

_FIRST_PAUSE, _PAUSE = 0.1, 3.0  # seconds between saves, which come sooner after a start
_LEISURE = 10  # saving takes at most one part in this many of the time


class Closing(NamedTuple):
    """The results of windows that closed together or, with no windows, those of the whole job."""

    windows: list[int]  # those that `keep` has room for
    runs: list[Run]


class Saver:
    def __init__(self, scheduler: Scheduler, reducers: Reducers, tail: Tail) -> None:
        assert scheduler.checkpoints
        self._scheduler, self._checkpoints = scheduler, scheduler.checkpoints
        self._reducers, self._tail = reducers, tail
        self._pause, self._rested_at = _FIRST_PAUSE, 0.0
        self._announced = False  # whether any closing has been, in this run or an earlier one

    async def restore(self, reader: str | None, has_lost_windows: bool) -> list[Closing]:
        """Go on from the reader's saved state, and give the closings that it has.

        A reader that has lost its closed windows can get them again only from the logs' start.
        """
        reducers, tail = self._reducers, self._tail
        state = await self._checkpoints.load_state(self._scheduler.stage, reader)
        is_usable = state and not (has_lost_windows and state.get("announced"))
        if not (is_usable and await in_thread(tail.restore, state["files"])):
            tail.pause_at = 0
            return []
        tail.pause_at = time.monotonic() + self._pause
        reducers.folder.time_form = state["time_form"]
        if reducers.clock and reducers.open:
            reducers.clock.restore(state["watermarks"])
            reducers.open.restore(state["windows"])
        self._scheduler.count(Tally(counters=state["counters"], **state["counts"]))
        self._announced = bool(state["closings"] or state.get("announced"))
        await reducers.put([Run(*run) for run in state["states"]], state["wary"])
        await reducers.drain()
        return [Closing(windows, list(map(Run._make, runs))) for windows, runs in state["closings"]]

    def save_soon(self) -> None:
        self._tail.moved, self._tail.pause_at = True, min(self._tail.pause_at, self._rested_at)

    async def save(self, closings: list[Closing]) -> None:
        """Those that have yet to be announced are, as soon as this returns."""
        began = time.monotonic()
        await self._reducers.drain()
        await self._checkpoints.save_state(self._scheduler.stage, self._state(closings))
        self._announced |= bool(closings)
        now = time.monotonic()
        self._rested_at = now + _LEISURE * (now - began)
        self._tail.pause_at = max(now + self._pause, self._rested_at)
        self._pause = min(2 * self._pause, _PAUSE)

    def _state(self, closings: list[Closing]) -> dict[str, Any]:
        reducers, tally = self._reducers, self._scheduler.tally
        counts = {name: getattr(tally, name) for name in ("records", "pairs", "bytes", "late")}
        return {
            "files": self._tail.saved(),
            "states": [tuple(run) for reducer in reducers.all for run in reducer.runs],
            "wary": any(reducer.wary for reducer in reducers.all),
            "closings": [(windows, list(map(tuple, runs))) for windows, runs in closings],
            "announced": self._announced,
            "time_form": reducers.folder.time_form,
            "watermarks": reducers.clock and reducers.clock.saved(),
            "windows": reducers.open and reducers.open.saved(),
            "counts": counts | {"keys": tally.keys if reducers.clock else 0},
            "counters": dict(tally.counters),
        }
