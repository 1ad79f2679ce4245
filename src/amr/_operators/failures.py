"""Turning what user code raised into a `TaskError` that can travel."""

import os
import traceback
from types import TracebackType

from amr._kernel.codec import Codec
from amr._model.errors import Error, Place, TaskError
from amr._model.functions import name_of

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def blame(role: str, function: object, cause: BaseException, place: Place) -> TaskError:
    cause.__traceback__ = _user_frames(cause.__traceback__)
    who = role if function is None else f"{role} {name_of(function)}"
    error = TaskError(f"the {who} failed: {_summary(cause)}", *place)
    error.__cause__ = cause
    error.traceback = "".join(traceback.format_exception(cause))
    return error


def _summary(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def _user_frames(frames: TracebackType | None) -> TracebackType | None:
    kept = []
    while frames is not None:
        file = frames.tb_frame.f_code.co_filename
        if not file.startswith(_PACKAGE) and "amr/_kernel/" not in file:
            kept.append(frames)
        frames = frames.tb_next
    for frame in reversed(kept):
        frames = TracebackType(frames, frame.tb_frame, frame.tb_lasti, frame.tb_lineno)
    return frames


def portable(error: Error, codec: Codec) -> Error:
    """The error, with a stand-in for a cause that would not survive pickling."""
    try:
        codec.loads(codec.dumps(error))
    except Exception:
        if (cause := error.__cause__) is not None:
            stand_in = RuntimeError(f"{_summary(cause)} (the original cannot be pickled)")
            error.__cause__ = stand_in.with_traceback(cause.__traceback__)
        error.__context__ = None
    return error
