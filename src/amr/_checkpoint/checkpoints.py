"""One job's use of a checkpoint: what the engine calls. The plain methods block."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import filterfalse
from typing import Any

from amr._base.errors import Error
from amr._base.functions import is_async, name_of, unwrap
from amr._base.identity import namespace_of
from amr._base.waits import in_thread
from amr._checkpoint.archive import Archive, entry_name
from amr._checkpoint.calls import CallCache
from amr._checkpoint.editions import Editions, Subject
from amr._checkpoint.fingerprint.digests import fingerprint
from amr._checkpoint.fingerprint.ours import Identity, is_ours, name_of_code, options_of
from amr._checkpoint.index import Index
from amr._checkpoint.migration.folder import Migration
from amr._checkpoint.pickles import Pickles, secrets_of
from amr._checkpoint.reads import SavedReads, forget_unused
from amr._checkpoint.splits import Splits
from amr._checkpoint.states import State
from amr._checkpoint.work import Work
from amr._executors.loop.caller import Answer, Given
from amr._formats.splits import Piece
from amr._kernel.codec import Codec
from amr._model.checkpoint import Checkpoint
from amr._model.sources import FileSource
from amr._model.steps import Where, async_steps
from amr._operators.program import Step
from amr._operators.reads import Reads, watch
from amr._operators.task import MapFiles, Outcome, Task
from amr._plan import Stage
from amr._storage.opening import InputFile

Name = tuple[CallCache, bytes]


def _shape(step: Step) -> dict[str, Any]:
    """All but the mapper that a stage's map output depends on, under the names for the log."""
    source = (options_of(step.reading) or {}) | ({"batch": step.batch} if step.batch else {})
    window = {
        k: it for k, it in (options_of(step.window) or {}).items() if k not in ("idle", "keep")
    }
    return {
        "an option of the source": Identity("source", source),
        "the fold": step.combiner,
        "partitions=": step.partitions if step.keyed else None,
        "partitioner=": step.partitioner,
        "sort_values=": step.sort_key,
        "window=": step.window and Identity("window", window),
    }


def _job_name(stages: Sequence[Stage]) -> str:
    """Runs are of one job if they read the same paths, with functions of the same names."""

    def told(thing: Any) -> Any:
        if type(thing) in (tuple, list):
            return list(map(told, thing))
        if not callable(function := unwrap(thing)):
            return thing if isinstance(thing, str | int | float) else None
        if is_ours(function):
            code = function if hasattr(function, "__qualname__") else type(function)
            return name_of_code(code), told(list((options_of(function) or {}).items()))
        module = namespace_of(sys.modules.get(getattr(function, "__module__", None) or ""))
        return os.path.basename(str(module.get("__file__"))), name_of(function)

    def parts(stage: Stage) -> list[Any]:
        step, inputs = stage.step, getattr(stage.job.source, "inputs", ())
        steps = *map(str, step.reading.steps), *step.reading.parameters
        return [inputs, step.mapper, step.reducer, *steps]

    return entry_name(*(told(parts(stage)) for stage in stages))


