"""Where each task's output is, and how to make it again if its worker is lost."""

import asyncio
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from amr._base.errors import Error
from amr._base.waits import in_thread, task_group
from amr._executors.dask.link import Link
from amr._executors.dask.store import Location, append
from amr._executors.dask.transfer import Lost, Unreachable, push
from amr._executors.dask.worker import Done, Order
from amr._kernel.codec import Codec
from amr._operators.task import Outcome
from amr._runs.runs import Run, delete, files_of, new_file

T = TypeVar("T")

_LOSSES = 5  # of one output, after which the job gives up
_KEPT_IN_MEMORY = 16 * 1024


class Recipe(NamedTuple):
    task: bytes | Path  # packed; in a file if it holds many records
    sources: Sequence[list["Held"]]  # for each of its `Remote` runs
    keyed: bool


class Held:
    """The runs of one task, or runs that the caller sends."""

    def __init__(self, recipe: Recipe | list[Run]) -> None:
        self.recipe = recipe
        self.location: Location | None = None
        self.digest = b""
        self.results = 0  # that the job has counted on
        self.settled = False  # whether it must come out the same if it is made again
        self.losses = 0
        self.making = asyncio.Lock()

    def lose(self, why: str) -> None:
        self.location = None
        self.losses += 1
        if self.losses == _LOSSES:
            raise Error(f"the output of one task was lost {_LOSSES} times; the last time, {why}")


class Claim:
    """What a `Remote` run refers to. A worker keeps an output for as long as its claim lives."""

    def __init__(self, outputs: list[Held], parts: Sequence["Claim"] = ()) -> None:
        self.outputs, self._parts = outputs, parts


def locations(outputs: list[Held]) -> list[Location]:
    found = [output.location for output in outputs if output.location]
    assert len(found) == len(outputs), "they are read through `Lineage.reading`"
    return found


class Lineage:
    def __init__(self, link: Link, codec: Codec, folder: str) -> None:
        self._link, self._codec, self._folder = link, codec, folder
        self._changes = 0  # outputs that came out differently when they were made again
        self._to_drop: dict[str, list[int]] = defaultdict(list)
        # Finalizers, which may run on any thread, leave their work in these.
        self._unclaimed: deque[Held] = deque()
        self._stale_files: deque[str] = deque()

    def claim(self, output: Held) -> Claim:
        claim = Claim([output])
        weakref.finalize(claim, self._unclaimed.append, output)
        if isinstance(recipe := output.recipe, list):
            weakref.finalize(output, self._stale_files.extend, files_of(recipe, self._folder))
        elif isinstance(recipe.task, Path):
            weakref.finalize(output, self._stale_files.append, str(recipe.task))
        return claim

    async def run(self, recipe: Recipe) -> Outcome | Error:
        """The outcome's one run, if it has any, gets its claim."""
        await self._tidy()
        outcome, location, digest = await self._attempt(recipe)
        if isinstance(outcome, Error) or not outcome.runs:
            return outcome
        if isinstance(recipe.task, bytes) and len(recipe.task) > _KEPT_IN_MEMORY:
            path = await in_thread(append, new_file(self._folder), recipe.task)
            recipe = recipe._replace(task=Path(path))
        output = Held(recipe)
        output.location, output.digest, output.results = location, digest, _results(recipe, outcome)
        output.settled = outcome.tally.failures.count > 0  # the job has listed what was skipped
        label: Any = outcome.runs[0]
        place = label.pages._replace(holder=self.claim(output))
        return outcome._replace(runs=[label._replace(pages=place)])

    async def reading(self, outputs: list[Held], read: Callable[[], Awaitable[T]]) -> T:
        """Call `read` once all the outputs are in place, and again if any was lost meanwhile."""
        while True:
            while missing := [output for output in outputs if output.location is None]:
                async with task_group() as group:
                    for output in missing:
                        group.create_task(self._make(output))
            changes = self._changes
            try:
                result = await read()
            except Lost as lost:
                for output in outputs:
                    if output.location in lost.locations:
                        output.lose(lost.why)
                continue
            if changes == self._changes:  # or else it may have read what has been replaced
                for output in outputs:
                    output.settled = True
                return result

    async def _attempt(self, recipe: Recipe) -> tuple[Outcome | Error, Location, bytes]:
        task = recipe.task
        message = task if isinstance(task, bytes) else await in_thread(task.read_bytes)

        async def submit() -> tuple[Outcome | Error, Location, bytes]:
            sources, number = list(map(locations, recipe.sources)), next(self._link.numbers)
            async with self._link.least_busy() as worker:
                drop = self._to_drop.pop(worker, [])
                order = Order(self._link.job, number, message, sources, drop)
                done: Done | Lost | Error = await self._link.run(order, worker)
            if not isinstance(done, Done):
                raise done
            outcome = await in_thread(self._codec.unpack, done.outcome)
            # Interned, an address is pickled once in a list of thousands of locations.
            return outcome, (sys.intern(done.address), number), done.digest

        return await self.reading([one for source in recipe.sources for one in source], submit)

    async def _make(self, output: Held) -> None:
        async with output.making:
            if output.location is not None:
                return
            if isinstance(output.recipe, list):
                await self._send(output, output.recipe)
            else:
                await self._repeat(output, output.recipe)

    async def _send(self, output: Held, runs: list[Run]) -> None:
        async with self._link.least_busy() as worker:
            location = worker, next(self._link.numbers)
            try:
                await push(runs, location, self._link.ask)
                output.location = location
            except Unreachable as error:
                output.lose(f"the worker at {worker} {error}")

    async def _repeat(self, output: Held, recipe: Recipe) -> None:
        outcome, location, digest = await self._attempt(recipe)
        if isinstance(outcome, Error):
            raise outcome
        if digest != output.digest:
            skipped = outcome.tally.failures.count or not outcome.runs
            if output.settled or skipped or _results(recipe, outcome) != output.results:
                raise Error(
                    "a Dask worker was lost, and one of its tasks gave other output when it was "
                    "run again, so the answer would mix two runs. Run the job again, or make its "
                    "functions give the same output for the same input"
                )
            self._changes += 1
        output.location, output.digest = location, digest

    async def _tidy(self) -> None:
        """A worker hears of what it may drop along with its next task."""
        while self._unclaimed:
            output = self._unclaimed.popleft()
            if output.location is not None:
                (address, number), output.location = output.location, None
                self._to_drop[address].append(number)
        if paths := [self._stale_files.popleft() for _ in range(len(self._stale_files))]:
            await in_thread(delete, paths)


def _results(recipe: Recipe, outcome: Outcome) -> int:
    return outcome.tally.keys if recipe.keyed else outcome.tally.pairs
