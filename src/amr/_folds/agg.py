"""Several folds at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

from amr._base.errors import brief
from amr._folds.base import BuiltIn, ending_of
from amr._folds.fold import Fold
from amr._folds.quantile import Quantile
from amr._kernel.accumulators import Accumulator, Row, accumulators_of, layout_of

_Part = tuple[str, Callable[[Any], Any], int | slice]  # a name, its `finish`, and its accumulators


class Agg(BuiltIn[dict[str, Any]]):
    """A dict with the result of each fold, under its name. Any fold will do, yours included."""

    def __init__(self, /, **folds: Fold[Any]) -> None:
        if not folds:
            raise TypeError('amr.Agg takes folds by name: amr.Agg(n=amr.Count(), ms=amr.Sum("ms"))')
        accumulators: list[Accumulator] = []
        parts: list[_Part] = []
        quantiles: dict[Accumulator | Row, int] = {}  # those of one field share their accumulators
        for name, fold in folds.items():
            if not isinstance(fold, Fold):
                raise TypeError(
                    f"amr.Agg takes folds, such as {name}=amr.Count() or an amr.Fold, "
                    f"not {name}={brief(fold)}"
                )
            layout, start = layout_of(fold), len(accumulators)
            own = accumulators_of(layout)
            if isinstance(fold, Quantile) and layout is fold.add:
                start = quantiles.setdefault(layout, start)
            if start == len(accumulators):
                accumulators += own
            index = slice(start, start + len(own)) if isinstance(layout, Row) else start
            parts.append((name, fold.finish, index))
        self._define(tuple(folds.items()), Row(tuple(accumulators)), partial(_finish, parts))

    @property
    def folds(self) -> dict[str, Fold[Any]]:
        return dict(self._arguments)

    def __repr__(self) -> str:
        return f"amr.Agg({', '.join(f'{name}={fold!r}' for name, fold in self._arguments)})"


def _finish(parts: list[_Part], states: list[Any]) -> dict[str, Any]:
    return {name: finish(states[index]) for name, finish, index in parts}


def endings_of(fold: Fold[Any]) -> tuple[list[str | None], list[str]]:
    """How each accumulator is finished, where the kernel knows; and their names under `Agg`."""
    finish = fold.finish
    if not isinstance(layout_of(fold), Row):
        return [ending_of(finish)], []
    if not isinstance(finish, partial) or finish.func is not _finish:
        return [None], []
    parts: list[_Part] = finish.args[0]
    endings = [ending_of(end) if index == at else None for at, (_, end, index) in enumerate(parts)]
    return endings, [name for name, _, _ in parts]
