"""Map tasks that are made as the job goes, each sized by how long the last ones took."""

from collections import deque

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._formats.registry import reader_for
from amr._formats.splits import Piece, whole
from amr._operators.task import Feed, MapChunks, MapFiles, Task
from amr._plan import Stage
from amr._storage.opening import InputFile

_MOST_BYTES = 8 * 2**20
_WORTH_A_TASK = 2**19
_MOST_PIECES = 64


class Paced:
    """A task has a size of one at first, and then about `seconds` of work."""

    def __init__(self, stage: Stage, seconds: float, most: int) -> None:
        self._stage, self._seconds, self._most = stage, seconds, most
        self._size = 1

    def note(self, task: Task, seconds: float) -> None:
        fits = int(task.size * self._seconds / max(seconds, 1e-6))
        self._size = max(1, min(fits, 4 * max(self._size, task.size), self._most))


class FromFeed(Paced):
    """The size is in records."""

    def __init__(self, stage: Stage, feed: Feed, seconds: float, most: int) -> None:
        super().__init__(stage, seconds, most)
        self._feed = feed

    async def next_task(self) -> Task | None:
        batch = self._stage.step.batch or 1
        chunks = await self._feed.take(max(self._size // batch, 1) * batch)
        size = sum(map(len, chunks))
        return Task(self._stage.number, MapChunks(chunks), size=size) if chunks else None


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
