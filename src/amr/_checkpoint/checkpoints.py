"""One job's use of a checkpoint: what the engine calls. The plain methods block."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.calls import Calls, Function, Name
from amr._checkpoint.editions import Edition
from amr._checkpoint.fingerprint.anatomy import options_of
from amr._checkpoint.fingerprint.digests import fingerprint
from amr._checkpoint.format1 import entries
from amr._checkpoint.index import Database, Index
from amr._checkpoint.pickles import Pickles, secrets_of
from amr._checkpoint.splits import Splits, forget_other_files
from amr._executors.loop.caller import Answer, Given
from amr._kernel.codec import Codec
from amr._model.checkpoint import Checkpoint
from amr._model.errors import Error
from amr._model.functions import is_async
from amr._model.sources import FileSource
from amr._operators.program import Step
from amr._operators.task import MapFiles, Outcome, Task
from amr._plan.plan import Stage
from amr._readers.splits import Piece
from amr._storage import InputFile
from amr._waiting import in_thread


def _shape(step: Step) -> dict[str, Any]:
    """All but the mapper that a stage's map output depends on, under the names for the log."""
    return {
        "an option of the source": ascii((options_of(step.reading), step.batch)),
        "the fold": step.combiner,
        "partitions=": step.partitions if step.keyed else None,
        "partitioner=": step.partitioner,
        "sort_values=": step.sort_key,
        "window=": step.window and (step.window.size, step.window.lateness),
    }


class Checkpoints:
    def __init__(self, checkpoint: Checkpoint, codec: Codec) -> None:
        self._checkpoint, self._codec = checkpoint, codec
        self._closing = ExitStack()
        self._editions: dict[tuple[int, str], tuple[Edition, Pickles]] = {}  # by stage and role
        self._functions: dict[tuple[int, str], Function] = {}
        self._splits: dict[int, Splits] = {}
        self._states: dict[int, str] = {}

    def open(self, stages: Sequence[Stage]) -> None:
        """Before any function is entered or called, which may change what it can reach."""
        self._archive = Archive(self._checkpoint.folder)
        self._closing.callback(self._archive.close)
        self._archive.open()
        self._index = Index(self._archive.folder)
        self._closing.callback(self._index.close)
        self._calls = Calls(self._index, self._archive, self._codec, self._checkpoint.prune)
        self._secrets = secrets_of(stage.job.source for stage in stages)
        for stage in stages:
            if is_async(stage.step.mapper):
                self._keep_calls(stage, "mapper", stage.step.mapper)
            elif isinstance(stage.job.source, FileSource):
                self._keep_splits(stage)
            if is_async(stage.step.reducer):
                self._keep_calls(stage, "reducer", stage.step.reducer)

    def _edition(
        self, stage: Stage, role: str, function: Any, shape: dict[str, Any]
    ) -> tuple[Edition, Pickles]:
        edition = Edition(self._index, self._checkpoint, role, function, shape)
        pickles = Pickles(self._codec, edition.classes, self._secrets)
        self._editions[stage.number, role] = edition, pickles
        return edition, pickles

    def _keep_calls(self, stage: Stage, role: str, function: Any) -> None:
        (edition, pickles), former = self._edition(stage, role, function, {}), None
        if self._archive.former:
            name = entries.calls_name(self._checkpoint.version, function)
            if entries.claim(self._index, f"{role} {name}", edition.name):
                former = entries.FormerCalls(
                    self._archive, name, role, stage.step.keyed, self._codec
                )
        self._functions[stage.number, role] = Function(edition, stage.step.keyed, pickles, former)

    def _keep_splits(self, stage: Stage) -> None:
        step, former = stage.step, None
        edition, pickles = self._edition(stage, "mapper", step.mapper, _shape(step))
        if self._archive.former and not step.window:
            name = entries.splits_name(self._checkpoint.version, step)
            if entries.claim(self._index, name, edition.name):
                former = entries.FormerSplits(self._archive, name, step, self._codec)
        self._splits[stage.number] = Splits(
            self._index, self._archive, edition, step.reading, pickles, former, self._codec
        )

    def finish(self) -> None:
        """The job has succeeded, so what it had no use for can go, unless another is running."""
        prune = self._checkpoint.prune
        editions = [edition.name for edition, _ in self._editions.values()]

        def forget(database: Database) -> None:
            files = {file for splits in self._splits.values() for file in splits.files}
            forget_other_files(database, files)
            if prune:
                self._calls.prune(database)
                marks = ",".join("?" * len(editions))
                database.execute(f"DELETE FROM editions WHERE edition NOT IN ({marks})", editions)

        if self._archive.take_over():
            with suppress(Error):  # a full disk must not cost the result
                self._index.write(forget)
                self._archive.tidy(prune)
                if prune:
                    self._index.shrink()

    def close(self) -> None:
        """After the user's functions have exited, however the job ended."""
        with self._closing:
            for edition, _ in self._editions.values():
                with suppress(Error):
                    edition.review()

    def cut(self, stage: Stage, file: InputFile, size: int) -> list[Piece]:
        return self._splits[stage.number].cut(file, size)

    def _piece(self, task: Task) -> Piece | None:
        if task.step not in self._splits or not isinstance(task.action, MapFiles):
            return None
        (piece,) = task.action.pieces
        return piece if piece.file.version and piece.file.size is not None else None

    async def load_split(self, task: Task) -> Outcome | None:
        piece = self._piece(task)
        return piece and await in_thread(self._splits[task.step].load, piece)

    async def save_split(self, task: Task, outcome: Outcome) -> None:
        """Of a task that `load_split` did not find."""
        if (piece := self._piece(task)) is not None:
            await in_thread(self._splits[task.step].save, piece, outcome)

    async def load_calls(
        self, stage: int, role: str, calls: Sequence[Given]
    ) -> list[tuple[Name, Answer | None]]:
        """For each call, the name to save it under, and its answer if that is saved already."""
        return await in_thread(self._calls.load, self._functions[stage, role], calls)

    async def save_call(self, name: Name, answer: Answer) -> None:
        await self._calls.save(name, answer)

    async def load_state(self, stage: Stage, about: object = None) -> Any:
        """What `save_state` last saved for this stage over files, or `None`.

        `about` is whatever else the state depends on than the source, the mapper and the fold.
        """

        def load() -> Any:
            edition, pickles = self._editions[stage.number, "mapper"]
            assert isinstance(stage.job.source, FileSource)
            # A plain mapper's edition covers the shape, and knows what the job changes in it.
            shape = {} if stage.number in self._splits else _shape(stage.step)
            roots = {"the files": stage.job.source.inputs, "the rest": about, **shape}
            digests = fingerprint(roots, None, self._checkpoint.ignore).digests
            name = hashlib.sha256(ascii((edition.name, digests)).encode()).hexdigest()[:32]
            self._states[stage.number] = name
            entry = self._archive.load(name, "state")
            return entry and pickles.unpack(entry[0])

        return await in_thread(load)

    async def save_state(self, stage: Stage, state: object) -> None:
        """Replace the state in one step, after `load_state`. It must not change meanwhile."""

        def save() -> None:
            edition, pickles = self._editions[stage.number, "mapper"]
            if (description := pickles.pack(state, with_pages=True)) is not None:
                self._archive.save(self._states[stage.number], "state", description)
            edition.review_if_due()

        await in_thread(save)