class Checkpoints:
    def __init__(self, checkpoint: Checkpoint, codec: Codec) -> None:
        self._checkpoint, self._codec = checkpoint, codec
        self._closing = ExitStack()
        self._work: dict[tuple[int, str], Work] = {}  # by stage and role
        self._calls: dict[tuple[int, str], CallCache] = {}
        self._splits: dict[int, Splits] = {}
        self._states: dict[int, State] = {}

    def open(self, stages: Sequence[Stage], kept: Sequence[Stage]) -> None:
        """For those of a job's stages that are `kept` here.

        It comes before any function is entered or called, which may change what it can reach.
        """
        watch()  # before the functions are sent to workers, with the names that they hold
        self._archive = self._closing.enter_context(closing(Archive(self._checkpoint.folder)))
        self._archive.open()
        self._index = self._closing.enter_context(closing(Index(self._archive.folder)))
        self._migration = Migration(self._index, self._archive, self._checkpoint)
        self._editions = Editions(self._index, self._checkpoint, self._migration.adopt)
        self._closing.callback(self._editions.review)
        self._secrets = secrets_of(stage.job.source for stage in stages)
        self._job = _job_name(stages)
        for stage in kept:
            self._keep(stage)
        if not self._work and not any(stage.keeps_digests for stage in kept):
            logging.getLogger("amr").warning(
                "checkpoint %s keeps nothing of this job: it keeps the splits of files, and the "
                "calls of `async def` functions, which can await asyncio.to_thread",
                self._checkpoint.folder,
            )

    def _keep(self, stage: Stage) -> None:
        number, step, migration = stage.number, stage.step, self._migration
        for at, it in (awaited := async_steps(step.reading.steps)).items():
            # Its answers hold wherever it stands, and whatever its field is called.
            role = "filter" if isinstance(it, Where) else "step"
            role, name = f"batched {role}" if it.batch else role, f"step {at}"
            work = self._add(stage, role, it.function, {}, name)
            self._calls[number, name] = CallCache(work, None, shared=True)

        def keep_calls(role: str, function: Any) -> None:
            work = self._add(stage, role, function, {})
            self._calls[number, role] = CallCache(work, migration.calls(work, function, step.keyed))

        # A live state is saved under the mapper's edition, though no split is.
        has_splits = not stage.has_head and (stage.folding or step.reading.follow or not awaited)
        if is_async(step.mapper):
            keep_calls("mapper", step.mapper)
        elif isinstance(stage.job.source, FileSource) and has_splits:
            work = self._add(stage, "mapper", step.mapper, _shape(step))
            former = None if step.reading.steps else migration.splits(work, step)
            self._splits[number] = Splits(work, step.reading, former)
        if step.reduces_on_loop:
            keep_calls("reducer", step.reducer)

    def _add(
        self, stage: Stage, role: str, function: Any, shape: dict[str, Any], name: str = ""
    ) -> Work:
        """Only splits have a `shape`, and only they depend on the versions of packages.

        A `name` tells apart the functions of a stage that have one role.
        """
        title, roots = f"the {role} {name_of(function)}", {f"the {role}": function, **shape}
        home = getattr(unwrap(function), "__module__", None)
        edition = self._editions.add(Subject(role, title, stage.number, home, roots))
        packages = edition.start.packages if shape else ()
        work = self._work[stage.number, name or role] = Work(
            *(self._index, self._archive, self._editions, edition),
            pickles=Pickles(self._codec, edition.start.classes, self._secrets),
            reads=SavedReads(self._index, self._checkpoint, edition, packages),
            job=entry_name(self._job, stage.number, name or role)[:16],
        )
        return work

    def finish(self) -> None:
        """The job has succeeded, so what it had no use for can go, unless another is running."""
        if not self._archive.take_over():
            return
        with suppress(Error):  # a full disk must not cost the result
            self._archive.remove(self._migration.done)
            for splits in self._splits.values():
                splits.tidy()
            if self._checkpoint.prune:
                for calls in self._calls.values():
                    calls.prune()
                for state in self._states.values():
                    state.prune()
                self._index.write(forget_unused)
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
        """Of a task that `load_split` did not find. A live state takes on what it read."""
        reads = outcome.reads
        if (piece := self._piece(task)) is not None:
            await in_thread(self._splits[task.step].save, piece, outcome)
        elif task.step in self._states and reads and (reads.found or reads.written):
            await in_thread(self._work[task.step, "mapper"].reads.note, reads)

    @contextmanager
    def noting_steps(self, stage: Stage) -> Iterator[None]:
        """Around plain steps that run in the caller. A live state takes on what they read."""
        if stage.number not in self._states:
            yield
            return
        functions = *stage.step.step_functions(in_caller=True), *stage.step.step_functions()
        with Reads(*filterfalse(is_async, functions)) as reads:
            yield
        self._work[stage.number, "mapper"].reads.note(reads)

    async def load_calls(
        self, stage: int, role: str, calls: Sequence[Given]
    ) -> list[tuple[Name, Answer | None]]:
        """For each call, the name to save it under, and its answer if that is saved already."""
        saved = self._calls[stage, role]
        return [((saved, name), answer) for name, answer in await in_thread(saved.load, calls)]

    async def save_calls(self, answers: Sequence[tuple[Name, Answer]], reads: Reads) -> None:
        (saved, _), _ = answers[0]
        await saved.save([(name, answer, reads) for (_, name), answer in answers])

    async def load_state(self, stage: Stage, reader: str | None) -> Any:
        """What `save_state` last saved for this stage over files and this reader, or `None`."""
        return await in_thread(self._load_state, stage, reader)

    def _load_state(self, stage: Stage, reader: str | None) -> Any:
        work, step, source = self._work[stage.number, "mapper"], stage.step, stage.job.source
        assert isinstance(source, FileSource)
        keep = step.window and step.window.keep
        about: dict[str, Any] = {"the files": source.inputs, "keep=": keep}
        # A plain mapper's edition covers the shape, and knows what the job changes in it.
        about |= {} if stage.number in self._splits else _shape(step)
        about |= {"the target": reader} if reader else {}
        digests = fingerprint(about, None, self._checkpoint.ignore).digests
        reads = {role: it.reads for (at, role), it in self._work.items() if at == stage.number}
        state = self._states[stage.number] = State(work, digests, reads)
        is_new = step.reading.steps or reader  # which older formats never had
        if (saved := state.load()) or is_new:
            return saved
        return self._migration.state(work, step, about, state.save)

    async def save_state(self, stage: Stage, state: dict[str, Any]) -> None:
        """Replace the state in one step, after `load_state`. It must not change meanwhile."""
        await in_thread(self._states[stage.number].save, state)
