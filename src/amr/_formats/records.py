"""From a file to records, in two steps.

Reading finds where records begin and end, which takes one reader, and gives a `Block`. Parsing
makes it a `Chunk` of what the mapper gets, and can be done anywhere: so a pipe is read in one place
and parsed on every core.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Protocol, Self

from amr._base.errors import BadRecord, Error, InputError, Place, caused_by
from amr._fields.located import Located
from amr._fields.schema import Schema

Failed = Callable[[Error], None]
Origin = int | Callable[[], int]  # a line's number; a function, if it takes reading the file


class Block(Protocol):
    """Whole records as they are stored. It is cheap to pickle."""

    @property
    def size(self) -> int:
        """In bytes."""

    def __len__(self) -> int:
        """About how many records. Text counts its lines."""

    def part(self, start: int, stop: int | None) -> Self:
        """Each end moves on to the start of a record, so a part may be long, or empty."""

    def place(self, index: int) -> Place: ...


@dataclass(slots=True)
class Chunk:
    """Neighbouring records, and where they are from."""

    records: list[Any]
    path: str | None = None
    lines: Sequence[Any] | None = None  # counted from `origin`; for items, their positions
    origin: Origin = 0
    place_of: Callable[[Any], Place] | None = None  # each of `lines`, if they are something else
    log: int | None = None  # if they are from one that is followed
    finished: bool = False  # whether they have been through all of their source's steps

    def __len__(self) -> int:
        return len(self.records)

    def place(self, index: int) -> Place:
        if self.lines is None:
            return Place(self.path)
        if self.place_of:
            return self.place_of(self.lines[index])
        return Place(self.path, number_of(self.origin) + self.lines[index])

    def made_into(self, records: list[Any], indexes: Sequence[int]) -> "Chunk":
        """Other records, each of which has the place of one of these."""
        return Chunk(records, lines=indexes, place_of=self.place, log=self.log)

    def part(self, start: int, stop: int | None) -> "Chunk":
        lines = None if self.lines is None else self.lines[start:stop]
        return replace(self, records=self.records[start:stop], lines=lines)

    def typed(self, schema: Schema, failed: Failed) -> "Chunk":
        """Its records are converted in place. Those with a cell that does not fit are left out."""
        convert, kept = schema.converter(), []
        for at, record in enumerate(self.records):
            try:
                convert(record)
            except BadRecord as error:
                failed(bad_record(str(error), self.place(at), record, error.__cause__))
            else:
                kept.append(at)
        return self if len(kept) == len(self.records) else self.only(kept)

    def only(self, kept: Sequence[int]) -> "Chunk":
        assert self.lines is not None
        records, lines = [self.records[at] for at in kept], [self.lines[at] for at in kept]
        return replace(self, records=records, lines=lines)

    def located(self) -> "Chunk":
        assert self.lines is not None
        numbers = map(number_of(self.origin).__add__, self.lines)
        rows = zip(repeat(self.path), numbers, self.records)
        return replace(self, records=list(map(tuple.__new__, repeat(Located), rows)))


def fail(error: Error) -> None:
    """A `Failed` that tolerates nothing."""
    raise error


def number_of(origin: Origin) -> int:
    return origin() if callable(origin) else origin


def bad_record(
    problem: str, place: Place, record: Any, cause: BaseException | None = None
) -> Error:
    """For a record that can be skipped. There may be millions, so it holds on to no frame."""
    error = InputError(f"{problem}; max_errors= skips such records", place.path, place.line)
    error.record = record
    if cause is not None:
        cause.__traceback__ = cause.__context__ = None
    return caused_by(error, cause)
