"""An async mapper: records from a feed, calls on the loop, and pairs into the same kernel."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from itertools import count
from typing import Any

from amr._engine.context import Context
from amr._engine.feeds import Feed
from amr._engine.partitions import Receiver
from amr._executors.loop.calls import Call, Caller
from amr._kernel import kernel
from amr._model.errors import Error
from amr._model.gauge import new_gauge
from amr._model.stats import tolerate
from amr._observers.progress import Phase
from amr._operators.guard import FAILED
from amr._operators.mapping import Calls, MapOutput, as_calls
from amr._plan.plan import Stage
from amr._readers.records import Chunk
from amr._waiting import in_thread

Pairs = list[tuple[Any, Any]]


async def map_on_loop(
    context: Context, stage: Stage, feed: Feed, phase: Phase, receive: Receiver, prompt: bool
) -> None:
    step, codec, mapper = (
        context.runtime.program.steps[stage.number],
        context.codec,
        stage.job.mapper,
    )
    assert mapper is not None
    output, gauge, numbers = MapOutput(step, context.runtime), new_gauge(), count()

    async def attempt(record: Any) -> Pairs:
        capture = kernel.Capture(codec, step.keyed, step.sort_key)
        result = mapper(record)
        if not isinstance(result, AsyncGenerator):
            capture.extend(await result, gauge)
            return capture.held
        async with aclosing(result):
            async for pair in result:
                capture.extend([pair], gauge)
                if capture.pairs % 1024 == 0:  # it need never have waited for anything
                    await asyncio.sleep(0)
        return capture.held

    def parse(chunks: list[Chunk]) -> tuple[list[Calls], list[Error]]:
        errors: list[Error] = []
        return list(as_calls(chunks, step, errors.append)), errors

    async def next_calls(wanted: int) -> list[Call] | None:
        if not (chunks := await feed.take(wanted * (step.batch or 1))):
            return None
        is_text = step.reading.format in ("jsonl", "csv")
        groups, errors = await in_thread(parse, chunks) if is_text else parse(chunks)
        for error in errors:
            tolerate(stage.stats, error, step.max_errors)
        return [
            Call(
                partial(attempt, record),
                partial(group.place, index),
                partial(kernel.encode_value, record, codec),
                tag=len(record) if step.batch else 1,
            )
            for group in groups
            for index, record in enumerate(group.arguments)
        ]

    def store(results: list[Pairs], flush: bool) -> None:
        for pairs in results:
            output.sink.extend(pairs, gauge)
        if flush:
            output.flush()

    async def commit(done: list[tuple[int, Pairs]], last: bool = False) -> None:
        results = [pairs for _, pairs in done if pairs is not FAILED]
        await in_thread(store, results, prompt or last, gauge=gauge)
        records = sum(records for records, _ in done)
        phase.advance(records, 0)
        stage.stats.records += records
        stage.stats.pairs = output.sink.pairs
        if output.spool.runs:
            runs, spilled = output.spool.hand_over()
            stage.stats.spilled += spilled
            await receive(next(numbers), runs)

    await Caller[Pairs](context, stage, "mapper", in_order=True).run(next_calls, commit)
    await commit([], last=True)
