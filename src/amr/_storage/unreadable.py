"""Faults that leave the rest of a file in doubt, and so end a job whatever its `max_errors`."""

from amr._base.errors import Halt, InputError, caused_by
from amr._base.urls import shown, without_secrets
from amr._storage.opening import reason


class Unreadable(Exception):
    """The line after those already given cannot be read. The caller knows its number."""

    def at(self, path: str | None, line: int | None) -> Halt:
        return Halt(caused_by(InputError(str(self), path, line), self.__cause__))


def because(problem: str, error: BaseException, location: str) -> Unreadable:
    """From a library's error, which is not kept as the cause if it might quote a secret."""
    unreadable = Unreadable(problem.format(without_secrets(reason(error), location)))
    unreadable.__cause__ = error if shown(location) == location else None
    return unreadable


def too_long(limit: int, fix: str = "") -> Unreadable:
    return Unreadable(
        f"the record is over the limit of {limit:,} characters; raise max_record={fix}"
    )
