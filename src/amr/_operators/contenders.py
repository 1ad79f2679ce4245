"""`TopK`, and `Min` and `Max` with a `key` that is a field, on the column path.

Such a fold keeps a few records for each key and forgets the rest. So the kernel first finds a
block's contenders: the rows that are the best of their key in that block. Those are mapped as
records, in their turn, and these folds pass over every other row.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from amr._fields.columns import Column
from amr._fields.fields import Field
from amr._folds.basic import Count
from amr._folds.ranking import Max
from amr._kernel import compiled_kernel
from amr._kernel.accumulators import Accumulator, accumulators_of, layout_of
from amr._operators.guard import Guard


def contenders(
    ranked: Iterable[Accumulator],
    keys: Sequence[Column],
    named: Mapping[Field, Column],
    count: int,
    unusual: Sequence[int],
    guard: Guard,
) -> list[int] | None:
    """The rows to map as records, the `unusual` included; or None for all."""
    if guard.step.max_errors != 0 or guard.step.endless:
        return None  # a contender could be skipped, or be late, after it had beaten other rows
    rows, codec = set(unusual), guard.codec
    for it in ranked:
        assert it.rank is not None
        (rank,), (present,) = (
            accumulators_of(layout_of(f)) for f in (Max(it.rank), Count(it.field))
        )
        readers = replace(rank, decimal=it.decimal), present
        values = named[it.rank], None if it.field is None else named[it.field]
        found = compiled_kernel.contenders(
            readers, codec, keys, values, count, unusual, it.size or 1, it.least
        )
        if found is None:
            return None
        rows.update(found)
    return sorted(rows)
