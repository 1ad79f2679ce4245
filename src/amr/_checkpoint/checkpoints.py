"""What a checkpoint keeps, and under which names, so that nothing stale is ever found."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.fingerprint import describe
from amr._executors.loop.caller import Answer
from amr._kernel.codec import Codec
from amr._model.checkpoint import Checkpoint
from amr._model.errors import InputError
from amr._model.gauge import new_gauge
from amr._operators.failures import Failures
from amr._operators.tally import Tally
from amr._operators.task import MapFiles, Outcome, Task
from amr._plan.plan import Stage
from amr._runs.runs import OnDisk, Run, read_pages
from amr._storage import InputFile
from amr._waiting import in_thread


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Checkpoints:
    def __init__(self, checkpoint: Checkpoint, codec: Codec) -> None:
        self._folder = checkpoint.folder
        self.archive: Archive
        self._version, self._codec = checkpoint.version, codec
        self._functions: dict[tuple[int, str], str] = {}
        self._keyed: dict[int, bool] = {}
        self._maps: dict[int, str] = {}  # all that a stage's map output depends on, but the file
        self._split_sizes: dict[str, int] = {}  # by file

    def open(self, stages: Sequence[Stage]) -> None:
        """Before any function is entered or called, which may change what is bound to it."""
        self.archive = Archive(self._folder)
        self.archive.open()
        for stage in stages:
            step, job = stage.step, stage.job
            for role, function in ("mapper", job.mapper), ("reducer", job.reducer):
                self._functions[stage.number, role] = _digest(self._version, describe(function))
            self._keyed[stage.number] = step.keyed
            reading = step.reading._replace(storage_options=None)  # credentials come and go
            shape = step.keyed, step.partitions, step.partitioner, step.sort_key, step.combiner
            mapper = self._functions[stage.number, "mapper"]
            self._maps[stage.number] = _digest(mapper, describe((reading, step.batch, shape)))
        for name in self.archive.names:
            file, *numbers = name.split("-")
            if numbers:
                self._split_sizes[file] = int(numbers[0])

    def finish(self) -> None:
        """The job has succeeded."""
        self.archive.prune()

    def close(self) -> None:
        if hasattr(self, "archive"):
            self.archive.close()

    def _file(self, stage: int, file: InputFile) -> str:
        return _digest(self._maps[stage], file.name, file.location, file.size, file.version)

    def split_size(self, stage: Stage, file: InputFile, wanted: int) -> int:
        """A file is cut as it was before, whatever else has changed, to find its splits."""
        return self._split_sizes.setdefault(self._file(stage.number, file), wanted)

    def _split(self, task: Task) -> str | None:
        if not isinstance(task.action, MapFiles) or not task.action.pieces[0].file.version:
            return None
        (piece,) = task.action.pieces
        file = self._file(task.step, piece.file)
        return f"{file}-{self._split_sizes[file]}-{piece.start}-{piece.end}"

    async def load_split(self, task: Task) -> Outcome | None:
        name = self._split(task)
        return await in_thread(self._load_split, name) if name in self.archive.names else None

    def _load_split(self, name: str) -> Outcome | None:
        if (entry := self.archive.load(name)) is None:
            return None
        (path, offset, _), saved = entry[1], self._codec.unpack(entry[0])
        runs = []
        for partition, sizes in saved.pop("runs"):
            runs.append(Run(partition, OnDisk(path, offset), sizes, []))
            offset += sum(sizes)
        failures = Failures()
        for error in saved.pop("errors"):
            failures.add(_bad_record(*error), self._codec)
        return Outcome(Tally(reused=1, failures=failures, **saved), runs)

    async def save_split(self, task: Task, outcome: Outcome) -> None:
        """Unless user code failed in it: that may go better next time, unlike a bad record."""
        name, tally = self._split(task), outcome.tally
        if name is not None and not tally.fold_failed and not tally.failures.in_user_code:
            await in_thread(self._save_split, name, tally, outcome.runs)

    def _save_split(self, name: str, tally: Tally, runs: list[Run]) -> None:
        errors = tally.failures.unpack(self._codec)
        saved = {
            "records": tally.records,
            "pairs": tally.pairs,
            "bytes": tally.bytes,
            "counters": tally.counters,
            "errors": [(str(error), error.path, error.line) for error in errors],
            "runs": [(run.partition, run.sizes) for run in runs],
        }
        pages = (page for run in runs for page in read_pages(run, new_gauge()))
        self.archive.save(name, self._codec.pack(saved), pages)

    async def load_calls(
        self, stage: int, role: str, identities: Sequence[Callable[[], bytes]]
    ) -> list[tuple[str, Answer | None]]:
        """For each call, the name to save it under, and its answer if that is saved already."""

        def load(identity: Callable[[], bytes]) -> tuple[str, Any]:
            try:
                given = hashlib.blake2b(identity()).hexdigest()
            except Exception as error:
                raise InputError(f"with a checkpoint, items must be picklable: {error}") from error
            name = _digest(self._functions[stage, role], role, self._keyed[stage], given)
            entry = self.archive.load(name) if name in self.archive.names else None
            return name, entry and self._codec.unpack(entry[0])

        return await in_thread(lambda: list(map(load, identities)))

    async def save_call(self, name: str, answer: Answer) -> None:
        await in_thread(lambda: self.archive.save(name, self._codec.pack(answer)))


def _bad_record(message: str, path: str, line: int) -> Any:
    error = InputError(message)
    error.path, error.line = path, line
    return error
