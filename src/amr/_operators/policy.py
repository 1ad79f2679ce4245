"""The one policy for calls of user code, plain or async: `retries` and `max_errors`."""

from functools import partial
from typing import Any, NamedTuple

from amr._base.errors import BadRecord, Error, Halt, InputError, Place
from amr._base.transient import retry_after, strain
from amr._kernel.codec import Codec
from amr._model.retry import backoff, covers
from amr._operators.errors import task_error
from amr._operators.program import Step
from amr._operators.tally import Tally

FAILED: Any = object()  # for the result of a call that was given up


class Verdict(NamedTuple):
    """On a failed attempt."""

    delay: float | None = None  # before the call is tried again; `None` to give it up
    hold: float = 0  # seconds in which the server wants no calls at all
    strain: float = 0  # from 0 to 1: how surely it means that there are too many calls


class Policy:
    """Decides what a failed call means, and keeps the tally. Its drivers make the calls."""

    def __init__(self, step: Step, codec: Codec) -> None:
        self.step, self.codec = step, codec
        self.tally = Tally()
        self._failed = 0

    def judge(self, error: BaseException, attempt: int) -> Verdict:
        """Attempts count from 0."""
        retry = self.step.retry
        try:
            if not retry.n or isinstance(error, BadRecord) or not covers(retry, error):
                return Verdict()
        except Exception as fault:
            fault.__context__ = error
            raise Halt(task_error("retry predicate", retry.on, fault, Place())) from None
        again = attempt < retry.n
        self.tally.retried += again
        delay = backoff(retry, attempt) if again else None
        return Verdict(delay, retry_after(error), strain(error))

    def explain(self, role: str, cause: BaseException, place: Place, record: Any = None) -> Error:
        """The error for a call that was given up. It may read source files."""
        error: Error
        if isinstance(cause, BadRecord):
            error = InputError(f"{cause}; max_errors= skips such records", *place)
        else:
            error = task_error(role, getattr(self.step, role), cause, place)
            if role == "mapper" and self.step.batch:
                error.args = (f"{error} (in the batch of {len(record):,} that starts there)",)
        error.record = record
        return error

    def tolerate(self, error: Error) -> None:
        """Note a failed record or key, or halt if it is one too many."""
        if self.step.max_errors is not None and self._failed >= self.step.max_errors:
            raise one_too_many(error, self.step.max_errors)
        self._failed += 1
        self.tally.failures.add(error, self.codec)

    def take_tally(self) -> Tally:
        """What has happened since this was last called."""
        tally, self.tally = self.tally, Tally()
        return tally


def one_too_many(error: Error, max_errors: int) -> Halt:
    if max_errors:
        error.add_note(f"That is one failure more than max_errors={max_errors} allows.")
    return Halt(error)


def check_some_succeeded(step: Step, tally: Tally, codec: Codec) -> None:
    """Whatever `max_errors` allows, nothing but failures must not pass for an empty result."""
    if not tally.failures.count or (tally.pairs if step.reducer is None else tally.keys):
        return
    what = "key" if tally.pairs or step.mapper is None else "record"
    errors = partial(tally.failures.unpack, codec)
    if what == "record" and sum(_records_lost(step, error) for error in errors()) < tally.records:
        return
    error = next(errors())
    error.add_note(f"Every {what} failed, so the job does too, whatever max_errors allows.")
    raise error


def _records_lost(step: Step, error: Error) -> int:
    """Of those that the mapper was given, which text that could not be parsed never was."""
    is_text = isinstance(error.record, str | bytes | None)
    if type(error) is InputError and is_text and step.reading.format not in ("lines", "objects"):
        return 0
    return len(error.record) if step.batch and isinstance(error.record, list) else 1


def out_of_time(seconds: float | None) -> TimeoutError:
    return TimeoutError(f"the call took longer than timeout={seconds}")
