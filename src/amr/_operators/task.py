"""Tasks and their outcomes.

One that leaves the loop is plain data, and never waits for anything else.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from amr._base.errors import Error
from amr._fields.instants import Form
from amr._formats.records import Block, Chunk
from amr._formats.splits import Piece
from amr._operators.order import RowOrder
from amr._operators.reads import Reads
from amr._operators.tally import Tally
from amr._rows.shape import Shape
from amr._rows.survey import Survey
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


class MapFeed(NamedTuple):
    """All of a stage's records, for a mapper that runs on the loop."""

    feed: Feed
    flow: Flow


class MapResults(NamedTuple):
    """Another job's results: one merge of each input, from the key `low` up to `high`."""

    low: bytes = b""
    high: bytes | None = None
    shape: Shape | None = None  # if they are read as rows


class Reduce(NamedTuple):
    """One input for each side."""

    partition: int
    time_form: Form | None = None  # if the keys have panes, which are to become windows


class SurveySides(NamedTuple):
    """Find the names that the values of each input have, for a join with no reducer."""


class Pair(NamedTuple):
    """One input for each side of a join with no reducer."""

    partition: int
    columns: list[dict[str, Any]]  # of each side, with the names that fill them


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


class MergeRuns(NamedTuple):
    """Make one run of the input, for a reducer that runs on the loop."""


class SurveyPiece(NamedTuple):
    piece: Piece


class SurveyRows(NamedTuple):
    """Find the columns of results, from the key `low` up to `high`."""

    shape: Shape
    typed: bool
    low: bytes = b""
    high: bytes | None = None


class SortRows(NamedTuple):
    """Make a sorted run of the rows of results, from the key `low` up to `high`."""

    shape: Shape
    order: RowOrder
    number: int  # of this stretch among all, which settles ties
    low: bytes
    high: bytes | None


class Write(NamedTuple):
    """Write one merge of each input to a new file in `folder`."""

    folder: str
    name: str  # that it will have in the end
    shape: Shape
    survey: Survey  # of all files' rows
    order: RowOrder | None = None  # if they have been sorted
    low: bytes = b""
    high: bytes | None = None


Action = (
    MapFiles
    | MapChunks
    | MapResults
    | MapFeed
    | Reduce
    | ReduceAll
    | Combine
    | MergeRuns
    | SurveyPiece
    | SurveySides
    | Pair
    | SurveyRows
    | SortRows
    | Write
)


class Task(NamedTuple):
    step: int  # in the program
    action: Action
    inputs: Sequence[list[Run]] = ()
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
