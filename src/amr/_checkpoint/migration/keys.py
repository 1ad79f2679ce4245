"""Keys in formats 1 and 2, where pandas' `NaT` was one with NaN, and not with `None`."""

from amr._base.gauge import new_gauge
from amr._checkpoint.migration.stored import OldSplit
from amr._runs.runs import read_pages


def convert_split(old: OldSplit) -> str | None:
    pages = (page for run in old.runs for page in read_pages(run, new_gauge()))
    return "a key may be NaT" if any(b"tslibs.nattype" in page for page in pages) else None
