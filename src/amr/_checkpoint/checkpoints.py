"""One job's use of a checkpoint: what the engine calls. The plain methods block."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from amr._checkpoint.archive import Archive, entry_name
from amr._checkpoint.calls import Calls, prune
from amr._checkpoint.editions import Edition, Editions, Subject
from amr._checkpoint.fingerprint.anatomy import options_of
from amr._checkpoint.fingerprint.digests import fingerprint
from amr._checkpoint.format1.entries import Former
from amr._checkpoint.index import Database, Index
from amr._checkpoint.migration.windows import convert_state
from amr._checkpoint.pickles import Pickles, secrets_of
from amr._checkpoint.splits import Splits, forget_other_files
from amr._executors.loop.caller import Answer, Given
from amr._kernel.codec import Codec
from amr._model.checkpoint import Checkpoint
from amr._model.errors import Error
from amr._model.functions import is_async, name_of, unwrap
from amr._model.sources import FileSource
from amr._model.window import Window
from amr._operators.program import Step
from amr._operators.task import MapFiles, Outcome, Task
from amr._plan.plan import Stage
from amr._readers.splits import Piece
from amr._storage import InputFile
from amr._waiting import in_thread

Name = tuple[Calls, bytes]


def _shape(step: Step) -> dict[str, Any]:
    """All but the mapper that a stage's map output depends on, under the names for the log."""
    options = options_of(step.reading)
    types = {"types=": options.pop("types")} if "types" in options else {}  # code, not text
    return {
        "an option of the source": ascii((options, step.batch)),
        **types,
        "the fold": step.combiner,
        "partitions=": step.partitions if step.keyed else None,
        "partitioner=": step.partitioner,
        "sort_values=": step.sort_key,
        "window=": step.window and _window_shape(step.window),
    }


def _window_shape(window: Window) -> tuple[Any, ...]:
    placing = (window.step, str(window.zone)) if window.step or window.zone else ()
    return window.size, window.lateness, *placing


