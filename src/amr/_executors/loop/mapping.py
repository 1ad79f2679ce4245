"""An async mapper: records from a feed, calls on the loop, and pairs into the same kernel."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from functools import partial
from itertools import groupby
from types import CoroutineType, GeneratorType
from typing import Any

from amr._base.errors import Error, Place
from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._executors.executor import Report
from amr._executors.loop.caller import Call, Caller
from amr._executors.loop.in_flight import InFlight
from amr._formats.records import Chunk
from amr._kernel import kernel, messages
from amr._kernel.codec import Codec
from amr._model.retry import Retry
from amr._operators.guard import Guard
from amr._operators.mapping import Pairs
from amr._operators.policy import FAILED
from amr._operators.records import as_calls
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
    pairs, attempt = Pairs(guard, space), partial(_attempt, mapper, codec)

    reading = Guard(step, codec, new_gauge(), {})  # which goes on while pairs are stored
    steps = steps_in_task(reading)

    def listed(calls: Iterable[Chunk]) -> list[Chunk]:
        with reading.counting(), action.noting():
            return list(calls)

    async def next_calls(wanted: int) -> list[Call] | None:
        if not (chunks := await action.feed.take(wanted * (step.batch or 1))):
            return None
        errors: list[Error] = []
        rest = steps.over(chunks, errors.append) if steps else chunks
        parsed = as_calls(rest, step, errors.append)
        if isinstance(chunks[0], Chunk) and not steps:
            groups = list(parsed)
        else:
            groups = await in_thread(listed, parsed, gauge=reading.gauge)
        if steps:
            steps.report(tally := reading.take_tally())
            policy.tally.add(tally, codec)
        for error in errors:
            policy.tolerate(error)
        return [
            _RecordCall(attempt, group, index)
            for group in groups
            for index in range(len(group.records))
        ]

    def feed(good: Done, log: int | None) -> None:
        records, results = [call.record for call, _ in good], (result for _, result in good)
        calls = Chunk(records, lines=good, place_of=lambda it: it[0].place(), log=log)
        pairs.feed(lambda _: next(results), calls)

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
    window = InFlight[Call](caller, in_order, small_calls=not step.batch, eager=action.flow.eager)
    await window.run(next_calls, commit)
    return await part([], flush=True)


class _RecordCall(Call):
    """One object for a record. Closures would be ten, and the collector would stall the loop."""

    __slots__ = "_attempt", "_group", "_index"

    def __init__(self, attempt: Callable[[Any], Awaitable[Any]], group: Chunk, index: int) -> None:
        self._attempt, self._group, self._index = attempt, group, index
        self.record, self.log = group.records[index], group.log
        self.release = self.failed = self.gave_up = self.name = self.names = self.saved = None

    def attempt(self) -> Awaitable[Any]:
        return self._attempt(self.record)

    def place(self) -> Place:
        return self._group.place(self._index)

    def given(self) -> tuple[Any, tuple[()]]:
        return self.record, ()


async def _attempt(mapper: Callable[[Any], Any], codec: Codec, record: Any) -> list[Any]:
    """The call's pairs, which wait for their turn as copies."""
    result = mapper(record)
    if type(result) is CoroutineType or not isinstance(result, AsyncGenerator):
        if (result := await result) is None:
            return []
        if not isinstance(result, (list, GeneratorType)):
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
