"""`budget=`: what a run's calls have counted, and stopping when that is enough."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amr._base.counters import add_counts
from amr._base.errors import BudgetError, Halt
from amr._base.waits import Changes
from amr._operators.tally import Tally


class Limit(NamedTuple):
    counter: str
    most: float
    stages: range  # that of the job it was given to, and those that the job reads


class Spending:
    """Every attempt at an async call, in any stage, lies between `begin` and `end`."""

    def __init__(self, limits: Sequence[Limit], tallies: Sequence[Tally]) -> None:
        self._limits, self._tallies = limits, tallies
        self._reached: Limit | None = None
        self._flying = 0
        self._landed = Changes()

    async def begin(self, stage: int) -> None:
        """If this call may not start, none may. The job halts when those in flight have ended."""
        for limit in self._limits:
            if stage in limit.stages and self._spent(limit) >= limit.most:
                self._reached = self._reached or limit
        if self._reached is None:
            self._flying += 1
            return
        await self._landed.until(lambda: not self._flying)
        counter, most, _ = self._reached
        raise Halt(
            BudgetError(
                f"the budget of {most:,} for {counter!r} is used up: this run has spent "
                f"{self._spent(self._reached):,}. With a checkpoint, another run goes on from "
                "here, and pays for no call again"
            )
        )

    def end(self, stage: int, counters: Mapping[str, float]) -> None:
        if counters:
            add_counts(self._tallies[stage].spent, counters)
        self._flying -= 1
        if self._reached and not self._flying:
            self._landed.tell()

    def _spent(self, limit: Limit) -> float:
        return sum(self._tallies[stage].spent.get(limit.counter, 0) for stage in limit.stages)
