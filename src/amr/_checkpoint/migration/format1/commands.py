"""The jobs of `amr wordcount` and `amr count` as format 1 knew them. This must not change.

Today's give the same states by other code. The three mappers here are never called: an entry's
name is made from their bytecode, which only the running Python can give.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from amr._base.identity import KNOWN
from amr._folds.basic import Count, Sum
from amr._operators.program import Step

words_in: Any = None  # of these, the bytecode has only the names
cell: Any = None
_pick: Any = None
FieldError: Any = None


def as_released(step: Step) -> Step:
    """Any other job is as it was."""
    mapper: Any = step.mapper
    function = mapper.func if isinstance(mapper, partial) else type(mapper)
    name = KNOWN[function][0] if function in KNOWN else ""
    if name == "count_words":
        return step._replace(mapper=partial(_count_words, *mapper.args), batch=None)
    if not (name or step.reading.called) or type(step.combiner) is not Count:
        return step
    (field,) = mapper.fields
    if name == "ByPosition":
        former = partial(_count_position, int(field), mapper.delimiter)
    else:
        former = partial(_count_field, field)
    return step._replace(mapper=former, combiner=Sum(), reading=step.reading._replace(called=()))


def _count_words(lower: bool, line: str) -> Iterator[tuple[str, int]]:
    for word in words_in(line, lower):
        yield word, 1


def _count_position(position: int, delimiter: str | None, line: str) -> list[tuple[str, int]]:
    if not line.strip():
        return []
    fields = line.split(delimiter)
    if position > len(fields):
        raise FieldError(f"there is no field {position}; the line has {len(fields)}")
    return [(fields[position - 1], 1)]


def _count_field(field: str, record: Any) -> list[tuple[Any, int]]:
    value = _pick(field, record)
    return [(cell(value) if isinstance(value, (bool, list, dict)) else value, 1)]
