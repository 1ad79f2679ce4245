"""How far time has got in input that may never end. It knows nothing of windows.

Each log has its own time, which comes from its last few records alone, so that a wrong clock is
forgotten once it is put right. The watermark is the time that all logs have reached, but for those
that are idle. A pipe or an iterator is one log.
"""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

from amr._fields.instants import SECOND
from amr._model.window import Window
from amr._operators.tally import RECENT

# For each log, since when all that it has has been taken, by `time.monotonic`; or None if not.
CaughtUp = Mapping[int | None, float | None]


@dataclass
class _Log:
    recent: list[int] = field(default_factory=list)  # the times of its last records
    reached: int | None = None
    heard: float = field(default_factory=time.monotonic)  # when it last gave a pair
    idle: bool = False


class Clock:
    def __init__(self, window: Window) -> None:
        self._leap = (window.size + window.lateness) * SECOND
        self._lateness, self.closes_when_idle = window.lateness, window.idle is not None
        self.patience = window.idle or window.size + window.lateness  # until a log is idle
        self._logs: dict[int | None, _Log] = {}

    def hear(self, log: int | None, times: list[int]) -> None:
        """A leap counts once most of the recent records have made it, and a mere step at once."""
        recent = [*(self._logs[log].recent if log in self._logs else ()), *times][-RECENT:]
        reached = median_low(recent)
        for later in sorted(recent):
            if reached < later <= reached + self._leap:
                reached = later
        self._logs[log] = _Log(recent, reached)

    def expect(self, logs: CaughtUp) -> None:
        """A log holds the watermark back from when it is found, and again when it has more."""
        for name, since in logs.items():
            if name not in self._logs:
                self._logs[name] = _Log()
            elif since is None:
                self._logs[name].idle = False

    def falling_idle(self, logs: CaughtUp, taken_by: float) -> list[int | None]:
        """Those that give no pairs, and have gone or had been read to their end by then."""
        return [
            name
            for name, log in self._logs.items()
            if not log.idle
            and (since := logs.get(name, taken_by)) is not None
            and since <= taken_by
            and self._is_silent(log, name not in logs)
        ]

    def set_idle(self, names: Iterable[int | None], logs: CaughtUp) -> None:
        """Once all that they gave has been heard. Those that had pairs in it are not idle."""
        self._logs = {name: log for name, log in self._logs.items() if name in logs or not log.idle}
        for name in names:
            self._logs[name].idle = self._is_silent(self._logs[name], name not in logs)

    def _is_silent(self, log: _Log, is_gone: bool) -> bool:
        """One that has gone may be back soon, but is not waited for if it never gave a pair."""
        return (is_gone and not log.recent) or time.monotonic() - log.heard >= self.patience

    @property
    def watermark(self) -> int | None:
        """The time before which no more records are expected."""
        times = [log.reached for log in self._logs.values() if not log.idle]
        if None in times or self._lateness == math.inf:
            return None
        known = [log.reached for log in self._logs.values() if log.reached is not None]
        # If all logs are idle, none holds back another.
        reached = min((it for it in times if it is not None), default=max(known, default=None))
        return None if reached is None else reached - round(self._lateness * SECOND)

    @property
    def is_idle(self) -> bool:
        return all(log.idle for log in self._logs.values())

    @property
    def latest(self) -> int | None:
        """The furthest that a log has got, with a leap that no record has yet spoken against."""
        logs = self._logs.values()
        return max(
            (max(it.reached, it.recent[-1]) for it in logs if it.reached is not None), default=None
        )

    def saved(self) -> list[Any]:
        return [(name, log.recent) for name, log in self._logs.items() if log.recent]

    def restore(self, saved: list[Any]) -> None:
        for name, recent in saved:
            self.hear(name, recent)
