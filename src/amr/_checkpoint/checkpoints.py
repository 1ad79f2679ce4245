"""What a checkpoint keeps, and under which names, so that nothing stale is ever found."""

import hashlib
from collections.abc import Callable
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.fingerprint import describe
from amr._kernel.codec import Codec
from amr._model.checkpoint import Checkpoint
from amr._model.errors import InputError
from amr._model.gauge import new_gauge
from amr._model.stats import Stats
from amr._operators.task import MapFiles, Outcome, Task
from amr._plan.plan import Stage
from amr._runs.runs import OnDisk, Run, read_pages
from amr._storage import InputFile
from amr._waiting import in_thread


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Checkpoints:
    def __init__(self, checkpoint: Checkpoint, codec: Codec) -> None:
        self.archive = Archive(checkpoint.folder)
        self._version, self._codec = checkpoint.version, codec
        self._functions: dict[tuple[int, str], str] = {}
        self._maps: dict[int, str] = {}  # all that a stage's map output depends on, but the file
        self._split_sizes: dict[str, int] = {}  # by file

    def identify(self, stages: list[Stage]) -> None:
        """Before any function is entered or called, which may change what is bound to it."""
        for stage in stages:
            step, job = stage.step(), stage.job
            for role, function in ("mapper", job.mapper), ("reducer", job.reducer):
                self._functions[stage.number, role] = _digest(self._version, describe(function))
            reading = step.reading._replace(storage_options=None)  # credentials come and go
            shape = step.keyed, step.partitions, step.partitioner, step.sort_key, step.combiner
            mapper = self._functions[stage.number, "mapper"]
            self._maps[stage.number] = _digest(mapper, describe((reading, step.batch, shape)))
        for name in self.archive.names:
            file, *numbers = name.split("-")
            if numbers:
                self._split_sizes[file] = int(numbers[0])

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
        (path, offset), saved = entry[1], self._codec.unpack(entry[0])
        runs = []
        for partition, sizes in saved.pop("runs"):
            runs.append(Run(partition, OnDisk(path, offset), sizes, []))
            offset += sum(sizes)
        errors = [_bad_record(*error) for error in saved.pop("errors")]
        return Outcome(Stats(reused=1, errors=errors, **saved), runs)

    async def save_split(self, task: Task, outcome: Outcome) -> None:
        """Unless user code failed in it: that may go better next time, unlike a bad record."""
        name, stats = self._split(task), outcome.stats
        if name is None or outcome.value or not all(type(e) is InputError for e in stats.errors):
            return
        saved = {
            "records": stats.records,
            "pairs": stats.pairs,
            "bytes": stats.bytes,
            "counters": stats.counters,
            "errors": [(str(error), error.path, error.line) for error in stats.errors],
            "runs": [(run.partition, run.sizes) for run in outcome.runs],
        }
        pages = (page for run in outcome.runs for page in read_pages(run, new_gauge()))
        await in_thread(lambda: self.archive.save(name, self._codec.pack(saved), pages))

    async def load_call(
        self, stage: Stage, role: str, identity: Callable[[], bytes]
    ) -> tuple[str, tuple[Any, dict[str, float]] | None]:
        """The name for an async call, and its result and counters if they were saved."""

        def load() -> tuple[str, Any]:
            try:
                given = hashlib.blake2b(identity()).hexdigest()
            except Exception as error:
                raise InputError(f"with a checkpoint, items must be picklable: {error}") from error
            name = _digest(self._functions[stage.number, role], role, stage.keyed, given)
            entry = self.archive.load(name) if name in self.archive.names else None
            return name, entry and self._codec.unpack(entry[0])

        return await in_thread(load)

    async def save_call(self, name: str, result: Any, counters: dict[str, float]) -> None:
        await in_thread(lambda: self.archive.save(name, self._codec.pack((result, counters))))


def _bad_record(message: str, path: str, line: int) -> Any:
    error = InputError(message)
    error.path, error.line = path, line
    return error
