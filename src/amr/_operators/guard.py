"""The rules around one call of a plain function: `retries`, `timeout` and `max_errors`."""

import signal
import time
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from amr._model.counters import add_counts, current_counters
from amr._model.errors import Error, Halt, Place
from amr._model.fold import Fold
from amr._model.gauge import CALL, STOP, Gauge
from amr._model.retry import retry_delay
from amr._model.stats import Stats, tolerate
from amr._operators.failures import blame
from amr._operators.program import Step

FAILED: Any = object()


def out_of_time(seconds: float | None) -> TimeoutError:
    return TimeoutError(f"the call took longer than timeout={seconds}")


class Guard:
    """Keeps one task's stats, and decides what a failed call means for it."""

    def __init__(self, step: Step, gauge: Gauge, timed_out: Mapping[int, int]) -> None:
        self.stats = Stats()
        self.gauge = gauge
        self._step, self._timed_out = step, timed_out
        self._calls = 0

    def failed(self, error: Error) -> None:
        tolerate(self.stats, error, self._step.max_errors)

    def call(
        self, role: str, function: object, attempt: Callable[[], Any], place: Callable[[], Place]
    ) -> Any:
        """What `attempt` returns, or `FAILED` if it kept failing and the job may go on."""
        self._calls += 1
        timeout = None if isinstance(function, Fold) else self._step.timeout
        for number in count():
            counters: dict[str, float] = {}
            token = current_counters.set(counters)
            replayed = number < self._timed_out.get(self._calls, 0)
            try:
                if replayed:
                    raise out_of_time(timeout)
                result = self._timed(attempt, timeout) if timeout else attempt()
            except Halt:
                raise
            except BaseException as error:
                delay = retry_delay(self._step.retry, error, number)
                if delay is None:
                    self.failed(blame(role, function, error, place()))
                    break
                self.stats.retried += 1
                if number + 1 >= self._timed_out.get(self._calls, 0):
                    self._sleep(delay)
            else:
                add_counts(self.stats.counters, counters)
                return result
            finally:
                current_counters.reset(token)
        return FAILED

    def _timed(self, attempt: Callable[[], Any], seconds: float) -> Any:
        """Only in a worker process. The alarm kills it, even inside C code that holds the GIL.

        The driver then reads from the gauge which call it was, and runs the task again with
        that attempt marked as timed out.
        """
        self.gauge[CALL] = self._calls
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            return attempt()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.gauge[CALL] = 0

    def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.gauge[STOP]:
            if (left := until - time.monotonic()) <= 0:
                return
            time.sleep(min(left, 0.02))
        raise Halt
