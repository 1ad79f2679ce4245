"""What a live view looks at: the reducers' states, and the results of closed windows.

A restart does not cut the input into the same batches, so it would not close windows at the same
records. With a checkpoint, a closing is therefore saved first, and only then announced.
"""

import asyncio
import logging
import time
from collections import deque
from itertools import islice
from typing import Any, NamedTuple

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._engine.live.reducers import Reducers
from amr._engine.live.states import States, from_key, keys_of, picked
from amr._engine.output import Output
from amr._formats.follow.tail import Tail
from amr._kernel import kernel
from amr._model.result import ResultBatch
from amr._model.sources import FileSource
from amr._operators.tally import Tally
from amr._operators.windowing import result_key
from amr._outputs.decoding import decoded
from amr._plan import may_not_end
from amr._runs.runs import Run

_FIRST_PAUSE, _PAUSE = 0.1, 3.0  # seconds between saves, which come sooner after a start
_LEISURE = 10  # saving takes at most one part in this many of the time
_MOST_CHANGES = 32  # runs that wait for a follower, in each partition


class Closing(NamedTuple):
    """The results of windows that closed together or, with no windows, those of the whole job."""

    windows: list[int]  # those that `keep` has room for
    runs: list[Run]


class Follower:
    """One `async for` over a view, and what it has yet to hear of."""

    def __init__(self) -> None:
        self.changed: dict[int, list[Run]] | None = None  # runs with the keys; None for all keys
        self.closings = 0  # how many it has had
        self.wake = asyncio.Event()


