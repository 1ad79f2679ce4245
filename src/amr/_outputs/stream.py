"""Results as an async generator."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from itertools import islice
from typing import Any, Self, TypeVar

from amr._base.waits import load
from amr._observers.ledger import Ledger
from amr._plan import Plan
from amr._stats.stats import Stats

K = TypeVar("K")
R = TypeVar("R")

_TURN = 1024  # pairs after which others get the loop, even if the consumer never waits


class Stream(AsyncGenerator[tuple[K, R], None]):
    """The `(key, value)` pairs of a job, which starts when the first is asked for.

    As an async context manager it stops the job on exit: the form to use with `break`. Without
    that, the job is stopped once the stream is dropped. Cancelling a read stops it too.
    """

    def __init__(self, plan: Plan) -> None:
        self._ledger = Ledger(plan)
        # It must not refer back, or dropping us would not close it.
        self._pairs = _pairs(plan, self._ledger)

    @property
    def stats(self) -> Stats:
        """The totals so far; final once the stream has ended."""
        return self._ledger.stats

    def __anext__(self) -> Coroutine[Any, Any, tuple[K, R]]:
        return self._pairs.__anext__()

    def asend(self, value: None) -> Coroutine[Any, Any, tuple[K, R]]:
        return self._pairs.asend(value)

    def athrow(self, *error: Any) -> Coroutine[Any, Any, tuple[K, R]]:
        return self._pairs.athrow(*error)

    def aclose(self) -> Coroutine[Any, Any, None]:
        return self._pairs.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


async def _pairs(plan: Plan, ledger: Ledger) -> AsyncGenerator[tuple[Any, Any], None]:
    await load("amr._engine.driver", "amr._outputs.decoding")
    from amr._engine.driver import Driver
    from amr._outputs.decoding import Queued

    output = Queued()
    driver, batches = Driver(plan, output, ledger), output.batches
    driver.task.add_done_callback(lambda _: batches.put_nowait(None))
    try:
        while (batch := await batches.get()) is not None:
            batches.task_done()
            pairs = zip(batch.keys, batch.values, strict=True)
            for _ in range(0, len(batch.keys), _TURN):
                for pair in islice(pairs, _TURN):
                    yield pair
                await asyncio.sleep(0)
        await driver.wait()
    finally:
        await driver.stop()
