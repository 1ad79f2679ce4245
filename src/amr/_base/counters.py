"""Counters that user code adds to."""

from collections.abc import Mapping
from contextvars import ContextVar

# Each attempt counts into a dict of its own, which is kept only if the attempt is.
current_counters: ContextVar[dict[str, float]] = ContextVar("amr.counters")


def increment(name: str, n: float = 1) -> None:
    """Add `n` to `stats.counters[name]`, once however often the call or its task is tried.

    Outside a job it does nothing, so a mapper that counts can still be called in a test.
    """
    counters = current_counters.get(None)
    if counters is not None:
        counters[name] = counters.get(name, 0) + n


def add_counts(total: dict[str, float], more: Mapping[str, float]) -> None:
    for name, n in more.items():
        total[name] = total.get(name, 0) + n
