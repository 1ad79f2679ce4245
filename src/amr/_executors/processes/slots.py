"""The right to run a task in a pool, which jobs on any thread and loop share fairly.

Slots go first come, first served, but a job with no task under way does not wait for a long task to
end. It takes that task's slot. The task pauses after the record that it is at, in its own process,
and the newcomer runs in a spare one. So neither job can be hurt by the other's crash, timeout or
cancelling, and none of its work is cut up or done again. A paused task gets the next slot that is
free, or takes one back from a task that has proved long too, so none waits for ever, even if it
holds a lock that the other needs.

There is no timer here. `share` is called when a task arrives, and at each look at a busy worker.
"""

import asyncio
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from amr._base.gauge import PAUSE, Gauge

_LONG = 0.05  # seconds
_SPARE = 4  # tasks that may be paused at once, each of which costs a process


@dataclass(eq=False)
class Turn:
    """One task's claim on a slot."""

    job: int
    gauge: Gauge | None = None  # while it can be paused
    long_from: float = 0.0  # a time of the monotonic clock


class Slots:
    def __init__(self, count: int) -> None:
        self._count = count
        # Each is in order of arrival.
        self._holding: dict[Turn, float] = {}  # and since when
        self._paused: list[Turn] = []
        self._waiting: dict[Turn, asyncio.Future[None]] = {}
        self._lock = threading.RLock()

    def take_now(self, turn: Turn) -> bool:
        with self._lock:
            if taken := len(self._holding) < self._count:
                self._holding[turn] = time.monotonic()
            return taken

    async def take(self, turn: Turn) -> None:
        with self._lock:
            if self.take_now(turn):
                return
            self._waiting[turn] = granted = asyncio.get_running_loop().create_future()
            self.share()
        try:
            await granted
        except asyncio.CancelledError:
            self.give_back(turn)
            raise

    def allow_pause(self, turn: Turn, gauge: Gauge | None, after: float = 0.0) -> None:
        """Give a task's gauge as it begins, and `None` as it ends."""
        with self._lock:
            turn.gauge, turn.long_from = gauge, time.monotonic() + after + _LONG

    def give_back(self, turn: Turn) -> None:
        with self._lock:
            self._holding.pop(turn, None)
            self._waiting.pop(turn, None)
            if turn in self._paused:
                self._paused.remove(turn)
            while len(self._holding) < self._count and (self._paused or self._waiting):
                self._grant(next(iter(self._paused or self._waiting)))

    def share(self) -> None:
        """Move slots from long tasks to the jobs whose turn it is."""
        with self._lock:
            now = time.monotonic()
            for holder, since in list(self._holding.items()):
                if holder.gauge is None or now < holder.long_from:
                    continue
                heir = self._newcomer()
                if heir is None and now - since >= 2 * _LONG:
                    heir = next((it for it in self._paused if it.job != holder.job), None)
                if heir is not None and self._grant(heir):
                    holder.gauge[PAUSE] = 1
                    del self._holding[holder]
                    self._paused.append(holder)

    def _newcomer(self) -> Turn | None:
        if len(self._paused) >= _SPARE:
            return None
        served = {turn.job for turn in (*self._holding, *self._paused)}
        return next((turn for turn in self._waiting if turn.job not in served), None)

    def _grant(self, turn: Turn) -> bool:
        if granted := self._waiting.pop(turn, None):
            with suppress(RuntimeError):  # its loop is closed
                granted.get_loop().call_soon_threadsafe(_wake, granted)
                self._holding[turn] = time.monotonic()
            return turn in self._holding
        self._paused.remove(turn)
        self._holding[turn] = time.monotonic()
        if turn.gauge is not None:
            turn.gauge[PAUSE] = 0
        return True


def _wake(granted: asyncio.Future[None]) -> None:
    if not granted.done():
        granted.set_result(None)
