"""A record with its place."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Located(NamedTuple, Generic[T]):
    """A record with its file, and the line on which it starts, counted from 1."""

    path: str
    line: int
    record: T
