"""From events to `Stats`."""

from functools import partial
from itertools import chain

from amr._base.counters import add_counts
from amr._base.errors import Error, by_place
from amr._executors.loop.budget import Spending
from amr._kernel.codec import Codec
from amr._observers.events import Began, Ended, Event, Mishap, Observer, Spilled, Worked
from amr._operators.failures import Failures
from amr._operators.tally import COUNTS, Tally
from amr._plan import Plan
from amr._stats.stats import Stats

_ERRORS_KEPT = 10_000


class Ledger(Observer):
    def __init__(self, plan: Plan) -> None:
        self.codec = Codec()  # the job's; it outlives the job, to unpack errors
        self.tallies = [Tally() for _ in plan.stages]
        self.spending = Spending(plan.limits, self.tallies)
        self._stats = Stats(stages=[Stats() for _ in plan.stages], is_sample=plan.is_sample)
        self._began: dict[int, Began] = {}  # the latest phase of each stage
        self._stages, self._may_be_endless = plan.stages, False

    def notify(self, event: Event) -> None:
        tally, began = self.tallies[event.stage], self._began.get(event.stage)
        stage = self._stages[event.stage]
        match event:
            case Worked() if began and began.phase == "write":
                tally.retried += event.tally.retried  # its keys have been counted
            case Worked():
                tally.add(event.tally, self.codec)
                if self._may_be_endless and stage.awaited:
                    tally.failures.keep_latest(_ERRORS_KEPT)
            case Mishap():
                tally.retried += event.kind != "timeout"  # which is the policy's to count
            case Spilled():
                tally.spilled += event.size
            case Began():
                self._began[event.stage] = event
                unmeasured = event.total_records is None and event.total_bytes is None
                self._may_be_endless |= unmeasured and stage.awaited and not stage.parents
            case Ended() if began:
                self._stats.stages[event.stage].seconds[event.phase] = event.at - began.at

    @property
    def stats(self) -> Stats:
        """The totals so far. It is always the same object."""
        total, stages = self._stats, self._stats.stages
        total.seconds, total.counters, total.spent = {}, {}, {}
        for stats, tally in zip(stages, self.tallies, strict=True):
            for name in COUNTS:
                setattr(stats, name, getattr(tally, name))
            stats.counters, stats.spent = tally.counters, tally.spent
            add_counts(total.seconds, stats.seconds)
            add_counts(total.counters, stats.counters)
            add_counts(total.spent, stats.spent)
            if stats.failed != tally.failures.count:
                stats.failed = tally.failures.count
                stats._defer_errors(partial(_in_order, tally.failures, self.codec))
                total._defer_errors(lambda: list(chain(*(each.errors for each in stages))))
        for name in (*COUNTS, "failed"):
            setattr(total, name, sum(getattr(stats, name) for stats in stages))
        total.keys = stages[-1].keys
        return total


def _in_order(failures: Failures, codec: Codec) -> list[Error]:
    return sorted(failures.unpack(codec), key=by_place)  # they came as tasks ended
