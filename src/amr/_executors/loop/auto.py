"""`concurrency="auto"`: finding how many calls a server takes at once."""

import math

_FIRST, _MOST = 4, 512  # each call may hold a socket, and a process may have only 1,024
_QUIET = 32  # successes before the first step up, which is likely to be refused
_PATIENCE = 15  # times the length of a hold, before another is risked


class Auto:
    """Each success adds a place, until a call is refused. Each refusal takes a place away.

    After a refusal the limit grows with the cube of the successes since. So it stays long at the
    level that is known to work, yet is soon back up after an outage.
    """

    def __init__(self) -> None:
        self.limit = _FIRST
        self._successes = math.inf
        self._earned = 0.0  # towards the next place
        self._strain = 0.0  # towards losing one
        self._wary_until = -math.inf

    def succeeded(self, flying: int, now: float) -> None:
        """`flying` includes this call."""
        # A limit that is not being used has not been put to the test.
        if 2 * flying > self.limit and now >= self._wary_until:
            self._successes += 1
            self._earned += min(3 * self._successes**2 / max(_QUIET, self.limit) ** 3, 1)
            if self._earned >= 1:
                self._earned -= 1
                self.limit = min(self.limit + 1, _MOST)

    def failed(self, flying: int, now: float, strain: float, hold: float) -> None:
        """Failures make a refusal when their `strain` adds up to 1."""
        self._strain += strain
        if self._strain >= 1:
            self.limit = max(min(self.limit, flying) - 1, 1)
            self._successes = self._earned = self._strain = 0
            self._wary_until = max(self._wary_until, now + _PATIENCE * hold)
