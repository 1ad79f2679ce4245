"""A reducer on the loop: merged keys from a thread, calls on the loop, and results into runs."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from amr._base.errors import Place
from amr._base.functions import yields_async
from amr._base.gauge import BYTES, Gauge, new_gauge
from amr._base.waits import in_thread
from amr._executors.executor import Report
from amr._executors.loop.caller import Call, Caller
from amr._executors.loop.in_flight import InFlight
from amr._executors.loop.results import Reduced, ResultWriter
from amr._executors.loop.values import AsyncValues
from amr._executors.tree.levels import TreeLevels
from amr._executors.tree.reducing import TreeReducer
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._operators.policy import FAILED, Policy
from amr._operators.reducing import REREAD
from amr._operators.task import Outcome, ReduceAll
from amr._runs.merging import groups, hold, merge_of, values_of
from amr._runs.runs import Run, Space, delete, files_of, total_size


class _Key(NamedTuple):
    key: Any
    partition: int
    held: list[Run | None]  # its values on each side


@dataclass(slots=True, kw_only=True)
class _KeyCall(Call):
    of: _Key


async def reduce_all(
    action: ReduceAll,
    sides: Sequence[list[Run]],
    caller: Caller,
    space: Space,
    progress: Gauge,
    report: Report,
) -> Outcome:
    """Each side has one run for each partition. Keys are called in key order, across them all.

    Reading runs ahead of the calls, so it has a gauge apart from that of `progress`.
    """
    policy, codec, flow, gauge = caller.policy, caller.policy.codec, action.flow, new_gauge()
    keys, results = (
        _keys(sides, space, codec, gauge),
        ResultWriter(policy.step.partitions, space, codec),
    )
    in_order = flow.in_order or not flow.eager

    async def part(reduced: list[Reduced], flush: bool) -> Outcome:
        outcome = await in_thread(results.store, reduced, flush)
        outcome.tally.add(policy.take_tally(), codec)
        outcome.tally.yielded = yields_async(policy.step.reducer)
        return outcome

    async def deliver(reduced: list[Reduced]) -> None:
        await report(await part(reduced, flush=flow.eager))

    if (tree := policy.step.tree) is None:
        await _call_each(keys, caller, in_order, deliver, space, gauge, progress)
    else:
        trees = (
            (TreeLevels(tree, key, values, space, codec, gauge), partition)
            for key, partition, (values,) in keys
            if values
        )
        await TreeReducer(trees, caller, action.combiners, in_order, deliver, gauge, progress).run()
    return await part([], flush=True)


def _keys(sides: Sequence[list[Run]], space: Space, codec: Codec, gauge: Gauge) -> Iterator[_Key]:
    merges = [merge_of(runs, codec, gauge) for runs in sides]
    for leader, key, values in groups(merges):
        partition = sides[merges.index(leader)][leader.run].partition
        yield _Key(key, partition, hold(merges, values, space, codec))


async def _call_each(
    keys: Iterator[_Key],
    caller: Caller,
    in_order: bool,
    deliver: Callable[[list[Reduced]], Awaitable[None]],
    space: Space,
    gauge: Gauge,
    progress: Gauge,
) -> None:
    def call_for(of: _Key) -> _KeyCall:
        paths = files_of(filter(None, of.held), space.folder)
        return _KeyCall(
            partial(_attempt, caller.policy, of.key, of.held),
            partial(Place, key=of.key),
            lambda: (of.key, [values_of(run, caller.policy.codec) for run in of.held]),
            release=partial(in_thread, delete, paths) if paths else None,
            of=of,
        )

    def read(wanted: int) -> list[_KeyCall] | None:
        return list(map(call_for, islice(keys, wanted))) or None

    async def commit(done: list[tuple[_KeyCall, Any]]) -> None:
        progress[BYTES] += total_size(run for call, _ in done for run in call.of.held if run)
        good = ((call.of, result) for call, result in done if result is not FAILED)
        await deliver([Reduced(of.key, of.partition, result) for of, result in good])

    window = InFlight[_KeyCall](caller, in_order)
    await window.run(lambda wanted: in_thread(read, wanted, gauge=gauge), commit)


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
