"""Tasks and their outcomes. Both are plain data, and a task never waits for anything else."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from amr._model.stats import Stats
from amr._readers.records import Chunk
from amr._readers.splits import Piece
from amr._runs.runs import Run


class MapFiles(NamedTuple):
    pieces: list[Piece]


class MapChunks(NamedTuple):
    """Records that the driver has read or been given."""

    chunks: list[Chunk]


class MapResults(NamedTuple):
    """Another job's results: one merge of each input, from the key `low` up to `high`."""

    low: bytes = b""
    high: bytes | None = None


class Reduce(NamedTuple):
    """One input for each side."""

    partition: int


class MergeRuns(NamedTuple):
    """Make one run of the input, for a reducer that runs on the loop."""


class SurveyPiece(NamedTuple):
    piece: Piece


class Write(NamedTuple):
    """Write one merge of each input to a new file in `folder`."""

    folder: str
    name: str  # that it will have in the end


Action = MapFiles | MapChunks | MapResults | Reduce | MergeRuns | SurveyPiece | Write


class Task(NamedTuple):
    step: int  # in the program
    action: Action
    inputs: Sequence[list[Run]] = ()
    size: int = 0  # how much work it is, in bytes or records
    priority: int = 0  # the highest starts first
    timed_out: Mapping[int, int] = {}  # for each call, how many of its attempts ran out of time


class Outcome(NamedTuple):
    stats: Stats
    runs: list[Run]
    value: Any = None  # a survey, the name of a written file, or whether a fold failed in a map
    seconds: float = 0  # that a map task took where it ran
