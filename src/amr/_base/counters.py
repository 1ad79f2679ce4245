"""Counters that user code adds to."""

from collections.abc import Collection, Mapping
from contextvars import ContextVar

from amr._base.errors import Error, Halt

ONLY_ASYNC = (
    "budget= can only hold back async calls; make it an `async def` function, "
    "which can await asyncio.to_thread"
)

# Each attempt counts into a dict of its own, which is kept only if the attempt is.
current_counters: ContextVar[dict[str, float]] = ContextVar("amr.counters")
# In a task of plain calls, whose counts come too late to stop it: the counters that have a budget.
budgeted_counters: ContextVar[Collection[str]] = ContextVar("amr.budgeted", default=())


def increment(name: str, n: float = 1) -> None:
    """Add `n` to `stats.counters[name]`, once however often the call or its task is tried.

    Outside a job it does nothing, so a mapper that counts can still be called in a test.
    """
    counters = current_counters.get(None)
    if counters is not None:
        if name in budgeted_counters.get():
            raise Halt(Error(f"a plain function counts {name!r}, but {ONLY_ASYNC}"))
        counters[name] = counters.get(name, 0) + n


def add_counts(total: dict[str, float], more: Mapping[str, float]) -> None:
    for name, n in more.items():
        total[name] = total.get(name, 0) + n
