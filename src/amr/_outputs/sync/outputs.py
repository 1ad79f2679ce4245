"""When a target is written: at the job's end or, over followed input, as results come."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from amr._base.waits import in_thread, load, task_group
from amr._engine.driver import drive
from amr._engine.live.reducers import Reducers
from amr._engine.output import Output
from amr._engine.partitions import Partitions
from amr._formats.follow.tail import Tail
from amr._model.target import SqlTable, Target
from amr._outputs.saving import Closing
from amr._outputs.sync.replica import Replica
from amr._outputs.sync.syncer import Syncer
from amr._outputs.watched import Watched
from amr._plan import Plan
from amr._rows.shape import Shape
from amr._runs.runs import Run
from amr._stats.stats import Stats

_GATHERING = 0.25  # seconds in which a followed fold's changes add up to one write
_PAUSE = 3.0  # and between saves of the offsets, with no fold


async def sync_to(target: SqlTable | Target, plan: Plan, shape: Shape, key: Sequence[str]) -> Stats:
    last = replace(plan.stages[-1], keeps_digests=not isinstance(target, SqlTable))
    plan = replace(plan, stages=(*plan.stages[:-1], last))
    if last.folding and not last.step.endless and set(key) != set(shape.key_names):
        raise ValueError(
            f"a followed fold's rows change, so key= must be the job's: {list(shape.key_names)}"
        )
    syncer = Syncer(await _replica(target, key, plan), shape)
    output = _SyncedView(syncer) if last.folding else _Synced(syncer, plan.is_sample)
    stats = await drive(plan, output)
    stats.upserted, stats.deleted = syncer.upserted, syncer.deleted
    return stats


async def _replica(target: SqlTable | Target, key: Sequence[str], plan: Plan) -> Replica:
    if isinstance(target, SqlTable):
        await load("amr._outputs.sync.sql")
        try:
            from amr._outputs.sync.sql import SqlReplica
        except ModuleNotFoundError as error:
            raise ImportError("amr.sql needs: pip install 'async-mapreduce[sql]'") from error
        return await in_thread(SqlReplica, target, key)
    if plan.settings.checkpoint is None:
        raise ValueError(
            f"amr.sync must remember what it wrote to this {type(target).__name__}, to know what "
            "has changed or gone; pass checkpoint=amr.Checkpoint(folder)"
        )
    await load("amr._outputs.sync.objects")
    from amr._outputs.sync.objects import ObjectReplica

    return ObjectReplica(target, key, os.fspath(plan.settings.checkpoint.folder))


class _Synced(Output):
    def __init__(self, syncer: Syncer, is_sample: bool) -> None:
        self._syncer, self._is_sample = syncer, is_sample

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        async with self._syncer.opened(self):
            yield

    async def take(self, number: int, runs: list[Run]) -> None:
        self.delivered += await self._syncer.upsert(runs)

    async def resume(self, tail: Tail) -> None:
        """A target that has lost its rows can get them again only from the logs."""
        if checkpoints := self.scheduler.checkpoints:
            state = await checkpoints.load_state(self.stage, self._syncer.replica.name)
            self._had_rows = await self._syncer.load()
            if state and (self._had_rows or not state["written"]):
                await in_thread(tail.restore, state["files"])
            self._tail, tail.pause_at = tail, 0

    async def save(self) -> None:
        assert self.scheduler.checkpoints
        state = {"files": self._tail.saved(), "written": self._had_rows or self.delivered > 0}
        await self.scheduler.checkpoints.save_state(self.stage, state)
        self._tail.pause_at = time.monotonic() + _PAUSE

    async def deliver(self, results: Partitions) -> None:
        await super().deliver(results)
        if any(tally.failures.count for tally in self.scheduler.tallies):
            logging.getLogger("amr").warning("sync: records have failed, so no row is deleted")
        elif not self._is_sample:
            await self._syncer.delete_the_rest()


class _SyncedView(Watched):
    """A live view whose one reader is the target. It holds no window that the target has.

    A saved state has every row that the target may lack, and a restart offers them all again.
    """

    def __init__(self, syncer: Syncer) -> None:
        super().__init__(Output.buffer)
        self._syncer = syncer

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        async with self._syncer.opened(self), task_group() as self._group:
            yield

    async def watch(self, reducers: Reducers, tail: Tail | None) -> None:
        self.reader = self._syncer.replica.name
        self.has_lost_windows = not await self._syncer.load()
        await super().watch(reducers, tail)
        if not reducers.open:
            self._group.create_task(self._write_changes())

    async def announce(self, closing: Closing) -> None:
        await self._syncer.upsert(closing.runs)

    async def _write_changes(self) -> None:
        follower = self.follow()
        while True:
            follower.wake.clear()
            await self._syncer.upsert(await self.results(follower), may_recur=True)
            await asyncio.sleep(_GATHERING)
            await follower.wake.wait()
