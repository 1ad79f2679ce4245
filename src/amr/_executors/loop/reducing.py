"""An async reducer: merged keys from a thread, calls on the loop, and results into runs."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from amr._executors.executor import Report
from amr._executors.loop.caller import FAILED, Call, Caller
from amr._executors.loop.values import AsyncValues
from amr._executors.loop.window import Window
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._model.errors import Place
from amr._model.functions import yields_async
from amr._model.gauge import Gauge
from amr._operators.policy import Policy
from amr._operators.reducing import REREAD
from amr._operators.tally import Tally
from amr._operators.task import Flow, Outcome
from amr._runs.merging import groups, hold, merge_of, values_of
from amr._runs.runs import Run, Space, Spool, delete, files_of
from amr._waiting import in_thread


@dataclass(slots=True)
class _KeyCall(Call):
    key: Any = None
    partition: int = 0


Done = list[tuple[_KeyCall, Any]]


async def reduce_all(
    sides: Sequence[list[Run]],
    flow: Flow,
    caller: Caller,
    space: Space,
    gauge: Gauge,
    report: Report,
) -> Outcome:
    """Each side has one run for each partition. Keys are called in key order, across them all."""
    policy, codec = caller.policy, caller.policy.codec
    merges = await in_thread(lambda: [merge_of(runs, codec, gauge) for runs in sides])
    keys, results = groups(merges), _Results(policy.step.partitions, space, codec)

    def call_for(leader: kernel.Merge, key: Any, values: list[Any]) -> _KeyCall:
        partition = sides[merges.index(leader)][leader.run].partition
        held = hold(merges, values, space, codec)
        paths = files_of(filter(None, held), space.folder)
        return _KeyCall(
            partial(_attempt, policy, key, held),
            partial(Place, key=key),
            lambda: (key, [values_of(run, codec) for run in held]),
            release=partial(in_thread, delete, paths) if paths else None,
            key=key,
            partition=partition,
        )

    def read(wanted: int) -> list[_KeyCall] | None:
        return [call_for(*group) for group in islice(keys, wanted)] or None

    async def part(done: Done, flush: bool) -> Outcome:
        outcome = await in_thread(results.store, done, flush)
        outcome.tally.add(policy.take_tally(), codec)
        outcome.tally.yielded = yields_async(policy.step.reducer)
        return outcome

    async def commit(done: Done) -> None:
        await report(await part(done, flush=flow.eager))

    window = Window[_KeyCall](caller, in_order=flow.in_order or not flow.eager)
    await window.run(lambda wanted: in_thread(read, wanted, gauge=gauge), commit)
    return await part([], flush=True)


async def _attempt(policy: Policy, key: Any, held: list[Run | None]) -> Any:
    assert policy.step.reducer is not None
    sides = [AsyncValues(run, policy.codec) for run in held]
    result = policy.step.reducer(key, *sides)
    if isinstance(result, AsyncGenerator):
        async with aclosing(result):
            result = [item async for item in result]
    else:
        result = await result
    policy.tally.reread |= any(side.restarts >= REREAD for side in sides)
    return kernel.copy_value(result, policy.codec)


class _Results:
    """A writer for each partition."""

    def __init__(self, partitions: int, space: Space, codec: Codec) -> None:
        keep = space.keep // partitions
        self._spools = [Spool(space.folder, keep, True) for _ in range(partitions)]
        self._writers = [kernel.Writer(spool, codec, True) for spool in self._spools]

    def store(self, done: Done, flush: bool) -> Outcome:
        tally, runs = Tally(), []
        for call, result in sorted(done, key=lambda each: kernel.encode_key(each[0].key)):
            if result is not FAILED:
                self._writers[call.partition].add(call.key, result)
                tally.keys += 1
        for partition, spool in enumerate(self._spools if flush else []):
            self._writers[partition].end_run(partition)
            finished, spilled = spool.hand_over()
            runs += finished
            tally.spilled += spilled
        return Outcome(tally, runs)
