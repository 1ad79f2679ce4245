"""From events to the history that `Stats.explain` and `Stats.timeline` show."""

import time

from amr._base.functions import is_async
from amr._base.machine import cores
from amr._base.waits import has_gil
from amr._fields.fields import By
from amr._folds.fold import Fold
from amr._formats.registry import options_of
from amr._kernel.accumulators import accumulators_of, layout_of
from amr._observers.events import Began, Event, Mishap, Observer, Spilled, Worked
from amr._operators.column_steps import obstacle
from amr._operators.task import MapFeed, MapFiles, Reduce, ReduceAll, SurveyPiece
from amr._plan import Plan, Stage
from amr._stats.history import CALLER, History, Interval, Phase, Track
from amr._stats.stats import Stats

_LONGEST_NAME = 60


class Recorder(Observer):
    def __init__(self, plan: Plan, workers: list[int], stats: Stats) -> None:
        self._histories = [_history(stage, workers[stage.number]) for stage in plan.stages]
        for of_stage, history in zip(stats.stages, self._histories, strict=True):
            of_stage._history = history
        self._origin, self._loop_cpu = time.perf_counter(), [0.0] * len(plan.stages)

    def notify(self, event: Event) -> None:
        history = self._histories[event.stage]
        if isinstance(event, Began):
            began = event.at - self._origin
            history.phases.append(Phase(event.phase, began, began))
            self._loop_cpu[event.stage] = time.thread_time()
        if not history.phases:
            return
        phase = history.phases[-1]
        match event:
            case Worked(task=None):
                return
            case Worked():
                self._worked(history, phase, event)
            case Mishap():
                self._mark(history, event.worker, event.kind, event.at)
            case Spilled():
                self._mark(history, CALLER, "spill", event.at, amount=event.size)
        at = event.ended if isinstance(event, Worked) else event.at
        phase.ended = max(phase.ended, at - self._origin)
        phase.loop_cpu = time.thread_time() - self._loop_cpu[event.stage]

    def _worked(self, history: History, phase: Phase, event: Worked) -> None:
        task, tally, lane = event.task, event.tally, event.worker
        assert task is not None
        if isinstance(task.action, MapFeed | ReduceAll):
            lane, phase.on_loop = CALLER, True
            phase.crowded += tally.crowded
        else:
            phase.tasks += 1
            phase.busy += event.busy
            phase.cpu += event.cpu
            phase.runs += event.runs
            phase.longest = max(phase.longest, event.busy)
        if tally.off_columns:
            history.off_columns += tally.off_columns
            history.why_off = history.why_off or tally.why_off
        if isinstance(task.action, Reduce):
            history.shuffled += task.size
            history.largest = max(history.largest, (task.size, task.action.partition))
            history.could_fold &= not tally.yielded
        began, ended = event.began - self._origin, event.ended - self._origin
        bar = Interval(
            began, ended, 1, event.busy, tally.records or tally.keys, _label(task.action)
        )
        history.bars.add(Track(history.stage, lane, phase.name), bar)
        if tally.retried:
            self._mark(history, lane, "retry", event.ended, tally.retried)
        if tally.spilled:
            self._mark(history, lane, "spill", event.ended, amount=tally.spilled)

    def _mark(
        self, history: History, lane: int, kind: str, at: float, times: int = 1, amount: int = 0
    ) -> None:
        at -= self._origin
        history.marks[kind] = history.marks.get(kind, 0) + times
        history.bars.add(Track(history.stage, lane, kind), Interval(at, at, times, amount=amount))


def _history(stage: Stage, workers: int) -> History:
    step, shares_gil = stage.step, stage.settings.place == "threads" and has_gil()
    names = step.names.values()
    plain_mapper = step.mapper is not None and not is_async(step.mapper)
    plain_reducer = step.reducer is not None and not is_async(step.reducer)
    has_fields = "types" in options_of(step.reading.format) and not step.reading.located
    built_in = step.combiner is not None and all(
        accumulator.native for accumulator in accumulators_of(layout_of(step.combiner))
    )
    return History(
        stage=stage.number,
        functions=", ".join(map(_short, names)),
        workers=workers,
        cores=cores(),
        partitions=step.partitions,
        shares_gil=shares_gil and (step.fields is None or bool(obstacle(step))),
        concurrency=step.concurrency if isinstance(step.concurrency, int) else None,
        combines=step.combiner is not None,
        could_fold=plain_reducer
        and step.mapper is not None
        and not (isinstance(step.reducer, Fold) or step.sort_key or step.tree),
        why_off=(isinstance(step.mapper, By) and step.reducer and obstacle(step)) or "",
        could_use_by=has_fields and built_in and plain_mapper and not isinstance(step.mapper, By),
    )


def _label(action: object) -> str:
    match action:
        case MapFiles([first, *more]):
            return _short(first.file.name) + (f" and {len(more):,} more" if more else "")
        case SurveyPiece(piece):
            return f"finding records in {_short(piece.file.name)}"
        case Reduce(partition):
            return f"partition {partition}"
    return ""


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
