"""What a live view looks at: the reducers' states, and the results of closed windows."""

import asyncio
import logging
import time
from collections import deque
from typing import Any

from amr._engine.output import Output
from amr._engine.reducers import Reducers
from amr._model.gauge import new_gauge
from amr._model.sources import FileSource
from amr._operators.states import States, from_key, keys_of, picked
from amr._operators.tally import Tally
from amr._outputs.decoding import Emit, decode
from amr._outputs.follower import Follower
from amr._readers.following import Tail
from amr._runs.runs import Run
from amr._waiting import in_thread

_FORMAT = 1  # of what is saved
_FIRST_PAUSE, _PAUSE = 0.1, 3.0  # seconds between saves, which come sooner after a start
_LEISURE = 10  # saving takes at most one part in this many of the time
_MOST_CHANGES = 32  # runs that wait for a follower, in each partition


class Watched(Output):
    counts = False  # it keeps results as runs, and decodes them only for those who look

    def __init__(self, buffer: int) -> None:
        self.buffer = buffer
        self.followers: list[Follower] = []
        self.ready, self.has_started = asyncio.Event(), False
        self._closed: deque[list[Run]] = deque()
        self._closings, self._oldest = 0, b""
        self._pause = _FIRST_PAUSE

    async def watch(self, reducers: Reducers, tail: Tail | None) -> None:
        self._reducers, self._tail, reducers.on_batch = reducers, tail, self._note
        if self.workers.checkpoints and tail:
            await self._restore(reducers, tail)
        elif self.workers.checkpoints and not self._can_read_again():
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
        return bool(self.stage.parents)

    async def take(self, number: int, runs: list[Run]) -> None:
        """It never waits, so a look finds each window either open or closed."""
        closed, clock = self._closed, self._reducers.clock
        closed.append(runs)
        self._closings += 1
        self._oldest = clock.oldest_kept() if clock else b""
        while len(closed) > 1 and any(run.first_keys[0] < self._oldest for run in closed[1]):
            closed.popleft()
        self.wake()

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

    async def look(self, follower: Follower, emit: Emit) -> None:
        """Emit the results that have changed since it last looked, or whose window has closed."""
        reducers, codec, gauge = self._reducers, self.store.codec, new_gauge()
        changed, follower.changed = follower.changed, {}
        missed, follower.closings = self._closings - follower.closings, self._closings
        closed = [run for runs in list(self._closed)[-missed:] for run in runs] if missed else []
        states, low = [reducers.states(reducer) for reducer in reducers.all], self._oldest

        def of_changed(runs: list[Run]) -> list[Run]:
            if changed is None or not runs:
                return runs
            keys = changed.get(runs[0].partition)
            return picked(runs, list(keys), codec, gauge) if keys else []

        def results() -> list[Run]:
            found = []
            for run in closed:
                found += from_key(run, low, codec, gauge) if reducers.clock else of_changed([run])
            for each in states:
                found += finished(each._replace(runs=of_changed(each.runs)))
            return found

        def finished(states: States) -> list[Run]:
            if not states.runs:
                return []
            folded = reducers.folder.finished(states, gauge, counted=False)
            if folded.failed and self.stage.step.max_errors == 0:
                raise next(iter(folded.failed.values()))
            return folded.runs

        if changed != {} or closed:
            await decode(await in_thread(results, gauge=gauge), codec, emit, threads=1)

    async def save(self) -> None:
        reducers, tail, checkpoints = self._reducers, self._tail, self.workers.checkpoints
        assert tail and checkpoints
        began = time.monotonic()
        await reducers.drain()
        tally = self.workers.tallies[self.stage.number]
        counts = {name: getattr(tally, name) for name in ("records", "pairs", "bytes", "late")}
        state = {
            "files": tail.saved(),
            "states": [tuple(run) for reducer in reducers.all for run in reducer.runs],
            "wary": any(reducers.states(reducer).wary for reducer in reducers.all),
            "closed": [list(map(tuple, runs)) for runs in self._closed],
            "clock": reducers.clock and reducers.clock.saved(),
            "counts": counts | {"keys": tally.keys if reducers.clock else 0},
            "counters": dict(tally.counters),
        }
        await checkpoints.save_state(self.stage, state)
        now = time.monotonic()
        tail.pause_at = now + max(self._pause, _LEISURE * (now - began))
        self._pause = min(2 * self._pause, _PAUSE)

    async def _restore(self, reducers: Reducers, tail: Tail) -> None:
        assert self.workers.checkpoints
        window = self.stage.step.window
        about = _FORMAT, window and window.keep
        state: dict[str, Any] | None = await self.workers.checkpoints.load_state(self.stage, about)
        tail.pause_at = 0 if state is None else time.monotonic() + self._pause
        if state is None:
            return
        tail.restore(state["files"])
        if reducers.clock:
            reducers.clock.restore(state["clock"])
            reducers.low = reducers.clock.bound
        self.workers.count(self.stage, Tally(counters=state["counters"], **state["counts"]))
        for runs in state["closed"]:
            await self.take(0, [Run(*run) for run in runs])
        await reducers.put([Run(*run) for run in state["states"]], state["wary"])
        await reducers.drain()
