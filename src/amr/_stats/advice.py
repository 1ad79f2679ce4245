"""The one change that would help a job most.

Each rule estimates from measurements how many seconds its change would save.
"""

from collections.abc import Iterator

from amr._stats.history import History
from amr._stats.stats import Stats

_LEAST_SECONDS, _LEAST_SHARE = 0.1, 0.1  # of the job, for a saving to be worth a word
_PROCESS_START = 0.3
_LIGHT_RECORD, _LIGHT_VALUE = 4e-6, 1e-6  # CPU seconds, below which a function does next to nothing

Savings = Iterator[tuple[float, str]]


def advise(stages: list[tuple[Stats, History]], seconds: float) -> str | None:
    found = list(_processes([history for _, history in stages]))
    for stats, history in stages:
        where = f" (stage {history.stage + 1})" if len(stages) > 1 else ""
        for rule in _fold, _by, _memory, _concurrency:
            found += [(saving, text + where) for saving, text in rule(stats, history)]
    saving, text = max(found, default=(0, None))
    return text if saving >= max(_LEAST_SECONDS, _LEAST_SHARE * seconds) else None


def _processes(histories: list[History]) -> Savings:
    """Threads that take turns at the GIL keep one core busy between them, and wait for the rest."""
    saving = busy = cpu = 0.0
    for history in histories:
        for phase in history.phases:
            one_core = 0.7 * phase.seconds < phase.cpu < 1.25 * phase.seconds
            if history.shares_gil and one_core and phase.cpu < 0.75 * phase.busy:
                longest = phase.longest * phase.cpu / phase.busy
                saving += phase.cpu - max(phase.cpu / min(history.cores, phase.tasks), longest)
                busy, cpu = busy + phase.busy, cpu + phase.cpu
    if busy:
        why = f"tasks spent {1 - cpu / busy:.0%} of their time waiting for the GIL"
        yield saving - _PROCESS_START, f'use executor="processes": {why}'


def _fold(stats: Stats, history: History) -> Savings:
    """Map tasks spend at least as long storing values as reduce tasks do reading them back."""
    reducing = history.phase("reduce")
    light = reducing.cpu < _LIGHT_VALUE * stats.pairs
    if history.could_fold and light and stats.pairs >= 20 * stats.keys > 0:
        yield (
            2 * reducing.working,
            "if the reducer totals its values, use a fold such as amr.Sum(): "
            f"{stats.pairs:,} pairs were stored and merged for {stats.keys:,} keys",
        )


def _by(stats: Stats, history: History) -> Savings:
    mapping = history.phase("map")
    light = mapping.cpu < _LIGHT_RECORD * stats.records
    if history.could_use_by and light and stats.pairs == stats.records >= 10 * stats.keys:
        yield (
            0.7 * mapping.working,
            "if the mapper only picks fields, use amr.by(key) and name the field in the fold: "
            f"each of {stats.records:,} records became a Python object for one pair",
        )


def _memory(stats: Stats, history: History) -> Savings:
    """A table that is emptied early meets its keys again, and each time stores another state."""
    mapping = history.phase("map")
    fills = mapping.runs // history.partitions
    repeats = stats.pairs >= 4 * stats.keys
    if history.combines and repeats and stats.spilled and fills >= 3 * mapping.tasks > 0:
        yield (
            history.phase("reduce").working * (1 - mapping.tasks / fills),
            f"raise memory=: {mapping.tasks:,} map tasks filled their tables {fills:,} times",
        )


def _concurrency(stats: Stats, history: History) -> Savings:
    """Retries suggest a service that has too many calls already."""
    for phase in history.phases:
        idle = phase.loop_cpu < 0.4 * phase.seconds
        if history.concurrency and idle and phase.crowded > 0 and not stats.retried:
            share = min(phase.crowded / phase.seconds, 1)
            yield (
                phase.crowded / 2 if share > 0.5 else 0,
                f"raise concurrency=, if what you call can take it: for {share:.0%} of "
                f"the {phase.name} phase, more calls were ready than the {history.concurrency:,} "
                "allowed",
            )
