"""Where each task's output is, and how to make it again if its worker is lost."""

import asyncio
import os
import pickle
import weakref
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from amr._executors.dask.link import Link
from amr._executors.dask.side import Done, Location, Order
from amr._executors.dask.store import append
from amr._executors.dask.transfer import Lost, Unreachable, push
from amr._kernel.codec import Codec
from amr._model.errors import Error
from amr._operators.task import Outcome
from amr._runs.runs import Run, delete, files_of, new_file
from amr._waiting import in_thread, task_group

T = TypeVar("T")

_LOSSES = 5  # of one output, after which the job gives up
_KEPT_IN_MEMORY = 16 * 1024


class Recipe(NamedTuple):
    task: bytes | Path  # packed; in a file if it holds many records
    sources: Sequence["Source"]
    priority: int


class Output:
    """The runs of one task, or runs that the caller has sent."""

    def __init__(self, recipe: Recipe | list[Run]) -> None:
        self.recipe = recipe
        self.location: Location | None = None
        self.digest = b""
        self.was_read = False
        self.losses = 0
        self.lock = asyncio.Lock()
        self.manifests: list[list[Any]] = []  # that name its location

    def forget_location(self) -> None:
        self.location = None
        for manifest in self.manifests:
            manifest.clear()


class Source:
    """Outputs that tasks read together. However many they are, a task costs the caller the same."""

    def __init__(self, outputs: list[Output]) -> None:
        self.outputs = outputs
        self.manifest: list[Any] = []  # the future of their locations, while all of those hold
        self.was_read = False
        self.lock = asyncio.Lock()
        for output in outputs:
            output.manifests.append(self.manifest)


class Claim:
    """What the engine's runs refer to. A worker keeps an output for as long as its claim lives."""

    def __init__(self, source: Source, parts: Sequence["Claim"] = ()) -> None:
        self.source, self._parts = source, parts


class Lineage:
    def __init__(self, link: Link, codec: Codec, code: Any, folder: str) -> None:
        self._link, self._codec, self._code, self._folder = link, codec, code, folder
        self._changes = 0  # outputs that came out differently when they were made again
        # Finalizers, which may run on any thread, leave their work in these.
        self._unclaimed: deque[Output] = deque()
        self._stale_files: deque[str] = deque()
        self._to_drop: dict[str, list[str]] = defaultdict(list)

    def claim(self, output: Output) -> Claim:
        claim = Claim(Source([output]))
        weakref.finalize(claim, self._unclaimed.append, output)
        if isinstance(output.recipe, list):
            weakref.finalize(
                output, self._stale_files.extend, files_of(output.recipe, self._folder)
            )
        elif isinstance(output.recipe.task, Path):
            weakref.finalize(output, self._stale_files.append, os.fspath(output.recipe.task))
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
        output = Output(recipe)
        output.location, output.digest = location, digest
        label: Any = outcome.runs[0]
        place = label.pages._replace(holder=self.claim(output))
        return outcome._replace(runs=[label._replace(pages=place)])

    async def reading(self, sources: Sequence[Source], read: Callable[[], Awaitable[T]]) -> T:
        """Call `read` once all of the sources are in place, and again if any was lost meanwhile."""
        while True:
            while missing := [source for source in sources if not _in_place(source)]:
                async with task_group() as group:
                    for source in missing:
                        group.create_task(self._restore(source))
            changes = self._changes
            try:
                result = await read()
            except Lost as lost:
                names = set(lost.names)
                for output in (output for source in sources for output in source.outputs):
                    if output.location and output.location[1] in names:
                        _note_loss(output, lost.why)
                continue
            if changes == self._changes:  # or else it may have read what has been replaced
                for source in sources:
                    if not source.was_read:
                        source.was_read = True
                        for output in source.outputs:
                            output.was_read = True
                return result

    async def _attempt(self, recipe: Recipe) -> tuple[Outcome | Error, Location, bytes]:
        task = recipe.task
        message = task if isinstance(task, bytes) else await in_thread(task.read_bytes)

        async def submit() -> tuple[Outcome | Error, Location, bytes]:
            locations = [None if s.outputs[1:2] else s.outputs[0].location for s in recipe.sources]
            published = [self._code, *(one for s in recipe.sources for one in s.manifest)]
            name = self._link.new_name("task")
            with self._link.least_busy(await self._link.some_workers()) as worker:
                order = Order(
                    self._link.job, name, message, locations, self._to_drop.pop(worker, [])
                )
                done: Done | Lost | Error = await self._link.run(
                    order, published, worker, recipe.priority
                )
            if not isinstance(done, Done):
                raise done
            outcome = await in_thread(self._codec.unpack, done.outcome)
            return outcome, (done.address, name), done.digest

        return await self.reading(recipe.sources, submit)

    async def _restore(self, source: Source) -> None:
        async with source.lock:
            async with task_group() as group:
                for output in source.outputs if not _in_place(source) else ():
                    if output.location is None:
                        group.create_task(self._make(output))
            if not _in_place(source) and all(listed := [one.location for one in source.outputs]):
                name = self._link.new_name("manifest")
                future = await self._link.publish(pickle.dumps(listed), name)
                if listed == [output.location for output in source.outputs]:
                    source.manifest.append(future)

    async def _make(self, output: Output) -> None:
        async with output.lock:
            if output.location is not None:
                return
            if isinstance(output.recipe, list):
                await self._send(output, output.recipe)
                return
            outcome, location, digest = await self._attempt(output.recipe)
            if isinstance(outcome, Error):
                raise outcome
            # Its first outcome has been counted, so this one must not skip other records.
            if digest != output.digest:
                if output.was_read or not outcome.runs or outcome.tally.failures.count:
                    raise Error(
                        "a Dask worker was lost, and one of its tasks gave other output when it "
                        "was run again, so the answer would mix two runs. Run the job again, or "
                        "make its functions give the same output for the same input"
                    )
                self._changes += 1
            output.location, output.digest = location, digest

    async def _send(self, output: Output, runs: list[Run]) -> None:
        name = self._link.new_name("sent")
        with self._link.least_busy(await self._link.some_workers()) as worker:
            try:
                await push(runs, name, worker, self._link.ask)
                output.location = worker, name
            except Unreachable as error:
                _note_loss(output, f"the worker at {worker} {error}")

    async def _tidy(self) -> None:
        """A worker hears of what it may drop along with its next task."""
        while self._unclaimed:
            if (output := self._unclaimed.popleft()).location is not None:
                self._to_drop[output.location[0]].append(output.location[1])
                output.forget_location()
        if paths := [self._stale_files.popleft() for _ in range(len(self._stale_files))]:
            await in_thread(delete, paths)


def _in_place(source: Source) -> bool:
    return bool(source.manifest if source.outputs[1:2] else source.outputs[0].location)


def _note_loss(output: Output, why: str) -> None:
    output.forget_location()
    output.losses += 1
    if output.losses == _LOSSES:
        raise Error(f"the output of one task was lost {_LOSSES} times; the last time, {why}")
