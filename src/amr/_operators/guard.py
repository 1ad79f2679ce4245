"""The policy's driver for plain functions. It does nothing until a call has failed."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

from amr._base.counters import add_counts, budgeted_counters, current_counters
from amr._base.errors import Error, Halt, Place
from amr._base.gauge import ATTEMPT, CALL, STOP, Gauge
from amr._kernel.codec import Codec
from amr._operators.policy import FAILED, Policy, out_of_time
from amr._operators.program import Step
from amr._operators.tally import Tally

T = TypeVar("T")


class Guard(Policy):
    """A call is timed by the worker's parent, which watches the gauge and kills the worker.

    The task then runs again, with `timed_out` saying how often each call has run late.
    """

    def __init__(
        self, step: Step, codec: Codec, gauge: Gauge, timed_out: Mapping[int, int]
    ) -> None:
        super().__init__(step, codec)
        self.gauge, self._timed_out = gauge, timed_out
        self.pending: dict[str, float] = {}  # what the call in hand has counted

    @contextmanager
    def counting(self) -> Iterator[None]:
        token = current_counters.set(self.pending)
        budgeted = budgeted_counters.set(self.step.budgeted)
        try:
            yield
            self.keep_counts()
        finally:
            current_counters.reset(token)
            budgeted_counters.reset(budgeted)

    def take_tally(self) -> Tally:
        add_counts(self.tally.spent, self.tally.counters)
        return super().take_tally()

    def keep_counts(self) -> None:
        add_counts(self.tally.counters, self.pending)
        self.pending.clear()

    def replaying(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, failing at once in the attempts that have already run out of time."""

        def call(*arguments: Any) -> Any:
            if self.gauge[ATTEMPT] < self._timed_out.get(self.gauge[CALL], 0):
                raise out_of_time(self.step.timeout)
            return function(*arguments)

        return call if self._timed_out else function

    def timed(self, number: int, function: Callable[..., T], *arguments: Any) -> T:
        """Show the gauge's watcher that this call is running."""
        self.gauge[CALL] = number
        try:
            return function(*arguments)
        finally:
            self.gauge[CALL] = 0

    def recover(
        self,
        role: str,
        error: BaseException,
        again: Callable[[], Any],
        place: Callable[[], Place],
        record: Any = None,
        failed: Callable[[Error], None] | None = None,
    ) -> Any:
        """A call has failed. Try it `again` while the policy says so, or else give `FAILED`."""
        result = FAILED
        for attempt in count():
            if isinstance(error, Halt):
                raise error
            add_counts(self.tally.spent, self.pending)
            self.pending.clear()
            delay, hold, _ = self.judge(error, attempt)
            if delay is None:
                (failed or self.tolerate)(self.explain(role, error, place(), record))
                if self.step.max_errors != 0:  # or else no call follows
                    self._sleep(hold)
                break
            self._sleep(max(delay, hold))
            self.gauge[ATTEMPT] = attempt + 1
            try:
                result = again()
                break
            except BaseException as later:
                error = later
        self.gauge[ATTEMPT] = 0
        return result

    def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.gauge[STOP]:
            if (left := until - time.monotonic()) <= 0:
                return
            time.sleep(min(left, 0.02))
        raise Halt
