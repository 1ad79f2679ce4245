"""Turning what user code raised into a `TaskError` that can travel."""

import os
import re
import traceback
from functools import lru_cache
from types import CodeType, TracebackType

from amr._base.errors import Error, Place, TaskError
from amr._base.functions import name_of
from amr._kernel.codec import Codec

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SLIPS = {  # by Python's own words for them
    r"'coroutine'|is a coroutine,|not coroutine": (
        "an `await` is missing: in an `async def` function, write `await call(...)`"
    ),
    r"'AsyncValues' (has no len|object is not subs)": (
        "values come one by one: first write `values = [value async for value in values]`"
    ),
    r"['.](No)?Values' (has no len|object is not subs)": (
        "values come one by one: first write `values = list(values)`, or count with amr.Count()"
    ),
}


def task_error(role: str, function: object, cause: BaseException, place: Place) -> TaskError:
    cause.__traceback__ = _user_frames(cause.__traceback__)
    who = role if function is None else f"{role} {name_of(function)}"
    error = TaskError(f"the {who} failed: {_summary(cause)}{_advice(cause)}", *place)
    error.__cause__ = cause
    error.traceback = _as_text(cause)
    return error


def _advice(error: BaseException) -> str:
    text = _summary(error) if isinstance(error, TypeError | AttributeError) else ""
    return next((f"; {fix}" for slip, fix in _SLIPS.items() if re.search(slip, text)), "")


def _summary(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def steps_of(frames: TracebackType | None) -> list[TracebackType]:
    steps = []
    while frames is not None:
        steps.append(frames)
        frames = frames.tb_next
    return steps


def _user_frames(frames: TracebackType | None) -> TracebackType | None:
    kept = None
    for step in reversed(steps_of(frames)):
        file = step.tb_frame.f_code.co_filename
        if not file.startswith(_PACKAGE) and "amr/_kernel/" not in file:
            kept = TracebackType(kept, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return kept


def _as_text(error: BaseException) -> str:
    if error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup):
        return "".join(traceback.format_exception(error))
    frames = steps_of(error.__traceback__)
    stack = _stack_text(
        *((at.tb_frame.f_code, at.tb_frame.f_code.co_filename, at.tb_lasti) for at in frames)
    )
    if frames and not stack:
        stack += ["Traceback (most recent call last):\n", *traceback.format_tb(frames[0])]
    return "".join([*stack, *traceback.format_exception_only(error)])


@lru_cache(64)
def _stack_text(*frames: tuple[CodeType, str, int]) -> list[str]:
    """A place for the text of these frames, which takes long to make and is often the same."""
    return []


def portable(error: Error, codec: Codec) -> Error:
    """The error, without a record, and with a stand-in for a cause, that would not pickle."""
    if not _pickles(error, codec):
        if not _pickles(error.record, codec):
            error.record = None
        if (cause := error.__cause__) is not None and not _pickles(cause, codec):
            stand_in = RuntimeError(f"{_summary(cause)} (the original cannot be pickled)")
            error.__cause__ = stand_in.with_traceback(cause.__traceback__)
        error.__context__ = None
    return error


def _pickles(thing: object, codec: Codec) -> bool:
    try:
        codec.loads(codec.dumps(thing))
    except Exception:
        return False
    return True
