"""What a live view looks at: the reducers' states, and the results of closed windows.

A restart does not cut the input into the same batches, so it would not close windows at the same
records. With a checkpoint, a closing is therefore saved first, and only then announced.
"""

import asyncio
import logging
from collections import deque
from itertools import islice

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._engine.live.reducers import Reducers
from amr._engine.live.states import from_key, keys_of, picked
from amr._engine.output import Output
from amr._formats.follow.tail import Tail
from amr._kernel import kernel
from amr._model.result import ResultBatch
from amr._model.sources import FileSource
from amr._operators.windowing import result_key
from amr._outputs.decoding import decoded
from amr._outputs.saving import Closing, Saver
from amr._plan import may_not_end
from amr._runs.runs import Run

_MOST_CHANGES = 32  # runs that wait for a follower, in each partition


class Follower:
    """One `async for` over a view, and what it has yet to hear of."""

    def __init__(self) -> None:
        self.changed: dict[int, list[Run]] | None = None  # runs with the keys; None for all keys
        self.closings = 0  # how many it has had
        self.wake = asyncio.Event()


class Watched(Output):
    counts = False  # it keeps results as runs, and decodes them only for those who look
    reader: str | None = None  # one that has a saved state to itself
    has_lost_windows = False  # whether that reader lacks those that it was given before

    def __init__(self, buffer: int) -> None:
        self.buffer = buffer
        self.followers: list[Follower] = []
        self.has_started = False
        self.ready = asyncio.Event()  # once it has, with any saved state, or the job has ended
        self._closed: deque[Closing] = deque()
        self._closings = self._windows_held = 0
        self._saver: Saver | None = None
        self._unsaved: list[Closing] = []

    async def watch(self, reducers: Reducers, tail: Tail | None) -> None:
        self.reducers, reducers.on_batch = reducers, self._note
        if self.scheduler.checkpoints and tail:
            self._saver = Saver(self.scheduler, reducers, tail)
            for closing in await self._saver.restore(self.reader, self.has_lost_windows):
                await self.announce(closing)
        elif self.scheduler.checkpoints and not self._can_read_again():
            logging.getLogger("amr").warning(
                "checkpoint: this live view's states are not saved, since its source cannot be "
                "read again from an offset; only async calls and the splits of files are"
            )
        self.has_started = True
        self.ready.set()

    def _can_read_again(self) -> bool:
        source = self.stage.job.source
        if isinstance(source, FileSource):
            return all(isinstance(given, str) for given in source.inputs)
        return bool(self.stage.parents) and not may_not_end(source)

    async def take(self, number: int, runs: list[Run]) -> None:
        """It never waits, so a look finds each window either open or closed."""
        closing = Closing(self.reducers.just_closed, runs)
        if self._saver:
            self._unsaved.append(closing)
            self._saver.save_soon()
        else:
            await self.announce(closing)

    def save_soon(self) -> None:
        if self._saver:
            self._saver.save_soon()

    async def save(self) -> None:
        assert self._saver
        await self._saver.save([*self._closed, *self._unsaved])
        while self._unsaved:
            await self.announce(self._unsaved.pop(0))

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
        self._wake()

    def follow(self) -> Follower:
        self.followers.append(follower := Follower())
        return follower

    def end(self) -> None:
        self.ready.set()
        self._wake()

    def _wake(self) -> None:
        for follower in self.followers:
            follower.wake.set()

    async def _note(self, batch: list[Run]) -> None:
        partition = batch[0].partition
        for follower in self.followers:
            if follower.changed is not None:
                follower.changed.setdefault(partition, []).extend(batch)
        self._wake()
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

        def of_closed(windows: list[int], run: Run) -> list[Run]:
            if windows:  # of which `keep` may have dropped the first few
                start = result_key(step, folder.time_form, windows[0])
                return from_key(run, kernel.encode_key(start), codec, gauge)
            if changed is None or step.window:
                return [run]
            return picked([run], changed.get(run.partition, []), codec, gauge)

        def results() -> list[Run]:
            found = []
            for windows, runs in closed:
                for run in runs:
                    found += of_closed(windows, run)
            for partition, each in enumerate(states):
                keys = None if changed is None else changed.get(partition, [])
                found += folder.results_so_far(each, keys, gauge)
            return found

        return await in_thread(results, gauge=gauge) if changed != {} or closed else []
