"""One key's way up a `Tree`. It says what to combine next, and makes no calls itself."""

import math
from collections.abc import Iterable, Iterator
from itertools import count, islice, repeat
from typing import Any

from amr._base.errors import Error, Place, TaskError, brief
from amr._base.gauge import Gauge
from amr._executors.tree.grouping import Groups, cut, ranked
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._model.tree import Tree
from amr._operators.errors import task_error
from amr._runs.merging import HELD_IN_MEMORY, merge_of
from amr._runs.runs import Run, Space, Spool, delete, files_of


class TreeLevels:
    """Each level is a run, so it need not fit in memory. The methods block.

    It ends with either a `result` or an `error`. A level is measured whole before its first call,
    so that none is paid for in a level that cannot be finished.
    """

    def __init__(
        self, tree: Tree[Any], key: Any, values: Run, space: Space, codec: Codec, gauge: Gauge
    ) -> None:
        self.key, self.size = key, values.size
        self.finished = False
        self.result: Any = None
        self.error: Error | None = None
        self._tree, self._space, self._codec, self._gauge = tree, space, codec, gauge
        self._level = 0
        self._begin(values, None)

    def _begin(self, run: Run, below: Groups | None) -> None:
        self._run, self._values = run, self._read(run)
        self._spool = Spool(self._space.folder, min(self._space.keep, HELD_IN_MEMORY))
        self._writer = kernel.Writer(self._spool, self._codec)
        self._early: dict[int, Any] = {}  # results that wait for an earlier group's
        self._given = self._stored = 0
        try:
            self._groups = cut(self._measured(run, below), self._tree.limit)
            if below is not None and len(self._groups.lengths) == len(below.lengths):
                raise self._cannot_shrink(f"no two neighbours among {len(below.lengths):,} fit in")
        except TaskError as error:
            self.fail(error)

    def _read(self, run: Run) -> Iterator[Any]:
        yield from next(merge_of([run], self._codec, self._gauge))[1]

    def _measured(self, run: Run, below: Groups | None) -> Iterable[tuple[float, int]]:
        if self._tree.size is None:  # no value can grow, so groups are filled to the brim
            return zip(repeat(1), (position for position, _ in enumerate(self._read(run))))
        sizes = map(self._size_of, self._read(run), count(1))
        return ranked(sizes) if below is None else zip(sizes, below.ranks, strict=True)

    def _size_of(self, value: Any, number: int) -> float:
        assert self._tree.size is not None
        try:
            if not 0 <= (size := self._tree.size(value)) <= math.inf:
                raise ValueError(f"it gave {brief(size)}, which is not a size")
        except Exception as error:
            raise task_error(
                "size function", self._tree.size, error, Place(key=self.key)
            ) from error
        if size <= self._tree.limit:
            return float(size)
        if self._level:
            raise self._cannot_shrink(f"one has size {size:,}, which is over")
        raise TaskError(
            f"value {number:,} has size {size:,}, which is over the tree's limit="
            f"{self._tree.limit:,}; cut it up in the mapper, or raise the limit",
            key=self.key,
        )

    def _cannot_shrink(self, why: str) -> TaskError:
        return TaskError(
            f"the results of the tree's level {self._level} cannot shrink: {why} limit="
            f"{self._tree.limit:,}; keep them under half of it, or raise the limit",
            key=self.key,
        )

    def next_group(self, ahead: int) -> tuple[int, list[Any]] | None:
        """A number and values to combine, unless results must come first."""
        while not self.error and self._given < min(len(self._groups.lengths), self._stored + ahead):
            number, self._given = self._given, self._given + 1
            values = list(islice(self._values, self._groups.lengths[number]))
            if len(values) > 1 or not self._level:
                return number, values
            self.put(number, values[0])  # it has been combined already
        return None

    def put(self, number: int, result: Any) -> None:
        """Take the result of a group."""
        if len(self._groups.lengths) == 1:
            self.result, self.finished = result, True
            self.close()
            return
        self._early[number] = result
        while self._stored in self._early:
            self._writer.add(None, self._early.pop(self._stored))
            self._stored += 1
        if self._stored == len(self._groups.lengths):
            self._writer.end_run(0)
            delete(files_of([self._run], self._space.folder))
            self._level += 1
            self._begin(self._spool.runs[0], self._groups)

    def fail(self, error: Error) -> None:
        """A call was given up. This alone may be called while another method runs."""
        self.error = self.error or error

    @property
    def progress(self) -> int:
        """The bytes of the key's own values that have been combined."""
        if self._level or self.finished or self.error:
            return self.size
        return self.size * self._stored // len(self._groups.lengths)

    def close(self) -> None:
        """Let go of all but the result."""
        self._writer.end_run(0)
        delete(files_of([self._run, *self._spool.runs], self._space.folder))
        del self._run, self._values, self._writer, self._spool, self._early
