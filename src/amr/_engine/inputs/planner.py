"""From items, files or another job's results, to map tasks."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import accumulate, groupby

from amr._base.errors import InputError
from amr._base.functions import is_async
from amr._base.gauge import BYTES, new_gauge
from amr._base.waits import in_thread
from amr._engine.inputs.feeds import LINGER, TailFeed, block_feed, item_feed
from amr._engine.inputs.pacing import FromFeed, FromFiles
from amr._engine.partitions import Store
from amr._engine.scheduler import Scheduler, TaskStream
from amr._formats import splits
from amr._formats.follow.tail import Tail
from amr._formats.registry import reader_for
from amr._formats.splits import Piece
from amr._model.sources import FileSource, ItemSource
from amr._operators.records import read_chunks
from amr._operators.tally import Tally
from amr._operators.task import Action, Feed, Flow, MapFeed, MapFiles, MapResults, SurveyPiece, Task
from amr._plan import Stage
from amr._runs.runs import Run, key_ranges, total_size
from amr._storage.opening import InputFile, is_url

Tasks = list[Task] | TaskStream

_MOST_SPLITS = 10_000_000
_MOST_LINES = 200_000
_MOST_FED = 16 * 2**20
_FILES_PER_WORKER = 8  # with no more files than this, each starts in its own turn by length
_SPLITS_ON_A_CLUSTER = 40  # the most for each worker
_EAGER_SPLIT = 2**20
_FOLDED_SPLIT = 0.5  # seconds
_WORTH_SHARING = 2**20  # of a file that cannot be cut


class Planner:
    """A task gives its pairs only when it ends, so where they are awaited, tasks are short."""

    def __init__(
        self,
        stage: Stage,
        flow: Flow,
        workers: Scheduler,
        through: Callable[[Feed], Feed] = lambda feed: feed,
    ) -> None:
        self._stage, self._flow, self._workers, self._through = stage, flow, workers, through
        self.tail: Tail | None = None
        self._on_loop, self._batched = is_async(stage.step.mapper), bool(stage.step.batch)
        self._tolerant = stage.step.max_errors != 0
        # A task that groups ends by sorting its keys, which takes a longer one to pay for.
        self._seconds = 0.025 if flow.eager and not stage.step.keyed else 0.2

    @asynccontextmanager
    async def items(self, source: ItemSource) -> AsyncIterator[Tasks]:
        linger: float | None = LINGER
        if self._batched and not self._flow.eager:
            linger = None  # so that every batch is full
        elif self._on_loop and not self._batched:
            linger = 0
        async with item_feed(source.iterable, linger) as feed:
            yield self._from_feed(feed, source.most_in_task)

    @asynccontextmanager
    async def files(self, files: list[InputFile]) -> AsyncIterator[Tasks]:
        if self._needs_feed(files):
            whole = Task(self._stage.number, MapFiles([splits.whole(file) for file in files]))
            async with self._read_here(whole, any(file.size is None for file in files)) as tasks:
                yield tasks
        elif self._flow.eager and not self._workers.checkpoints:
            seconds = _FOLDED_SPLIT if self._stage.step.keyed else self._seconds
            yield FromFiles(self._stage, files, seconds, self._workers.size)
        else:
            yield await self._splits(files)

    @asynccontextmanager
    async def followed(self, source: FileSource) -> AsyncIterator[Tasks]:
        def count(size: int) -> None:
            self._workers.count(self._stage, Tally(bytes=size))

        self.tail = Tail(source)
        try:
            yield self._from_feed(TailFeed(self.tail, _MOST_FED, count), _MOST_LINES)
        finally:
            await in_thread(self.tail.close)

    @asynccontextmanager
    async def results(self, parent: Stage, runs: list[Run], store: Store) -> AsyncIterator[Tasks]:
        if not self._on_loop:
            yield await in_thread(self._ranges, runs, parent.step.keyed)
            return
        inputs = parent.as_inputs(await store.fetched(self._stage, runs))
        async with self._read_here(Task(self._stage.number, MapResults(), inputs)) as tasks:
            yield tasks

    def _needs_feed(self, files: list[InputFile]) -> bool:
        """Whether one reader in the caller must pass the files on, as blocks."""
        workers, reader = self._workers, reader_for(self._stage.step.reading)
        unsized = [file for file in files if file.size is None]
        if workers.checkpoints and not self._on_loop:  # which keeps whole splits
            return not all(file.version for file in unsized)
        if self._on_loop or unsized:
            return True
        uncut = [file.size or 0 for file in files if not reader.can_cut(file, self._tolerant)]
        if self._flow.eager:  # small pieces would cost a request each, and cut batches short
            remote = not workers.executor.local or any(is_url(file.location) for file in files)
            return any(uncut) or remote or self._batched
        share = sum(file.size or 0 for file in files) / workers.size
        return workers.executor.local and max(uncut, default=0) > max(1.5 * share, _WORTH_SHARING)

    @asynccontextmanager
    async def _read_here(self, reading: Task, may_wait: bool = False) -> AsyncIterator[Tasks]:
        stage, gauge, loop = self._stage, new_gauge(), self._workers.loop
        blocks = read_chunks(reading, stage.step, loop.codec, gauge)
        # Where records are awaited, one read is not followed by another, which might wait.
        awaited = self._flow.eager and (may_wait or not stage.step.keyed)
        eager = (awaited or self._on_loop) and not self._batched
        room = 0 if eager else min(loop.runtime.program.space.keep // 2, _MOST_FED)
        with loop.watching(gauge):
            async with block_feed(blocks, gauge, room) as feed:
                yield self._from_feed(feed, _MOST_LINES)
        self._workers.count(stage, Tally(bytes=gauge[BYTES]))

    def _from_feed(self, feed: Feed, most: int) -> Tasks:
        feed = self._through(feed)
        if self._on_loop:
            return [Task(self._stage.number, MapFeed(feed, self._flow))]
        return FromFeed(self._stage, feed, self._seconds, most)

    def _split_size(self, total: int) -> int:
        settings = self._stage.settings
        if settings.split_size and total // settings.split_size > _MOST_SPLITS:
            raise InputError(
                f"split_size={settings.split_size:,} would cut these {total:,} bytes into over "
                f'{_MOST_SPLITS:,} splits; it is in bytes, so write it like "32MB"'
            )
        default = splits.default_split_size(total, self._workers.size, settings.speculate)
        if not self._workers.executor.local:  # one caller and one scheduler handle every task
            default = max(default, total // (self._workers.size * _SPLITS_ON_A_CLUSTER))
        return settings.split_size or default

    async def _splits(self, files: list[InputFile]) -> list[Task]:
        stage, checkpoints = self._stage, self._workers.checkpoints
        reader = reader_for(stage.step.reading)
        size = self._split_size(sum(file.size or 0 for file in files))

        def cut(file: InputFile) -> list[Piece]:
            if checkpoints:
                return checkpoints.cut(stage, file, size)
            # On a cluster, many workers make up for fetching a file twice.
            if self._workers.executor.local and not reader.can_cut(file, self._tolerant):
                return [splits.whole(file)]
            return reader.cut(file, size)

        if checkpoints or len(files) > 100 or any((file.size or 0) > size for file in files):
            by_file = await in_thread(lambda: list(map(cut, files)))
        else:
            by_file = [[splits.whole(file)] for file in files]
        if reader.needs_survey(self._tolerant):
            by_file = await self._settled(by_file)
        # A checkpoint keeps output by file, so it cannot have several files in one task.
        most = 1 if checkpoints else max(len(files) // (_FILES_PER_WORKER * self._workers.size), 1)
        pieces = [piece for pieces in by_file for piece in pieces]
        return [_file_task(stage, split) for split in splits.pack(pieces, size, most)]

    async def _settled(self, by_file: list[list[Piece]]) -> list[list[Piece]]:
        """Survey the pieces of cut files, in parallel, for line numbers and row boundaries."""
        stage, reader = self._stage, reader_for(self._stage.step.reading)
        cut = [piece for pieces in by_file if len(pieces) > 1 for piece in pieces]
        if not cut:
            return by_file
        tasks = [Task(stage.number, SurveyPiece(piece), size=piece.size) for piece in cut]
        found = iter(await self._workers.gather(stage, tasks))

        def settle(pieces: list[Piece]) -> list[Piece]:
            return reader.settle(pieces, [next(found) for _ in pieces]) if pieces[1:] else pieces

        return await in_thread(lambda: list(map(settle, by_file)))

    def _ranges(self, runs: list[Run], keyed: bool) -> list[Task]:
        """Input order is the parent's key order, so a split is a key range of all partitions."""
        size = self._split_size(total_size(runs))
        size = min(size, _EAGER_SPLIT) if self._flow.eager else size
        parts: list[tuple[MapResults, list[list[Run]]]] = []
        if keyed:
            runs = self._workers.executor.as_one(runs)
            parts = [(MapResults(low, high), [some]) for some, low, high in key_ranges(runs, size)]
        else:
            starts = accumulate((run.size for run in runs), initial=0)
            for _, group in groupby(runs, key=lambda _: next(starts) // size):
                parts.append((MapResults(), [[run] for run in group]))
        tasks = (task_over(self._stage, *part) for part in parts)
        return [task for task in tasks if task.size]


def _file_task(stage: Stage, split: list[Piece]) -> Task:
    size = sum(piece.size for piece in split)
    length = max(size, split[0].file.size or 0)  # the pieces of a long file all go first
    return Task(stage.number, MapFiles(split), size=size, priority=length)


def task_over(stage: Stage, action: Action, inputs: list[list[Run]]) -> Task:
    size = sum(map(total_size, inputs))
    return Task(stage.number, action, inputs, size, priority=size)
