"""Errors, each of which names its place."""

import reprlib
from typing import Any, NamedTuple

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 80
brief = _repr.repr

_NO_KEY: Any = ...


def visible(text: str) -> str:
    """Data must not move the cursor, set colours or reorder a line."""
    if text.isprintable():
        return text
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


class Place(NamedTuple):
    """Where a record came from, or which key was being reduced."""

    path: str | None = None
    line: int | None = None
    key: Any = _NO_KEY

    def __str__(self) -> str:
        parts = [] if self.path is None else [self.path]
        if self.line is not None:
            parts.append(f"{'item' if self.path is None else 'line'} {self.line}")
        is_empty = type(self.key) is tuple and not self.key  # as for a source with no mapper
        if self.key is not _NO_KEY and not is_empty:
            parts.append(f"key {brief(self.key)}")
        return ", ".join(parts)


class Error(Exception):
    """A job failed. `path`, `line` and `key` say where; those that do not apply are `None`."""

    record: Any = None  # what the mapper was given, or the text that could not be parsed

    def __init__(
        self, message: str, path: str | None = None, line: int | None = None, key: Any = _NO_KEY
    ) -> None:
        place = str(Place(path, line, key))
        super().__init__(f"{place}: {message}" if place else message)
        self.path, self.line = path, line
        self.key = None if key is _NO_KEY else key

    @property
    def cause(self) -> BaseException | None:
        """The original exception, if there was one."""
        return self.__cause__


class InputError(Error):
    """An input could not be read. The message gives the cause and the option that mends it."""


class TaskError(Error):
    """Your code raised, ran out of time or killed its worker.

    `__cause__` is the original exception, with your traceback; `traceback` is the same as text.
    """

    traceback = ""


class BudgetError(Error):
    """A call was due after `budget` had been used up. Those in flight have ended, and are saved."""


class BadRecord(Exception):
    """The record in hand is at fault, not the user's code: it is an `InputError`, never retried."""


class Halt(BaseException):
    """Ends a task from anywhere in it, with an error or because it was told to stop.

    It passes through user code (a reducer reading its values) and through amr's guards around
    that code, so it is never retried, tolerated or blamed on the user.
    """

    def __init__(self, error: Error | None = None) -> None:
        self.error = error or Error("the task was stopped")


def by_place(error: Error) -> tuple[bool, str, int, str]:
    """A sort key: records by path and line, then keys by message."""
    of_a_key = error.path is None and error.line is None
    return of_a_key, error.path or "", error.line or 0, str(error)


def caused_by(error: Error, cause: BaseException | None) -> Error:
    error.__cause__ = cause
    return error
