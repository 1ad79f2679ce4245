"""What is done to each old entry, once, in this order."""

from collections.abc import Callable

from amr._checkpoint.migration import counts, keys, logs, quantiles, sums, windows
from amr._checkpoint.migration.stored import OldSplit, OldState

# One that returns a reason has the split mapped again, since it would now give a wrong answer.
SPLITS: list[Callable[[OldSplit], str | None]] = [
    counts.convert_split,
    keys.convert_split,
    quantiles.convert_split,
    sums.convert_split,
    windows.convert_split,
]

# A live state is always resumed, since its input may be gone.
STATES: list[Callable[[OldState], None]] = [
    quantiles.convert_state,
    windows.convert_state,
    logs.convert_state,
]
