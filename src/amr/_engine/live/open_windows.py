"""Which windows are open, and which have closed, by their numbers.

A window opens with its first pair, and only an open one can close. So a clock that leaps ahead
closes none of the windows that it leaps over, and records for them still count.
"""

import math
from collections.abc import Mapping
from typing import Any

from sortedcontainers import SortedSet

from amr._operators.panes import Panes

_REMEMBERED = 10_000  # closed windows. All that are earlier than these count as closed.


class OpenWindows:
    def __init__(self, panes: Panes) -> None:
        self.panes = panes
        self.numbers: SortedSet[Any] = SortedSet()
        self._closed: SortedSet[Any] = SortedSet()
        self._floor = -math.inf

    def admit(self, pairs: Mapping[int, int]) -> dict[int, int]:
        """Open the windows of these panes. Gives the late pairs, by the first window they miss."""
        late: dict[int, int] = {}
        for pane, count in pairs.items():
            windows = self.panes.windows_with(pane)
            missed = [it for it in windows if it < self._floor or it in self._closed]
            self.numbers.update(set(windows).difference(missed))
            if missed:
                late[missed[0]] = late.get(missed[0], 0) + count
        return late

    def ended_by(self, instant: int | None) -> list[int]:
        if instant is None:
            return []
        first_running = self.panes.windows_with(self.panes.pane_at(instant))[0]
        return list(self.numbers.irange(maximum=first_running - 1))

    def begun_by(self, instant: int | None) -> list[int]:
        """All of them, if there is no instant."""
        last = None if instant is None else self.panes.windows_with(self.panes.pane_at(instant))[-1]
        return list(self.numbers.irange(maximum=last))

    def close(self, windows: list[int]) -> None:
        self.numbers.difference_update(windows)
        self._closed.update(windows)
        while len(self._closed) > _REMEMBERED:
            self._floor = max(self._floor, self._closed.pop(0) + 1)

    def saved(self) -> dict[str, Any]:
        return {"open": list(self.numbers), "closed": list(self._closed), "floor": self._floor}

    def restore(self, saved: dict[str, Any]) -> None:
        self.numbers.update(saved["open"])
        self._closed.update(saved["closed"])
        self._floor = saved["floor"]
