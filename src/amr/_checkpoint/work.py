"""What is needed to save the work of one function of one job."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.editions import Edition, Editions
from amr._checkpoint.index import Database, Index
from amr._checkpoint.pickles import Pickles, Unloadable
from amr._checkpoint.reads import SavedReads


@dataclass(frozen=True)
class Work:
    index: Index
    archive: Archive
    editions: Editions
    edition: Edition
    pickles: Pickles
    reads: SavedReads
    job: str  # the same in each run of the job, whatever has been edited. It owns what it saves.

    def answer_in(self, name: bytes, checksum: int, data: object) -> Any:
        """That of a call's row. If it cannot be loaded, this is reported, and it is `None`."""
        try:
            if type(data) is not bytes or zlib.crc32(name + data) != checksum:
                raise Unloadable("it is damaged")
            return self.pickles.unpack(data)
        except Unloadable as error:
            self.archive.report(f"an answer of {self.edition.subject.title}", str(error))
            return None

    def own(self, name: str) -> None:
        self.index.put("owners", name, self.job, on_conflict="IGNORE")

    def keep_only(self, used: set[str], among: Callable[[str], bool]) -> set[str]:
        """Own what was used, and give up the rest. Returns what now has no owner."""

        def change(database: Database) -> set[str]:
            rows = database.execute("SELECT name, job FROM owners").fetchall()
            mine = {name for name, job in rows if job == self.job and among(name)}
            new, unused = ([(it, self.job) for it in some] for some in (used - mine, mine - used))
            database.executemany("INSERT OR IGNORE INTO owners VALUES (?, ?)", new)
            database.executemany("DELETE FROM owners WHERE name = ? AND job = ?", unused)
            return mine - used - {name for name, job in rows if job != self.job}

        return self.index.write(change)
