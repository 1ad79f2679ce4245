"""What happened in a job, when, and on which worker. Times are those of `time.perf_counter`."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

from amr._operators.tally import Tally
from amr._operators.task import Task


class Began(NamedTuple):
    stage: int
    phase: str  # "map", "reduce", and then "deliver" or "write"
    at: float
    total_records: int | None
    total_bytes: int | None


class Ended(NamedTuple):
    stage: int
    phase: str
    at: float
    finished: bool  # or else it failed, or was cancelled


class Worked(NamedTuple):
    """A task's outcome, or a part of one. What the caller's side has done has no task."""

    stage: int
    tally: Tally
    task: Task | None = None
    worker: int = 0
    began: float = 0
    ended: float = 0
    busy: float = 0  # seconds, where it ran
    cpu: float = 0
    runs: int = 0  # that it made


class Mishap(NamedTuple):
    stage: int
    kind: Literal["lost", "timeout", "backup"]
    worker: int
    at: float


class Spilled(NamedTuple):
    """By a partition. What a task spills is in its tally."""

    stage: int
    size: int
    at: float


Event = Began | Ended | Worked | Mishap | Spilled


class Observer(ABC):
    @abstractmethod
    def notify(self, event: Event) -> None:
        """Called on the loop, so it must be quick."""

    async def settle(self, stage: int) -> None:  # noqa: B027
        """Catch up with a phase that has finished, before its stage goes on."""


class Events:
    def __init__(self, *observers: Observer) -> None:
        self.observers = list(observers)

    def emit(self, event: Event) -> None:
        for observer in self.observers:
            observer.notify(event)
