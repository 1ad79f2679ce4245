"""An async reducer: merged keys from a thread, calls on the loop, and results into runs."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self

from amr._engine.context import Context
from amr._engine.partitions import Receiver
from amr._executors.loop.calls import Call, Caller
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._model.errors import Place
from amr._model.gauge import new_gauge
from amr._observers.progress import Phase
from amr._operators.guard import FAILED
from amr._plan.plan import Stage
from amr._runs.merging import NoValues, groups, hold, merge_of, values_of
from amr._runs.runs import Run, Spool, read_pages
from amr._waiting import in_thread

_END: Any = object()


class AsyncValues:
    """One key's values: an async iterator that is true while values remain."""

    def __init__(self, held: Run | None, codec: Codec) -> None:
        self._held, self._codec = held, codec
        self._pages = iter(()) if held is None else read_pages(held, new_gauge())
        self._pages_left = 0 if held is None else len(held.sizes)
        self._values: Any = NoValues()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while (value := next(self._values, _END)) is _END:
            if self._held is None or not self._pages_left:
                raise StopAsyncIteration
            if not isinstance(self._held.pages, list):
                page = await in_thread(next, self._pages)
            else:
                if self._pages_left < len(self._held.sizes):
                    await asyncio.sleep(0)
                page = next(self._pages)
            self._pages_left -= 1
            self._values = next(kernel.Merge([[page]], self._codec))[1]
        return value

    def __bool__(self) -> bool:
        return bool(self._values) or self._pages_left > 0

    def __iter__(self) -> Any:
        raise TypeError("in an `async def` reducer, write `async for value in values`")


class Group(NamedTuple):
    key: Any
    held: list[Run | None]  # the values of each side


async def reduce_on_loop(
    context: Context,
    stage: Stage,
    sides: list[list[Run]],
    phase: Phase,
    receive: Receiver,
    prompt: bool,
) -> None:
    """Each side has one run for each partition. Keys are called in key order, across them all."""
    runtime, codec, reducer = context.runtime, context.codec, stage.job.reducer
    assert reducer is not None
    merges = await in_thread(lambda: [merge_of(runs, codec, phase.done) for runs in sides])
    keys, numbers = groups(merges), count()
    output = _Output(context, stage)

    async def attempt(group: Group) -> Any:
        result = reducer(group.key, *(AsyncValues(run, codec) for run in group.held))
        if not isinstance(result, AsyncGenerator):
            return kernel.copy_value(await result, codec)
        async with aclosing(result):
            return kernel.copy_value([item async for item in result], codec)

    def read(wanted: int) -> list[Call] | None:
        calls = []
        for leader, key, values in keys:
            partition = sides[merges.index(leader)][leader.run].partition
            group = Group(key, hold(merges, values, runtime))
            identity = partial(_identity, group, codec)
            place, release = (
                partial(Place, key=key),
                partial(context.release, [*filter(None, group.held)]),
            )
            calls.append(Call(partial(attempt, group), place, identity, (key, partition), release))
            if len(calls) == wanted:
                break
        return calls or None

    async def commit(done: list[tuple[tuple[Any, int], Any]], last: bool = False) -> None:
        runs, spilled = await in_thread(output.store, done, prompt or last)
        phase.advance(len(done), 0)
        stage.stats.keys += sum(result is not FAILED for _, result in done)
        stage.stats.spilled += spilled
        if runs:
            await receive(next(numbers), runs)

    caller = Caller[Any](context, stage, "reducer", in_order=stage.settings.ordered or not prompt)
    await caller.run(lambda wanted: in_thread(read, wanted, gauge=phase.done), commit)
    await commit([], last=True)


class _Output:
    """A writer for each partition."""

    def __init__(self, context: Context, stage: Stage) -> None:
        self._space = context.runtime.program.space
        keep = self._space.keep // stage.partitions
        self._spools = [Spool(self._space.folder, keep, True) for _ in range(stage.partitions)]
        self._writers = [kernel.Writer(spool, context.codec, True) for spool in self._spools]

    def store(self, done: list[tuple[tuple[Any, int], Any]], flush: bool) -> tuple[list[Run], int]:
        for (key, partition), result in sorted(
            done, key=lambda call: kernel.encode_key(call[0][0])
        ):
            if result is not FAILED:
                self._writers[partition].add(key, result)
        runs: list[Run] = []
        spilled = 0
        for partition, spool in enumerate(self._spools if flush else []):
            self._writers[partition].end_run(partition)
            finished, size = spool.hand_over()
            runs += finished
            spilled += size
        return runs, spilled


def _identity(group: Group, codec: Codec) -> bytes:
    """Of the values themselves: how they lie in pages depends on the splits."""
    digest = hashlib.blake2b(kernel.encode_value(group.key, codec))
    for run in group.held:
        for value in values_of(run, codec):
            digest.update(b"," + kernel.encode_value(value, codec))
        digest.update(b";")
    return digest.digest()
