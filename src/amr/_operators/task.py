"""Tasks and their outcomes.

One that leaves the loop is plain data, and never waits for anything else.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from amr._base.errors import Error
from amr._fields.instants import Form
from amr._formats.records import Block, Chunk
from amr._formats.splits import Piece
from amr._operators.guard import Guard
from amr._operators.program import Program
from amr._operators.reads import Reads
from amr._operators.tally import Tally
from amr._rows.shape import Shape
from amr._runs.runs import Run


class MapFiles(NamedTuple):
    pieces: list[Piece]


class MapChunks(NamedTuple):
    """Records that the driver has read or been given."""

    chunks: list[Chunk | Block]


class Feed(Protocol):
    async def take(self, count: int) -> list[Chunk | Block]:
        """Up to about `count` records; none only at the end."""


class Flow(NamedTuple):
    """When a phase's output is wanted."""

    eager: bool  # as it comes, rather than at the end
    in_order: bool


Noting = Callable[[], AbstractContextManager[None]]  # tells a checkpoint what is read inside it


class MapFeed(NamedTuple):
    """All of a stage's records, for a mapper that runs on the loop."""

    feed: Feed
    flow: Flow
    noting: Noting = nullcontext


class MapResults(NamedTuple):
    """Another job's results: one merge of each input."""

    shape: Shape | None = None  # if they are read as rows


class Reduce(NamedTuple):
    """One input for each side."""

    partition: int
    time_form: Form | None = None  # if the keys have panes, which are to become windows


class Combine(NamedTuple):
    """Calls of a `Tree`'s plain function, each with a key and values."""

    groups: list[tuple[Any, list[Any]]]


Combined = tuple[Any, dict[str, float]] | Error  # one call's result, and what it counted


class Combiners(Protocol):
    room: int  # how many calls to ask for at once
    few: int  # and how many, if their keys have more than a little data

    async def combine(self, key: Any, values: list[Any]) -> Combined: ...


class ReduceAll(NamedTuple):
    """One input for each side, with a run for each partition, for a reducer on the loop."""

    flow: Flow
    combiners: Combiners | None  # for a `Tree` whose function is plain


class SurveyPiece(NamedTuple):
    piece: Piece


# Any other action is the operator itself, with its own arguments bound.
Operator = Callable[["Task", Program, Guard], "Outcome"]
Action = MapFiles | MapChunks | MapResults | MapFeed | Reduce | ReduceAll | Combine | SurveyPiece


class Task(NamedTuple):
    step: int  # in the program
    action: Action | Operator
    inputs: Sequence[list[Run]] = ()
    low: bytes = b""  # of the keys that are to be read from them
    high: bytes | None = None
    size: int = 0  # how much work it is, in bytes or records
    priority: int = 0  # the highest starts first
    timed_out: Mapping[int, int] = {}  # for each call, how many of its attempts ran out of time


class Outcome(NamedTuple):
    tally: Tally
    runs: list[Run]
    value: Any = None  # a survey, or the name of a written file
    seconds: float = 0  # that it took where it ran
    cpu: float = 0  # those of them in which its thread had a core
    reads: Reads | None = None  # of the user's code, under a checkpoint
