"""The steps up to a source's last `head`, which must see the records in order, in the caller."""

from collections.abc import Callable

from amr._base.gauge import new_gauge
from amr._base.waits import in_thread
from amr._formats.records import Block, Chunk
from amr._kernel.codec import Codec
from amr._model.steps import through_last_head
from amr._operators.guard import Guard
from amr._operators.program import Step
from amr._operators.steps import RowSteps
from amr._operators.tally import Tally
from amr._operators.task import Feed

_MOST_AHEAD = 4096  # records


class HeadFeed:
    """It reads only as many records as could be wanted, unless a `where` is dropping them."""

    def __init__(
        self, feed: Feed, step: Step, codec: Codec, count: Callable[[Tally], None]
    ) -> None:
        self._feed, self._count, self._ahead = feed, count, 1
        self._guard, steps = Guard(step, codec, new_gauge(), {}), step.reading.steps
        self._steps = RowSteps(steps[: through_last_head(steps)], self._guard)

    async def take(self, count: int) -> list[Chunk | Block]:
        while room := self._steps.room:
            wanted = min(count, room)
            if not (blocks := await self._feed.take(max(wanted, self._ahead))):
                break
            kept = await in_thread(self._evaluate, blocks, gauge=self._guard.gauge)
            self._steps.report(tally := self._guard.take_tally())
            self._count(tally)
            if sum(map(len, kept)) < min(wanted, sum(map(len, blocks))):
                self._ahead = min(2 * self._ahead, _MOST_AHEAD)
            if kept:
                return kept
        return []

    def _evaluate(self, blocks: list[Chunk | Block]) -> list[Chunk | Block]:
        with self._guard.counting():
            return [chunk for chunk in self._steps.over(blocks, self._guard.tolerate) if chunk]