class Watched(Output):
    counts = False  # it keeps results as runs, and decodes them only for those who look
    reader: str | None = None  # one that has a saved state to itself

    def __init__(self, buffer: int) -> None:
        self.buffer = buffer
        self.followers: list[Follower] = []
        self.ready, self.has_started = asyncio.Event(), False
        self._closed: deque[Closing] = deque()
        self._closings = self._windows_held = 0
        self._unsaved: list[Closing] = []
        self._announced = False
        self._pause, self._rested_at = _FIRST_PAUSE, 0.0

    async def watch(self, reducers: Reducers, tail: Tail | None) -> None:
        self.reducers, self._tail, reducers.on_batch = reducers, tail, self._note
        if self.scheduler.checkpoints and tail:
            await self._restore(reducers, tail)
        elif self.scheduler.checkpoints and not self._can_read_again():
            logging.getLogger("amr").warning(
                "checkpoint: this live view's states are not saved, since its source cannot be "
                "read again from an offset; only async calls and the splits of files are"
            )
        self.has_started = True
        self.wake()

    def _can_read_again(self) -> bool:
        source = self.stage.job.source
        if isinstance(source, FileSource):
            return all(isinstance(given, str) for given in source.inputs)
        return bool(self.stage.parents) and not may_not_end(source)

    async def take(self, number: int, runs: list[Run]) -> None:
        """It never waits, so a look finds each window either open or closed."""
        closing = Closing(self.reducers.just_closed, runs)
        if self.scheduler.checkpoints and self._tail:
            self._unsaved.append(closing)
            self.save_soon()
        else:
            await self.announce(closing)

    async def announce(self, closing: Closing) -> None:
        closed, window = self._closed, self.stage.step.window
        closed.append(closing)
        self._closings += 1
        self._windows_held += len(closing.windows)
        while window and window.keep is not None and self._windows_held > window.keep:
            windows, runs = closed.popleft()
            excess = min(self._windows_held - window.keep, len(windows))
            self._windows_held -= excess
            if windows[excess:]:
                closed.appendleft(Closing(windows[excess:], runs))
        self.wake()

    def follow(self) -> Follower:
        self.followers.append(follower := Follower())
        return follower

    def wake(self) -> None:
        self.ready.set()
        for follower in self.followers:
            follower.wake.set()

    async def _note(self, batch: list[Run]) -> None:
        partition = batch[0].partition
        for follower in self.followers:
            if follower.changed is not None:
                follower.changed.setdefault(partition, []).extend(batch)
        self.wake()
        for follower in list(self.followers):
            if len(runs := (follower.changed or {}).get(partition, [])) > _MOST_CHANGES:
                gauge = new_gauge()
                runs[:] = await in_thread(keys_of, runs[:], self.store.codec, gauge, gauge=gauge)

    async def look(self, follower: Follower | None) -> list[ResultBatch]:
        return await decoded(self.store.codec, await self.results(follower or Follower()))

    async def results(self, follower: Follower) -> list[Run]:
        """Those that have changed since it last looked, or whose window has closed."""
        reducers, codec, gauge = self.reducers, self.store.codec, new_gauge()
        changed, follower.changed = follower.changed, {}
        missed, follower.closings = self._closings - follower.closings, self._closings
        closed = list(islice(reversed(self._closed), missed))
        closed += self._unsaved if changed is None else []  # as it would find them if still open
        still_open = set(reducers.open.numbers) if reducers.open else None
        states = [reducers.states(reducer, still_open) for reducer in reducers.all]
        step, folder = self.stage.step, reducers.folder

        def of_changed(runs: list[Run]) -> list[Run]:
            if changed is None or not runs:
                return runs
            keys = changed.get(runs[0].partition)
            return picked(runs, list(keys), codec, gauge) if keys else []

        def results() -> list[Run]:
            found = []
            for windows, runs in closed:
                low = b""
                if windows:
                    low = kernel.encode_key(result_key(step, folder.time_form, windows[0]))
                for run in runs:
                    found += from_key(run, low, codec, gauge) if step.window else of_changed([run])
            for each in states:
                found += finished(each)
            return found

        def finished(states: States) -> list[Run]:
            if not (runs := of_changed(states.runs)):
                return []
            if changed is not None and step.window and step.window.step:  # other panes count too
                folded = folder.finished(states, gauge, counted=False, touching=runs)
            else:
                folded = folder.finished(states._replace(runs=runs), gauge, counted=False)
            if folded.failed and self.stage.step.max_errors == 0:
                raise next(iter(folded.failed.values()))
            return folded.runs

        return await in_thread(results, gauge=gauge) if changed != {} or closed else []

    def save_soon(self) -> None:
        if self.scheduler.checkpoints and (tail := self._tail):
            tail.moved, tail.pause_at = True, min(tail.pause_at, self._rested_at)

    async def save(self) -> None:
        assert self._tail and self.scheduler.checkpoints
        began = time.monotonic()
        await self.reducers.drain()
        await self.scheduler.checkpoints.save_state(self.stage, self._state(self._tail))
        now = time.monotonic()
        self._rested_at = now + _LEISURE * (now - began)
        self._tail.pause_at = max(now + self._pause, self._rested_at)
        self._pause = min(2 * self._pause, _PAUSE)
        while self._unsaved:
            await self.announce(self._unsaved.pop(0))
            self._announced = True

    def _state(self, tail: Tail) -> dict[str, Any]:
        reducers, closings = self.reducers, [*self._closed, *self._unsaved]
        tally = self.scheduler.tally
        counts = {name: getattr(tally, name) for name in ("records", "pairs", "bytes", "late")}
        return {
            "files": tail.saved(),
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

    def can_resume(self, state: dict[str, Any]) -> bool:
        return True

    async def _restore(self, reducers: Reducers, tail: Tail) -> None:
        assert self.scheduler.checkpoints
        state = await self.scheduler.checkpoints.load_state(self.stage, self.reader)
        if not (state and self.can_resume(state) and await in_thread(tail.restore, state["files"])):
            tail.pause_at = 0
            return
        tail.pause_at = time.monotonic() + self._pause
        reducers.folder.time_form = state["time_form"]
        if reducers.clock and reducers.open:
            reducers.clock.restore(state["watermarks"])
            reducers.open.restore(state["windows"])
        self.scheduler.count(Tally(counters=state["counters"], **state["counts"]))
        for windows, runs in state["closings"]:
            await self.announce(Closing(windows, [Run(*run) for run in runs]))
        self._announced = bool(state["closings"] or state.get("announced"))
        await reducers.put([Run(*run) for run in state["states"]], state["wary"])
        await reducers.drain()
