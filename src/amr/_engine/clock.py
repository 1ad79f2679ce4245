"""Which windows are open. It hears of map tasks in input order, and so agrees with a loop."""

import math
from collections import deque
from typing import Any

from sortedcontainers import SortedSet

from amr._kernel import kernel
from amr._model.window import Times
from amr._operators.program import Step
from amr._operators.windowing import grid_of

END = b"\xff"  # above every key


class Clock:
    def __init__(self, step: Step) -> None:
        assert step.window is not None
        self.grid = grid_of(step)
        self._open: SortedSet[Any] = SortedSet()  # those that have pairs
        self._first_open = -math.inf
        keep = step.window.keep
        self._kept: deque[int] | None = None if keep is None else deque(maxlen=keep)

    @property
    def bound(self) -> bytes:
        """The keys below this are those of closed windows, and of pairs known to be late."""
        return kernel.encode_key((self._first_open,))

    def admit(self, times: Times) -> int:
        """Open a task's windows, and say how many of its pairs were late."""
        self.grid.form = self.grid.form or times.form
        self._open.update(number for number in times.pairs if number >= self._first_open)
        return times.late + sum(n for number, n in times.pairs.items() if number < self._first_open)

    def close_before(self, number: float) -> bool:
        """Whether any window that has pairs has closed."""
        self._first_open = max(self._first_open, number)
        closed = self._open[: self._open.bisect_left(number)]
        del self._open[: len(closed)]
        if self._kept is not None:
            self._kept.extend(closed)
        return bool(closed)

    def close_open(self) -> bool:
        return bool(self._open) and self.close_before(self._open[-1] + 1)

    def oldest_kept(self) -> bytes:
        """The results below this key are those of windows that `keep` has no room for."""
        if self._kept is None:
            return b""
        return kernel.encode_key(self.grid.result_key((self._kept[0],))) if self._kept else END

    def saved(self) -> tuple[Any, ...]:
        return self.grid.form, self._first_open, list(self._open), list(self._kept or ())

    def restore(self, saved: tuple[Any, ...]) -> None:
        self.grid.form, self._first_open, still_open, kept = saved
        self._open.update(still_open)
        if self._kept is not None:
            self._kept.extend(kept)
