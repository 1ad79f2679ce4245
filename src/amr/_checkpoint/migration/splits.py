"""Adopting the splits of one stage."""

from collections.abc import Callable
from typing import Any

from amr._checkpoint.archive import runs_in
from amr._checkpoint.migration import counts, keys, quantiles, records, sums, windows
from amr._checkpoint.migration.format1.entries import Splits1
from amr._checkpoint.migration.guesses import Guesses
from amr._checkpoint.migration.stored import STAND_INS, OldSplit
from amr._checkpoint.pickles import Unloadable
from amr._checkpoint.work import Work
from amr._formats.splits import Piece
from amr._operators.program import Step
from amr._operators.task import Outcome
from amr._runs.runs import Run
from amr._storage.opening import InputFile

# What is done to each old split, once, in this order. One that returns a reason has the split
# mapped again, since it would now give a wrong answer.
_CONVERSIONS = (
    counts.convert_split,
    keys.convert_split,
    quantiles.convert_split,
    sums.convert_split,
    windows.convert_split,
)


class FormerSplits:
    def __init__(self, work: Work, step: Step, first: Splits1 | None, done: set[str]) -> None:
        self._work, self._step, self._first, self._done = work, step, first, done
        self._guesses = Guesses(work.edition.subject)

    def split_size(self, file: InputFile) -> int | None:
        return self._first.split_size(file) if self._first else None

    def adopt(
        self,
        piece: Piece,
        names: list[str],
        restore: Callable[[dict[str, Any], list[Run]], Outcome],
        save: Callable[[Piece, Outcome], bool],
    ) -> Outcome | None:
        """`names` are those that it would have in format 2."""
        files = [(f"{name}.split", 2) for name in names]
        for file, version in files + ([(self._first.file(piece), 1)] if self._first else []):
            try:
                if file in self._done or (old := self._converted(piece, file, version)) is None:
                    continue
            except Unloadable as error:
                self._work.archive.report(f"a split of {piece.file.name}", str(error))
                self._done.add(file)
                continue
            outcome = restore(old.saved, old.runs)._replace(reads=self._guesses.reads())
            if save(piece, outcome):
                self._done.add(file)
            return outcome
        return None

    def _converted(self, piece: Piece, file: str, version: int) -> OldSplit | None:
        if (entry := self._work.archive.load(file, version)) is None:
            return None
        if reason := records.difference(piece, self._step.reading):
            raise Unloadable(reason)
        saved = self._work.pickles.unpack(entry[0], True, STAND_INS)
        runs = runs_in(entry[1], saved["runs"])
        old = OldSplit(saved, runs, piece.file, self._step, self._work.pickles.codec)
        first = [self._first.convert] if self._first and version == 1 else []
        for convert in *first, *_CONVERSIONS:
            if reason := convert(old):
                raise Unloadable(reason)
        return old
