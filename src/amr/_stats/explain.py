"""A job in a few lines of text."""

from collections import Counter
from collections.abc import Iterator

from amr._stats.advice import advise
from amr._stats.history import History, Phase, extent
from amr._stats.stats import Stats
from amr._stats.words import counted, duration, phase_name, size

_MOST_PHASES = 8


def headline(totals: Stats, seconds: float) -> str:
    read = counted(totals.records, "record") + (f" ({size(totals.bytes)})" if totals.bytes else "")
    made = counted(totals.keys, "key") if totals.keys else counted(totals.pairs, "pair")
    return f"{read} → {made} in {duration(seconds)}"


def explain(totals: Stats) -> str:
    stages = [(each, each._history) for each in totals.stages or [totals] if each._history]
    histories = totals._histories()
    began, ended = extent(histories)
    seconds = ended - began or sum(totals.seconds.values())
    rows = [*_phases(histories, seconds), *_partition(histories), *_mishaps(totals, histories)]
    rows += _columns(stages)
    if advice := advise(stages, seconds):
        rows.append(("advice", advice))
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([headline(totals, seconds), *(f"{a:{width}}  {b}" for a, b in rows)])


def _phases(histories: list[History], seconds: float) -> Iterator[tuple[str, str]]:
    phases = [(history, phase) for history in histories for phase in history.phases]
    phases.sort(key=lambda pair: -pair[1].seconds)
    for history, phase in sorted(phases[:_MOST_PHASES], key=lambda pair: pair[1].began):
        figures = f"{duration(phase.seconds):>8} {phase.seconds / (seconds or 1):4.0%}"
        name = phase_name(history, phase, len(histories))
        yield name, f"{figures}  {_use(phase, history.workers)}".rstrip()
    if rest := [phase.seconds for _, phase in phases[_MOST_PHASES:]]:
        share = sum(rest) / (seconds or 1)
        yield "other", f"{duration(sum(rest)):>8} {share:4.0%}  {counted(len(rest), 'phase')}"


def _use(phase: Phase, workers: int) -> str:
    if phase.seconds <= 0:
        return ""
    if phase.on_loop:
        return f"async calls; the loop was {min(phase.loop_cpu / phase.seconds, 1):.0%} busy"
    if not phase.tasks:
        return ""
    busy = min(phase.busy / phase.seconds / workers, 1)
    return (
        f"{counted(phase.tasks, 'task')}; {counted(workers, 'worker')} {busy:.0%} busy, "
        f"using {phase.cpu / phase.seconds:.1f} cores"
    )


def _partition(histories: list[History]) -> Iterator[tuple[str, str]]:
    history = max(histories, key=lambda history: history.largest, default=None)
    if history is not None and history.shuffled:
        largest, number = history.largest
        where = f" in stage {history.stage + 1}" if len(histories) > 1 else ""
        share = f"{largest / history.shuffled:.0%} of {size(history.shuffled)}"
        yield "largest", f"partition {number} of {history.partitions}{where}, with {share}"


def _columns(stages: list[tuple[Stats, History]]) -> Iterator[tuple[str, str]]:
    for stats, history in stages:
        share = min(history.off_columns / (stats.records or 1), 1) or 1
        if history.why_off and stats.records and share >= 0.01:
            where = f" of stage {history.stage + 1}" * (len(stages) > 1)
            yield (
                "slow",
                f"{share:.0%} of the records{where} left the column path: {history.why_off}",
            )


def _mishaps(totals: Stats, histories: list[History]) -> Iterator[tuple[str, str]]:
    marks = sum((Counter(history.marks) for history in histories), Counter[str]())
    if totals.spilled:
        yield "spilled", f"{size(totals.spilled)} to temporary files"
    nouns = {"retry": "call", "timeout": "timeout", "lost": "lost worker", "backup": "backup"}
    if parts := [counted(marks[kind], noun) for kind, noun in nouns.items() if marks[kind]]:
        yield "retried", ", ".join(parts)
    if totals.reused:
        yield "reused", f"{totals.reused:,} from the checkpoint"
    if totals.late:
        yield "late", f"{counted(totals.late, 'pair')} came after a window had closed"
    if totals.failed:
        yield "skipped", f"{totals.failed:,} that failed"
