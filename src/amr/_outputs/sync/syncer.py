"""From runs of results to a target's upserts and deletes."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from amr._base.errors import Error, Halt, brief
from amr._base.gauge import STOP, Gauge, new_gauge
from amr._base.waits import in_thread
from amr._engine.output import Output
from amr._outputs.sync.diff import Diff
from amr._outputs.sync.replica import BATCH, Entry, Replica, digest_of
from amr._rows.shape import Row, Shape
from amr._rows.survey import Survey
from amr._runs.merging import merge_of, take
from amr._runs.runs import Run
from amr._runs.scratch import Scratch

Batches = Callable[[], Iterator[tuple[Sequence[Any], Sequence[Any]]]]  # keys, and their values


class Syncer:
    def __init__(self, replica: Replica, shape: Shape) -> None:
        self.replica, self._shape = replica, shape
        self.upserted = self.deleted = 0
        self._has_loaded = False

    @asynccontextmanager
    async def opened(self, output: Output) -> AsyncIterator[None]:
        self._output, scratch = output, Scratch(output.stage.settings.temp_dir)

        def open() -> None:
            self.diff = Diff(scratch)
            stack.push_async_callback(in_thread, self.diff.close)
            self.replica.open()

        async with AsyncExitStack() as stack:
            stack.push_async_callback(in_thread, scratch.remove)
            stack.push_async_callback(in_thread, self.replica.close)
            await self._call(open)
            yield

    async def load(self) -> bool:
        """As late as can be, since the target may change. Says if it has rows that amr wrote."""

        def entries() -> Iterator[Entry]:
            for entry in self.replica.entries():
                if gauge[STOP]:
                    raise Halt
                yield entry

        self._has_loaded, gauge = True, new_gauge()
        await self._call(partial(self.diff.load, entries()), gauge)
        while keys := await self._call(self.diff.take_lost):
            await self.replica.forget(keys)
        return bool(await self._call(self.diff.has_written))

    async def upsert(self, runs: list[Run], may_recur: bool = False) -> int:
        """Write the rows that differ, once all have been checked. Gives the number of results."""
        stage, store, gauge = self._output.stage, self._output.store, new_gauge()
        runs = await store.fetched(stage, runs)

        def batches() -> Iterator[tuple[Sequence[Any], Sequence[Any]]]:
            for merged in stage.as_inputs(runs):
                merge = merge_of(merged, store.codec, gauge)
                while (batch := take(merge))[0]:
                    yield batch[0], batch[1]

        if not self._has_loaded:
            await self.load()
        if may_recur:  # the keys of earlier calls
            await self._call(self.diff.forget_seen)
        count: int = await self._call(partial(self._compare, batches), gauge)
        await store.release(runs)
        await self.replica.create()
        while entries := await self._call(partial(self.diff.take_changed, stage.eager)):
            self.upserted += await self.replica.upsert(entries)
        return count

    async def delete_the_rest(self) -> None:
        while entries := await self._call(self.diff.take_gone):
            await self.replica.delete(entries)
            self.deleted += len(entries)

    async def _call(self, function: Callable[[], Any], gauge: Gauge | None = None) -> Any:
        try:
            return await self.replica.interruptibly(function, gauge)
        except sqlite3.Error as error:
            raise Error(f"a temporary file cannot be written: {error}; pass temp_dir=") from error

    def _compare(self, batches: Batches) -> int:
        output, shape, replica = self._output, self._shape, self.replica
        if output.scheduler.tally.yielded:
            shape = shape._replace(several=True)
        if not (shape := shape.settled(batches())).repeats:
            self._shape = shape  # later rows may show the same, but not the opposite
        survey, count = Survey(shape.header), 0
        for batch in batches():
            keys, cells = shape.spread(*batch)
            count += len(batch[0])
            if keys:
                survey.add_types(keys, shape.rows(keys, cells))
        if count:
            if missing := [name for name in replica.key if name not in survey.fields]:
                found = brief(list(survey.fields))
                raise Error(f"key= names {missing[0]!r}, but the rows' columns are {found}")
            replica.fit(survey, has_all_columns=bool(shape.columns) or not output.stage.eager)
        for batch in batches():
            keys, cells = shape.spread(*batch)
            for start in range(0, len(keys), BATCH):
                rows = shape.rows(keys[start : start + BATCH], cells[start : start + BATCH])
                self.diff.compare(list(map(self._entry, rows)), replica)
        return count

    def _entry(self, row: Row) -> Entry:
        try:
            stored = self.replica.stored(row)
            return Entry(self.replica.key_of(stored), stored, digest_of(stored))
        except (TypeError, ValueError) as error:
            reason = str(error).partition(";")[0]  # the rest is advice for files
            message = f"its row cannot be stored: {reason}; convert that value in the job"
            raise Error(message, key=self.replica.key_value(row)) from error