class Checkpoints:
    def __init__(self, checkpoint: Checkpoint, codec: Codec) -> None:
        self._checkpoint, self._codec = checkpoint, codec
        self._closing = ExitStack()
        self._functions: dict[tuple[int, str], tuple[Edition, Pickles]] = {}  # by stage and role
        self._calls: dict[tuple[int, str], Calls] = {}
        self._splits: dict[int, Splits] = {}
        self._states: dict[int, str] = {}

    def open(self, stages: Sequence[Stage]) -> None:
        """Before any function is entered or called, which may change what it can reach."""
        self._archive = self._closing.enter_context(closing(Archive(self._checkpoint.folder)))
        self._archive.open()
        self._index = self._closing.enter_context(closing(Index(self._archive.folder)))
        self._editions = Editions(self._index, self._checkpoint)
        self._closing.callback(self._editions.review)
        self._former = Former(self._index, self._archive, self._checkpoint.version, self._codec)
        self._secrets = secrets_of(stage.job.source for stage in stages)
        for stage in stages:
            if is_async(stage.step.mapper):
                self._keep_calls(stage, "mapper", stage.step.mapper)
            elif isinstance(stage.job.source, FileSource):
                self._keep_splits(stage)
            if stage.step.reduces_on_loop:
                self._keep_calls(stage, "reducer", stage.step.reducer)
        if not self._functions:
            logging.getLogger("amr").warning(
                "checkpoint %s keeps nothing of this job: it keeps the splits of files, and the "
                "calls of `async def` functions, which can await asyncio.to_thread",
                self._checkpoint.folder,
            )

    def _add(
        self, stage: Stage, role: str, function: Any, shape: dict[str, Any]
    ) -> tuple[Edition, Pickles]:
        title, roots = f"the {role} {name_of(function)}", {f"the {role}": function, **shape}
        home = getattr(unwrap(function), "__module__", None)
        edition = self._editions.add(Subject(role, title, stage.number, home, roots))
        pickles = Pickles(self._codec, edition.classes, self._secrets)
        self._functions[stage.number, role] = edition, pickles
        return edition, pickles

    def _keep_calls(self, stage: Stage, role: str, function: Any) -> None:
        edition, pickles = self._add(stage, role, function, {})
        former = self._former.calls(edition, function, stage.step.keyed)
        calls = Calls(self._index, self._editions, edition, pickles, former)
        self._calls[stage.number, role] = calls

    def _keep_splits(self, stage: Stage) -> None:
        step = stage.step
        edition, pickles = self._add(stage, "mapper", step.mapper, _shape(step))
        former = self._former.splits(edition, step)
        splits = Splits(self._index, self._archive, edition, step.reading, pickles, former)
        self._splits[stage.number] = splits

    def finish(self) -> None:
        """The job has succeeded, so what it had no use for can go, unless another is running."""

        def forget(database: Database) -> None:
            forget_other_files(database, {it for one in self._splits.values() for it in one.files})
            if self._checkpoint.prune:
                prune(database, {name for it in self._editions.all for name in it.names})

        if self._archive.take_over():
            with suppress(Error):  # a full disk must not cost the result
                self._index.write(forget)
                self._archive.tidy(self._checkpoint.prune)
                if self._checkpoint.prune:
                    self._index.shrink()

    def close(self) -> None:
        """After the user's functions have exited, however the job ended."""
        with suppress(Error):
            self._closing.close()

    def cut(self, stage: Stage, file: InputFile, size: int) -> list[Piece]:
        return self._splits[stage.number].cut(file, size)

    def _piece(self, task: Task) -> Piece | None:
        if task.step not in self._splits or not isinstance(task.action, MapFiles):
            return None
        (piece,) = task.action.pieces
        return piece if piece.file.version else None

    async def load_split(self, task: Task) -> Outcome | None:
        if (piece := self._piece(task)) is None:
            return None
        return await in_thread(self._splits[task.step].load, piece)

    async def save_split(self, task: Task, outcome: Outcome) -> None:
        """Of a task that `load_split` did not find."""

        def save(piece: Piece) -> None:
            self._splits[task.step].save(piece, outcome)
            self._editions.review_if_due()

        if (piece := self._piece(task)) is not None:
            await in_thread(save, piece)

    async def load_calls(
        self, stage: int, role: str, calls: Sequence[Given]
    ) -> list[tuple[Name, Answer | None]]:
        """For each call, the name to save it under, and its answer if that is saved already."""
        saved = self._calls[stage, role]
        return [((saved, name), answer) for name, answer in await in_thread(saved.load, calls)]

    async def save_call(self, name: Name, answer: Answer) -> None:
        await name[0].save(name[1], answer)

    async def load_state(self, stage: Stage, about: object = None) -> Any:
        """What `save_state` last saved for this stage over files, or `None`.

        `about` is whatever else the state depends on than the source, the mapper and the fold.
        """

        def load() -> Any:
            edition, pickles = self._functions[stage.number, "mapper"]
            assert isinstance(stage.job.source, FileSource)
            # A plain mapper's edition covers the shape, and knows what the job changes in it.
            shape = {} if stage.number in self._splits else _shape(stage.step)
            roots = {"the files": stage.job.source.inputs, "the rest": about, **shape}
            digests = fingerprint(roots, None, self._checkpoint.ignore).digests
            self._states[stage.number] = entry_name(edition.name, digests)
            entry = self._archive.find([edition.name, *edition.names], digests, "state")
            state = entry and pickles.unpack(entry[0], with_pages=True)
            if state and "clock" in state:
                convert_state(state, stage.step.window)
            return state

        return await in_thread(load)

    async def save_state(self, stage: Stage, state: object) -> None:
        """Replace the state in one step, after `load_state`. It must not change meanwhile."""

        def save() -> None:
            _, pickles = self._functions[stage.number, "mapper"]
            if (description := pickles.pack(state, with_pages=True)) is not None:
                self._archive.save(self._states[stage.number], "state", description)
            self._editions.review_if_due()

        await in_thread(save)
