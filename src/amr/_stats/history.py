"""What is recorded of one stage. Times are seconds from the start of the job."""

from dataclasses import dataclass, field
from typing import NamedTuple

CALLER = -1  # the lane of what happens on the caller's loop
MARKS = {
    "retry": "call retried",
    "timeout": "call timed out",
    "lost": "worker lost",
    "backup": "backup started",
    "spill": "spill",
}

_MOST_BARS = 2000


class Interval(NamedTuple):
    """A task or a mark, or several neighbours as one."""

    began: float
    ended: float
    times: int = 1
    busy: float = 0  # seconds where it ran; the rest went on starting, sending and failing
    amount: int = 0  # records, keys, or bytes spilled
    label: str = ""

    def merged(self, other: "Interval") -> "Interval":
        sums = self.times + other.times, self.busy + other.busy, self.amount + other.amount
        return Interval(min(self.began, other.began), max(self.ended, other.ended), *sums)


class Track(NamedTuple):
    stage: int
    lane: int
    kind: str  # a phase, or one of the marks


class Intervals:
    """Whenever there are too many, neighbours are merged, so any job takes the same memory."""

    def __init__(self) -> None:
        self.tracks: dict[Track, list[Interval]] = {}
        self._grain = -1.0  # the longest that a merged bar may be
        self._count, self._most = 0, _MOST_BARS

    def add(self, track: Track, bar: Interval) -> None:
        self._put(track, bar)
        if self._count > self._most:
            self._coarsen()

    def _put(self, track: Track, bar: Interval) -> None:
        bars = self.tracks.setdefault(track, [])
        if bars and bar.ended - bars[-1].began <= self._grain:
            bars[-1] = bars[-1].merged(bar)
        else:
            bars.append(bar)
            self._count += 1

    def _coarsen(self) -> None:
        span = max(bar.ended for bars in self.tracks.values() for bar in bars)
        while self._count > self._most * 3 // 4 and self._grain < span:
            self._grain = max(self._grain * 1.5, span / _MOST_BARS)
            tracks, self.tracks, self._count = self.tracks, {}, 0
            for track, bars in tracks.items():
                for bar in bars:
                    self._put(track, bar)
        self._most = max(self._most, self._count * 4 // 3)  # each track keeps at least one


@dataclass
class Phase:
    name: str
    began: float
    ended: float  # or else the time of its last event
    tasks: int = 0  # that ran on workers, as do the next four
    busy: float = 0
    cpu: float = 0
    longest: float = 0
    runs: int = 0
    on_loop: bool = False
    loop_cpu: float = 0
    crowded: float = 0  # seconds in which async calls waited for a slot

    @property
    def seconds(self) -> float:
        return self.ended - self.began

    @property
    def working(self) -> float:
        """The most that less work could save. The rest went on waiting, as for a scheduler."""
        return min(self.seconds, self.cpu)


@dataclass
class History:
    stage: int
    functions: str  # their names
    workers: int
    cores: int
    partitions: int
    shares_gil: bool  # whether its workers take turns at one
    concurrency: int | None  # None if it adapts
    combines: bool  # whether map tasks run a fold
    could_fold: bool  # whether a fold could stand in for its reducer
    could_use_by: bool  # whether `by` could keep its records out of Python
    why_off: str = ""  # why records left the column path, if some did
    off_columns: int = 0  # about how many; 0 if the plan kept all off it
    phases: list[Phase] = field(default_factory=list)
    bars: Intervals = field(default_factory=Intervals)
    marks: dict[str, int] = field(default_factory=dict)
    shuffled: int = 0  # bytes that reduce tasks read
    largest: tuple[int, int] = (0, 0)  # the size and number of the largest partition

    def phase(self, name: str) -> Phase:
        """One that took no time, if the stage had none of that name."""
        return next((phase for phase in self.phases if phase.name == name), Phase(name, 0, 0))


def extent(histories: list[History]) -> tuple[float, float]:
    phases = [phase for history in histories for phase in history.phases]
    began = min((phase.began for phase in phases), default=0.0)
    return began, max((phase.ended for phase in phases), default=began)


def all_bars(histories: list[History]) -> dict[Track, list[Interval]]:
    """Of all the stages, and no more of them than one stage may have."""
    merged = Intervals()
    for history in histories:
        for track, bars in list(history.bars.tracks.items()):
            for bar in bars:
                merged.add(track, bar)
    return merged.tracks
