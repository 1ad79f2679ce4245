"""Map tasks over files: splits that are cut ahead or as the job goes, or else a feed."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from amr._base.gauge import new_gauge
from amr._base.urls import is_url
from amr._base.waits import in_thread
from amr._engine.inputs.builder import TaskBuilder
from amr._engine.inputs.feeds import Paced
from amr._engine.scheduler import Scheduler, Tasks
from amr._formats.registry import reader_for
from amr._formats.splits import Piece, pack, whole
from amr._model.sources import FileSource
from amr._operators.task import MapFiles, SurveyPiece, Task
from amr._plan import Stage
from amr._storage.listing import list_files
from amr._storage.opening import InputFile

_FILES_PER_WORKER = 8  # with no more files than this, each starts in its own turn by length
_FOLDED_SPLIT = 0.5  # seconds
_WORTH_SHARING = 2**20  # of a file that cannot be cut
_MOST_BYTES = 8 * 2**20
_WORTH_A_TASK = 2**19
_MOST_PIECES = 64


class FileTasks(TaskBuilder):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        step = self.stage.step
        self._reader, self._tolerant = reader_for(step.reading), step.max_errors != 0

    async def measure(self) -> tuple[None, int | None]:
        listed = self.scheduler.files
        self._files = await input_files(self.stage) if listed is None else listed
        self._size = sum(file.size or 0 for file in self._files)
        self._unsized = [file for file in self._files if file.size is None]
        return None, None if self._unsized else self._size

    @asynccontextmanager
    async def tasks(self) -> AsyncIterator[Tasks]:
        if not self.needs_feed and (tasks := await self._read_by_workers()) is not None:
            yield tasks
            return
        self.lingers = False  # a read waits for as many records as it is asked for
        reading = Task(self.stage.number, MapFiles(list(map(whole, self._files))))
        async with self.read_in_caller(reading, may_wait=bool(self._unsized)) as tasks:
            yield tasks

    async def _read_by_workers(self) -> Tasks | None:
        """`None` if one reader in the caller does better, or is the only way."""
        files, workers, local = self._files, self.scheduler.size, self.scheduler.executor.local
        if self.scheduler.checkpoints:  # which keeps whole splits
            return await self._splits() if all(file.version for file in self._unsized) else None
        if self._unsized:
            return None
        uncut = [it.size or 0 for it in files if not self._reader.can_cut(it, self._tolerant)]
        if self.flow.eager:
            # Small pieces would cost a request each, and cut batches short.
            remote = not local or any(is_url(file.location) for file in files)
            if not (any(uncut) or self.batched or remote):
                seconds = _FOLDED_SPLIT if self.stage.step.keyed else self.seconds
                return FromFiles(self.stage, files, seconds, workers)
            if self.stage.awaited:
                return None
        lopsided = max(uncut, default=0) > max(1.5 * self._size / workers, _WORTH_SHARING)
        return None if local and lopsided else await self._splits()

    async def _splits(self) -> list[Task]:
        stage, files, checkpoints = self.stage, self._files, self.scheduler.checkpoints
        reader = self._reader
        size = self.split_size(self._size)

        def cut(file: InputFile) -> list[Piece]:
            if checkpoints:
                return checkpoints.cut(stage, file, size)
            # On a cluster, many workers make up for fetching a file twice.
            if self.scheduler.executor.local and not reader.can_cut(file, self._tolerant):
                return [whole(file)]
            return reader.cut(file, size)

        if checkpoints or len(files) > 100 or any((file.size or 0) > size for file in files):
            by_file = await in_thread(lambda: list(map(cut, files)))
        else:
            by_file = [[whole(file)] for file in files]
        if reader.needs_survey(self._tolerant):
            by_file = await self._settled(by_file)
        # A checkpoint keeps output by file, so it cannot have several files in one task.
        most = 1 if checkpoints else max(len(files) // (_FILES_PER_WORKER * self.scheduler.size), 1)
        pieces = [piece for pieces in by_file for piece in pieces]
        return [_file_task(stage, split) for split in pack(pieces, size, most)]

    async def _settled(self, by_file: list[list[Piece]]) -> list[list[Piece]]:
        """Survey the pieces of cut files, in parallel, for line numbers and row boundaries."""
        stage, reader = self.stage, self._reader
        cut = [piece for pieces in by_file if len(pieces) > 1 for piece in pieces]
        if not cut:
            return by_file
        tasks = [Task(stage.number, SurveyPiece(piece), size=piece.size) for piece in cut]
        found = iter(await self.scheduler.gather(tasks))

        def settle(pieces: list[Piece]) -> list[Piece]:
            return reader.settle(pieces, [next(found) for _ in pieces]) if pieces[1:] else pieces

        return await in_thread(lambda: list(map(settle, by_file)))


def _file_task(stage: Stage, split: list[Piece]) -> Task:
    size = sum(piece.size for piece in split)
    length = max(size, split[0].file.size or 0)  # the pieces of a long file all go first
    return Task(stage.number, MapFiles(split), size=size, priority=length)


async def input_files(stage: Stage) -> list[InputFile]:
    source, gauge = stage.job.source, new_gauge()
    assert isinstance(source, FileSource)

    def checked() -> list[InputFile]:
        files = list_files(source.inputs, source.reading.storage_options, gauge)
        reader_for(source.reading).check(files, set(source.inputs))
        return files

    return await in_thread(checked, gauge=gauge)


class FromFiles(Paced):
    """Pieces that their tasks read. The size is in bytes, and shrinks so that all end together."""

    def __init__(self, stage: Stage, files: list[InputFile], seconds: float, workers: int) -> None:
        super().__init__(stage, seconds, _MOST_BYTES)
        self._left, self._gauge = deque(map(whole, files)), new_gauge()
        self._reader = reader_for(stage.step.reading)
        self._unread, self._workers = sum(file.size or 0 for file in files), workers

    async def next_task(self) -> Task | None:
        return await in_thread(self._peel, gauge=self._gauge) if self._left else None

    def _peel(self) -> Task:
        pieces: list[Piece] = []
        size, tolerant = 0, self._stage.step.max_errors != 0
        wanted = min(self._size, max(self._unread // (self._workers + 1), _WORTH_A_TASK))
        while self._left and size < wanted and len(pieces) < _MOST_PIECES:
            room = max(wanted - size, 1)
            piece, rest = self._reader.peel(self._left.popleft(), room, tolerant, self._gauge)
            pieces.append(piece)
            size += max(piece.size, 1)
            if rest is not None:
                self._left.appendleft(rest)
                break
        self._unread -= size
        return Task(self._stage.number, MapFiles(pieces), size=size)
