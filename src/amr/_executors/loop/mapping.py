"""An async mapper: records from a feed, calls on the loop, and pairs into the same kernel."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from functools import partial
from itertools import groupby
from types import GeneratorType
from typing import Any

from amr._base.errors import Error
from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._executors.executor import Report
from amr._executors.loop.caller import FAILED, Call, Caller
from amr._executors.loop.in_flight import InFlight
from amr._kernel import kernel, messages
from amr._kernel.codec import Codec
from amr._model.retry import Retry
from amr._operators.guard import Guard
from amr._operators.mapping import Pairs
from amr._operators.records import Calls, as_calls, is_parsed
from amr._operators.steps import steps_in_task
from amr._operators.task import MapFeed, Outcome
from amr._runs.runs import Space

Done = list[tuple[Call, Any]]


async def map_feed(action: MapFeed, caller: Caller, space: Space, report: Report) -> Outcome:
    policy, step, codec = caller.policy, caller.policy.step, caller.policy.codec
    mapper = step.mapper
    assert mapper is not None
    # A pair that the kernel refuses fails its call, which it is too late to try again.
    guard = Guard(step._replace(retry=Retry(0)), codec, new_gauge(), {})
    pairs = Pairs(guard, space)

    reading = Guard(step, codec, new_gauge(), {})  # which goes on while pairs are stored
    steps = steps_in_task(reading)

    def listed(calls: Iterable[Calls]) -> list[Calls]:
        with reading.counting():
            return list(calls)

    async def next_calls(wanted: int) -> list[Call] | None:
        if not (chunks := await action.feed.take(wanted * (step.batch or 1))):
            return None
        errors: list[Error] = []
        rest = steps.over(chunks, errors.append) if steps else chunks
        parsed = as_calls(rest, step, errors.append)
        if is_parsed(chunks[0]) and not steps:
            groups = list(parsed)
        else:
            groups = await in_thread(listed, parsed, gauge=reading.gauge)
        if steps:
            steps.report(tally := reading.take_tally())
            policy.tally.add(tally, codec)
        for error in errors:
            policy.tolerate(error)
        return [
            Call(
                partial(_attempt, mapper, record, codec),
                partial(group.place, index),
                partial(_alone, record),
                record,
                log=group.log,
            )
            for group in groups
            for index, record in enumerate(group.arguments)
        ]

    def feed(good: Done, log: int | None) -> None:
        records, results = [call.record for call, _ in good], (result for _, result in good)
        pairs.feed(lambda _: next(results), Calls(records, lambda at: good[at][0].place(), 0, log))

    def store(done: Done, flush: bool) -> Outcome:
        with guard.counting():
            for log, some in groupby(done, key=lambda pair: pair[0].log):
                feed([(call, result) for call, result in some if result is not FAILED], log)
            if flush:
                pairs.flush()
        guard.tally.records = sum(len(call.record) for call, _ in done) if step.batch else len(done)
        return pairs.hand_over()

    async def part(done: Done, flush: bool) -> Outcome:
        outcome = await in_thread(store, done, flush, gauge=guard.gauge)
        outcome.tally.add(policy.take_tally(), codec)
        return outcome

    async def commit(done: Done) -> None:
        await report(await part(done, flush=action.flow.eager))

    in_order = action.flow.in_order or not action.flow.eager
    # Batches are large, and a feed waits until they are full.
    window = InFlight[Call](caller, in_order, small_calls=not step.batch)
    await window.run(next_calls, commit)
    return await part([], flush=True)


def _alone(record: Any) -> tuple[Any, tuple[()]]:
    return record, ()


async def _attempt(mapper: Callable[[Any], Any], record: Any, codec: Codec) -> list[Any]:
    """The call's pairs, which wait for their turn as copies."""
    result = mapper(record)
    if not isinstance(result, AsyncGenerator):
        if (result := await result) is None:
            return []
        if not isinstance(result, GeneratorType | list):
            messages.check_result(result)
        return [_copy(pair, result, codec) for pair in result]
    held: list[Any] = []
    async with aclosing(result):
        async for pair in result:
            held.append(_copy(pair, held, codec))
            if len(held) % 1024 == 0:  # it need never have waited for anything
                await asyncio.sleep(0)
    return held


def _copy(pair: Any, among: object, codec: Codec) -> Any:
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise messages.not_a_pair(pair, among)
    try:
        return kernel.copy_value((pair[0], pair[1]), codec)
    except Exception:  # the kernel refuses it in turn, unless the fold has no use for the value
        return pair
