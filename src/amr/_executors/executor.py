"""What the engine asks of a place that runs tasks."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager

from amr._base.errors import Error, InputError
from amr._base.functions import name_of
from amr._base.gauge import Gauge
from amr._kernel.codec import Codec
from amr._operators.program import Program
from amr._operators.task import Outcome, Task
from amr._runs.runs import Run

Report = Callable[[Outcome], Awaitable[None]]


class WorkerLost(Exception):
    """The worker died with the task. `timed_out` is the call that killed it by running late."""

    def __init__(self, how: str, timed_out: int | None = None) -> None:
        super().__init__(how)
        self.timed_out = timed_out


class Executor(ABC):
    """One job's use of some workers. The engine owns order and retries."""

    local = True  # whether tasks see the caller's temporary folder
    can_back_up = False  # whether a second try at a slow task could overtake it
    hand_over = math.inf  # bytes of runs beyond which a task's output goes faster through a file

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        # By stage, of the running tasks that can be seen from here.
        self.gauges: defaultdict[int, list[Gauge]] = defaultdict(list)

    @abstractmethod
    async def default_workers(self) -> int: ...

    def task_memory(self) -> int | None:
        """A task's default budget, if its machine is not this one. Call `default_workers` first."""
        return None

    @abstractmethod
    def running(self, program: Program) -> AbstractAsyncContextManager[None]:
        """Take the job's code. By the end, every function that is a context manager has exited."""

    @abstractmethod
    async def run(self, task: Task, report: Report) -> Outcome | Error:
        """Run a task in the next free slot, or raise `WorkerLost`. Cancelling stops the task.

        An executor that never loses a task may `report` parts of its outcome ahead of the rest.
        """

    # A cluster keeps a task's runs, and gives one `Remote` run that stands for them all.

    async def by_partition(self, runs: list[Run], partitions: int) -> list[Run]:
        """For such runs in input order, one for each partition that has anything."""
        raise NotImplementedError

    def as_one(self, runs: list[Run]) -> list[Run]:
        """Results that are to be cut by key, in the form that makes each cut cheapest."""
        return runs

    async def fetch(self, run: Run) -> list[Run]:
        """Make a run readable in this process."""
        return [run]

    @contextmanager
    def watching(self, stage: int, gauge: Gauge) -> Iterator[None]:
        self.gauges[stage].append(gauge)
        try:
            yield
        finally:
            self.gauges[stage] = [other for other in self.gauges[stage] if other is not gauge]


def ship(program: Program, codec: Codec) -> bytes:
    """Pickle a program, or say which of its functions cannot be."""
    try:
        return codec.ship(program)
    except Exception as error:
        cause, culprit = error, "a source's or output's option"
    for step in program.steps.values():
        options = ("partitioner", step.partitioner), ("sort_key", step.sort_key)
        for role, function in *step.roles(), *options:
            try:
                codec.ship(function)
            except Exception as error:
                cause, culprit = error, f"the {role} {name_of(function)}"
    raise TypeError(
        f"{culprit} cannot be sent to another process ({cause}). Create that object in the "
        '__enter__ of a class with __call__, use an `async def` function, or executor="threads"'
    ) from cause


def pack(task: Task, codec: Codec) -> bytes:
    try:
        return codec.pack(task)
    except Exception as error:  # all but the user's items is plain data
        raise InputError(
            f"an item cannot be sent to another process ({error}); "
            'pass plain data, or use executor="threads"'
        ) from error
