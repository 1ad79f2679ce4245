"""Adopting the splits of one stage. One that would now give a wrong answer is mapped again."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from amr._base.errors import Halt
from amr._base.gauge import new_gauge
from amr._checkpoint.archive import runs_in
from amr._checkpoint.migration import format2, quantiles
from amr._checkpoint.migration.format1.describe import built_in
from amr._checkpoint.migration.format1.entries import Splits1
from amr._checkpoint.migration.guesses import Guesses
from amr._checkpoint.pickles import Unloadable
from amr._checkpoint.work import Work
from amr._fields.instants import SECOND
from amr._fields.numbers import is_nan
from amr._folds.fold import Fold
from amr._formats.folders import folder_columns
from amr._formats.registry import reader_for
from amr._formats.splits import Piece
from amr._kernel.accumulators import Row, accumulators_of, layout_of
from amr._model.sources import Reading
from amr._operators.folding import FailedState
from amr._operators.program import Step
from amr._operators.task import Outcome
from amr._runs.merging import merge_of
from amr._runs.runs import Run, read_pages
from amr._storage.opening import InputFile

_MOST_SECONDS = 10**11  # format 2 took larger numbers for seconds too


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
            if file in self._done or (entry := self._work.archive.load(file, version)) is None:
                continue
            try:
                _check_records(piece, self._step.reading)
                saved = self._work.pickles.unpack(entry[0], True, format2.STAND_INS)
                runs = runs_in(entry[1], saved["runs"])
                if version == 1:
                    self._to_format_2(saved, runs, piece.file.name)
                runs = self._to_format_3(saved, runs)
            except Unloadable as error:
                self._work.archive.report(f"a split of {piece.file.name}", str(error))
                self._done.add(file)
                continue
            outcome = restore(saved, runs)._replace(reads=self._guesses.reads())
            if save(piece, outcome):
                self._done.add(file)
            return outcome
        return None

    def _to_format_2(self, saved: dict[str, Any], runs: list[Run], shown: str) -> None:
        saved["errors"] = [
            (message.replace(path, shown), {"path": shown, "line": line})
            for message, path, line in saved["errors"]
        ]
        if (fold := self._step.combiner) is not None and _met_nan(fold, self._states(runs)):
            raise Unloadable("a NaN may have misled its fold")

    def _to_format_3(self, saved: dict[str, Any], runs: list[Run]) -> list[Run]:
        """`saved`, its description, is changed in place."""
        skipped = any("there is no field" in message for message, _ in saved["errors"])
        if skipped and format2.counts_json(self._step.mapper):
            raise Unloadable("it skipped records that count now")
        # pandas' `NaT` was one key with NaN, and not with `None`.
        if any(b"tslibs.nattype" in page for run in runs for page in read_pages(run, new_gauge())):
            raise Unloadable("a key may be NaT")
        if (fold := self._step.combiner) is not None:
            runs = quantiles.converted(runs, fold, self._work.pickles.codec, sketches=False)
            if _added_floats(fold, self._states(runs)):
                raise Unloadable("it may have added decimal text as floats")
        if times := saved.pop("times", None):
            if times.late:  # as it did even where the input had an end
                raise Unloadable("it left out records as late")
            if abs(times.latest) >= _MOST_SECONDS * SECOND:
                raise Unloadable("it took milliseconds for seconds")
            saved["time_form"] = times.form
        return runs

    def _states(self, runs: list[Run]) -> Iterator[Any]:
        for run in runs:
            for _, states in merge_of([run], self._work.pickles.codec, new_gauge()):
                yield from states


def _met_nan(fold: Any, states: Iterator[Any]) -> bool:
    """`Min`, `Max` and `TopK` were thrown by a NaN, which then stayed in their states."""
    if (kind := built_in(fold)) not in ("Min", "Max", "TopK"):
        return False
    key = format2.arguments(fold)[1] if kind == "TopK" else None
    for state in states:
        with suppress(Exception):  # if the key fails now, it will in the mapper too
            if not _has_nan(state if key is None else list(map(key, state))):
                continue
        return True
    return False


def _has_nan(value: Any) -> bool:
    return any(map(_has_nan, value)) if isinstance(value, list | tuple) else is_nan(value)


def _added_floats(fold: Fold[Any], states: Iterator[Any]) -> bool:
    """Sums of a field added decimal text as floats, and so rounded at each step.

    A float does not show whether it came from text. The states must have today's cells.
    """
    cells = accumulators_of(layout := layout_of(fold))
    sums = [
        at for at, it in enumerate(cells) if it.native in ("sum", "mean") and it.field is not None
    ]
    for state in states if sums else ():
        if isinstance(state, FailedState):
            continue
        row = state if isinstance(layout, Row) else [state]
        totals = (row[at][0] if cells[at].native == "mean" else row[at] for at in sums)
        if float in map(type, totals):
            return True
    return False


def _check_records(piece: Piece, reading: Reading) -> None:
    """A table's bytes may have given other records. To tell, it is read, which is done once."""
    if reading.format in ("csv", "jsonl", "parquet") and folder_columns(piece.file.name, reading):
        raise Unloadable("its folders are columns now")
    if reading.format not in ("csv", "parquet"):
        return
    try:
        if _shapes(piece, reading, is_old=False) != _shapes(piece, reading, is_old=True):
            raise Unloadable("it repeats its header, or a column has another name now")
    except Halt as refusal:
        raise Unloadable(str(refusal.error)) from None


def _shapes(piece: Piece, reading: Reading, is_old: bool) -> list[tuple[int, list[str]]]:
    """The number of records in each block, and their fields. One block of Parquet shows all."""
    reading = reading._replace(located=False, named=() if is_old else reading.named)
    shapes, is_csv = [], reading.format == "csv"
    with closing(reader_for(reading).read(piece, new_gauge())) as blocks:
        for block in islice(blocks, None if is_csv else 1):
            # Given its names, the reader takes no row for a header.
            how = reading._replace(names=block.header.names) if is_csv and is_old else reading
            records = reader_for(how).records(block, lambda error: None).records
            names = list(records[0]) if records else []
            unnamed = [it for at, it in enumerate(names, 1) if it == f"column_{at}"]
            if is_old and is_csv and not reading.names and len(unnamed) == 1:
                names[names.index(*unnamed)] = ""
            shapes.append((len(records), names))
    return shapes
