"""A plain mapper's output for each split of a file. All of it blocks."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from amr._checkpoint.archive import Archive
from amr._checkpoint.cuts import content_of, cut_at
from amr._checkpoint.editions import Edition
from amr._checkpoint.format1.entries import FormerSplits
from amr._checkpoint.index import Database, Index
from amr._checkpoint.pickles import Pickles
from amr._kernel.codec import Codec
from amr._model.errors import InputError
from amr._model.gauge import new_gauge
from amr._model.sources import Reading
from amr._operators.tally import Tally
from amr._operators.task import Outcome
from amr._readers.lines import LineReader
from amr._readers.reader import reader_for
from amr._readers.splits import Piece
from amr._runs.runs import OnDisk, Run, read_pages
from amr._storage import InputFile, is_remote, is_url

_COUNTED = "records", "pairs", "bytes", "counters", "times", "fields_found", "fields_seen"
_HERE = "\0file\0"  # in a stored message, for the file's name: that of a URL may hold a secret


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _stamp(file: InputFile) -> str:
    return _digest(file.size, file.version)


class _HasSecret(Exception):
    pass


class Splits:
    """Those of one stage. A file with the size and version that it had is trusted unread."""

    def __init__(
        self,
        index: Index,
        archive: Archive,
        edition: Edition,
        reading: Reading,
        pickles: Pickles,
        former: FormerSplits | None,
        codec: Codec,
    ) -> None:
        self._index, self._archive, self._edition, self._reading = index, archive, edition, reading
        self._pickles, self._former, self._codec = pickles, former, codec
        self._contents: dict[tuple[Any, ...], str | None] = {}  # of the pieces being mapped
        self.files: set[tuple[str, str]] = set()  # that this run has read, with their stamps

    def _file(self, file: InputFile) -> str:
        return _digest(self._edition.name, file.name, file.location)

    def _growing(self, file: InputFile) -> LineReader | None:
        """Its reader, if its splits are known by content. A remote file would be fetched twice."""
        reader = reader_for(self._reading)
        if isinstance(reader, LineReader) and reader.can_cut(file) and not is_remote(file.location):
            return reader
        return None

    def cut(self, file: InputFile, size: int) -> list[Piece]:
        """As it was cut before, whatever else has changed, to find its splits."""
        reader, key, stamp = reader_for(self._reading), self._file(file), _stamp(file)
        if not file.version or file.size is None:
            return reader.cut(file, size)
        self.files.add((key, stamp))
        before, edges = None, []
        for row in self._index.read("SELECT stamp, size, edges FROM cuts WHERE file = ?", key):
            with suppress(ValueError, TypeError):  # it is damaged
                before, edges = row[0], sorted({*map(int, json.loads(row[2]))})
                size = max(int(row[1]), 1) if before == stamp else size
        if edges and edges[-1] <= file.size and (growing := self._growing(file)):
            pieces = cut_at(growing, file, edges, size)
        else:
            size = (self._former and self._former.split_size(file)) or size
            pieces = reader.cut(file, size)
        if before != stamp:
            row = key, stamp, size, json.dumps([piece.end for piece in pieces])
            change = "INSERT OR REPLACE INTO cuts VALUES (?, ?, ?, ?)"
            self._index.write(lambda database: database.execute(change, row))
        return pieces

    def _place(self, piece: Piece) -> tuple[Any, ...]:
        return self._file(piece.file), _stamp(piece.file), piece.start, piece.end, piece.line or 0

    def _content(self, piece: Piece) -> str | None:
        place = self._place(piece)
        if not (reader := self._growing(piece.file)):
            return _digest(place)
        where = "file = ? AND stamp = ? AND start = ? AND end = ? AND line = ?"
        for (known,) in self._index.read(f"SELECT content FROM splits WHERE {where}", *place):
            return str(known)
        if (content := content_of(reader, piece)) is not None:
            change = "INSERT OR REPLACE INTO splits VALUES (?, ?, ?, ?, ?, ?)"
            self._index.write(lambda database: database.execute(change, (*place, content)))
        return content

    def load(self, piece: Piece) -> Outcome | None:
        content = self._contents[self._place(piece)] = self._content(piece)
        entry = content and self._archive.load(_digest(self._file(piece.file), content), "split")
        if entry and (saved := self._pickles.unpack(entry[0])) is not None:
            return self._outcome(piece.file, saved, entry[1])
        name = self._former and self._former.name(piece)
        if not self._former or not name or (entry := self._archive.load(name)) is None:
            return None
        saved = self._codec.unpack(entry[0])
        errors = saved["errors"]
        saved["errors"] = [(text.replace(path, _HERE), line, {}) for text, path, line in errors]
        outcome = self._outcome(piece.file, saved, entry[1])
        if not self._former.is_sound(outcome.runs):
            return None
        if self.save(piece, outcome):
            self._archive.adopted(name)
        return outcome

    def _outcome(self, file: InputFile, saved: dict[str, Any], pages: OnDisk) -> Outcome:
        runs, offset = [], pages.offset
        for partition, sizes in saved["runs"]:
            runs.append(Run(partition, OnDisk(pages.path, offset), sizes, []))
            offset += sum(sizes)
        tally = Tally(reused=1, **{name: saved[name] for name in _COUNTED if name in saved})
        for message, line, details in saved["errors"]:
            error = InputError(message.replace(_HERE, file.name))
            vars(error).update(details, path=file.name, line=line)
            tally.failures.add(error, self._codec)
        return Outcome(tally, runs)

    def save(self, piece: Piece, outcome: Outcome) -> bool:
        """Unless user code failed in it: that may go better next time, unlike a bad record."""
        tally, content = outcome.tally, self._contents.get(self._place(piece))
        self._edition.review_if_due()
        if content is None or tally.fold_failed or tally.failures.in_user_code:
            return False
        reader = self._growing(piece.file)
        if _was_touched(piece.file) and not (reader and content == content_of(reader, piece)):
            return False  # the mapper may have seen other bytes than were hashed
        saved = {name: getattr(tally, name) for name in _COUNTED}
        saved["runs"] = [(run.partition, run.sizes) for run in outcome.runs]
        saved["errors"] = [
            (
                str(error).replace(piece.file.name, _HERE),
                error.line,
                {name: value for name, value in vars(error).items() if name != "path"},
            )
            for error in tally.failures.unpack(self._codec)
        ]
        if (description := self._pickles.pack(saved, with_pages=True)) is None:
            return False
        name = _digest(self._file(piece.file), content)
        try:
            self._archive.save(name, "split", description, self._pages(outcome.runs))
        except _HasSecret:
            return False
        return True

    def _pages(self, runs: list[Run]) -> Iterator[bytes]:
        for run in runs:
            for page in read_pages(run, new_gauge()):
                if self._pickles.has_secret(page):
                    raise _HasSecret
                yield page


def _was_touched(file: InputFile) -> bool:
    """Since it was listed. Asking a remote store would cost a request for each split."""
    try:
        return not is_url(file.location) and str(os.stat(file.location).st_mtime_ns) != file.version
    except OSError:
        return True


def forget_other_files(database: Database, files: set[tuple[str, str]]) -> None:
    database.create_function("is_read", 2, lambda *file: file in files)
    for table in "cuts", "splits":
        database.execute(f"DELETE FROM {table} WHERE NOT is_read(file, stamp)")
