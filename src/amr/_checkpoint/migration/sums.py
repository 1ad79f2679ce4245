"""Sums of a field in format 2, which added decimal text as floats, and so rounded at each step."""

from amr._checkpoint.migration.stored import OldSplit
from amr._kernel.accumulators import Row, accumulators_of, layout_of
from amr._operators.folding import FailedState


def convert_split(old: OldSplit) -> str | None:
    """Its states must have today's cells. A float does not show whether it came from text."""
    if old.step.combiner is None:
        return None
    cells = accumulators_of(layout := layout_of(old.step.combiner))
    sums = [
        at for at, it in enumerate(cells) if it.native in ("sum", "mean") and it.field is not None
    ]
    for state in old.states() if sums else ():
        if isinstance(state, FailedState):
            continue
        row = state if isinstance(layout, Row) else [state]
        totals = (row[at][0] if cells[at].native == "mean" else row[at] for at in sums)
        if float in map(type, totals):
            return "it may have added decimal text as floats"
    return None
