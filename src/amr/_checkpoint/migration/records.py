"""Splits of tables whose bytes gave other records when formats 1 and 2 were written."""

from contextlib import closing
from itertools import islice

from amr._base.errors import Halt
from amr._base.gauge import new_gauge
from amr._formats.folders import folder_columns
from amr._formats.registry import reader_for
from amr._formats.splits import Piece
from amr._model.sources import Reading


def difference(piece: Piece, reading: Reading) -> str | None:
    """Why it must be mapped again, if it must. Telling takes reading it, which is done once."""
    if reading.format in ("csv", "jsonl", "parquet") and folder_columns(piece.file.name, reading):
        return "its folders are columns now"
    if reading.format not in ("csv", "parquet"):
        return None
    try:
        same = _shapes(piece, reading, is_old=False) == _shapes(piece, reading, is_old=True)
    except Halt as refusal:
        return str(refusal.error)
    return None if same else "it repeats its header, or a column has another name now"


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
