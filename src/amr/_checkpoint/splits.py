"""A plain mapper's output for each split of a file. All of it blocks."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from amr._base.errors import Halt, InputError
from amr._base.gauge import new_gauge
from amr._base.urls import is_url
from amr._checkpoint.archive import entry_name, runs_in
from amr._checkpoint.index import Database
from amr._checkpoint.migration.splits import FormerSplits
from amr._checkpoint.pickles import Unloadable
from amr._checkpoint.work import Work
from amr._formats.lines import LineReader
from amr._formats.registry import reader_for
from amr._formats.splits import Piece, cut_between, even_ends, whole
from amr._model.sources import Reading
from amr._operators.tally import Tally
from amr._operators.task import Outcome
from amr._runs.runs import Run, read_pages
from amr._storage.fetching import fetch
from amr._storage.opening import InputFile, is_remote
from amr._storage.unreadable import Unreadable

_COUNTED = "records", "pairs", "bytes", "counters", "time_form", "fields_found", "fields_seen"
_SCRAPS = 8  # small splits that may gather at the end of a log before they are mapped as one


class _HasSecret(Exception):
    pass


class Splits:
    """Those of one stage. A file with the size and version that it had is trusted unread."""

    def __init__(self, work: Work, reading: Reading, former: FormerSplits | None) -> None:
        self._index, self._archive, self._edition = work.index, work.archive, work.edition
        self._work, self._pickles, self._reads = work, work.pickles, work.reads
        self._reader, self._former = reader_for(reading), former
        self._used: set[str] = set()  # the entries that this run has loaded or saved
        self._contents: dict[Piece, str | None] = {}  # as they were before they were mapped
        self._files: set[tuple[str, str]] = set()  # that this run has read, with their stamps

    def _known_as(self, file: InputFile) -> tuple[str, str]:
        key = entry_name(self._edition.names[0], file.name, file.location)
        return key, entry_name(file.size, file.version)

    def _growing(self, file: InputFile) -> LineReader | None:
        """Its reader, if its splits are known by content. A remote file would be fetched twice."""
        reader = self._reader
        if isinstance(reader, LineReader) and reader.can_cut(file) and not is_remote(file.location):
            return reader
        return None

    def cut(self, file: InputFile, size: int) -> list[Piece]:
        """As it was cut before, whatever else has changed, to find its splits."""
        key, stamp = self._known_as(file)
        self._files.add((key, stamp))
        before, edges = None, []
        for row in self._index.read("SELECT stamp, size, edges FROM cuts WHERE file = ?", key):
            with suppress(ValueError, TypeError):  # it is damaged
                before, edges = row[0], sorted({*map(int, json.loads(row[2]))})
                size = max(int(row[1]), 1) if before == stamp else size
        if edges and (reader := self._growing(file)) and edges[-1] <= (file.size or 0):
            pieces = _cut_at(reader, file, edges, size)
        else:
            size = (self._former and self._former.split_size(file)) or size
            pieces = self._reader.cut(file, size)
        if before != stamp:
            edges = [piece.end or 0 for piece in pieces]
            self._work.own(key)
            self._index.put("cuts", key, stamp, size, json.dumps(edges))
        return pieces

    def _content(self, piece: Piece) -> str | None:
        key, stamp = self._known_as(piece.file)
        if not (reader := self._growing(piece.file)):
            return entry_name(stamp, piece.start, piece.end)
        place = key, stamp, piece.start, piece.end
        query = "SELECT content FROM splits WHERE file = ? AND stamp = ? AND start = ? AND end = ?"
        for (known,) in self._index.read(query, *place):
            return str(known)
        if (content := _content_of(reader, piece)) is not None:
            self._index.put("splits", *place, content)
        return content

    def _about(self, piece: Piece, numbered: bool) -> tuple[Any, ...]:
        """The number of its first line matters only to located records, and to bad ones."""
        file = piece.file
        return file.name, file.location, self._contents[piece], numbered and piece.line

    def load(self, piece: Piece) -> Outcome | None:
        self._contents[piece] = self._content(piece)
        abouts = [self._about(piece, numbered) for numbered in (False, True)]
        splits = [entry_name(edition, it) for it in abouts for edition in self._edition.names]
        changes: list[str] = []
        for split in dict.fromkeys(splits):
            for (reads,) in self._index.read("SELECT reads FROM outputs WHERE split = ?", split):
                if changed := self._reads.changes(reads):
                    changes = changed
                elif (outcome := self._load(f"{entry_name(split, reads)}.split")) is not None:
                    return outcome
        self._reads.report(changes)
        return self._former.adopt(piece, splits, self._outcome, self.save) if self._former else None

    def _load(self, file: str) -> Outcome | None:
        if (entry := self._archive.load(file)) is None:
            return None
        try:
            saved = self._pickles.unpack(entry[0], with_pages=True)
        except Unloadable as error:
            self._archive.report(file, str(error))
            self._archive.unusable.add(file)
            return None
        self._used.add(file)
        return self._outcome(saved, runs_in(entry[1], saved["runs"]))

    def _outcome(self, saved: dict[str, Any], runs: list[Run]) -> Outcome:
        tally = Tally(**{name: saved[name] for name in _COUNTED if name in saved})
        tally.reused = int(bool(tally.records or saved["errors"]))  # some lie within one line
        for message, details in saved["errors"]:
            vars(error := InputError(message)).update(details)
            tally.failures.add(error, self._pickles.codec)
        return Outcome(tally, runs)

    def save(self, piece: Piece, outcome: Outcome) -> bool:
        """Unless user code failed in it: that may go better next time, unlike a bad record."""
        self._work.editions.review_if_due()
        tally, content = outcome.tally, self._contents[piece]
        if content is None or tally.fold_failed or tally.failures.in_user_code:
            return False
        reader = self._growing(piece.file)
        if _was_touched(piece.file) and not (reader and content == _content_of(reader, piece)):
            return False  # the mapper may have seen other bytes than were hashed
        errors = list(tally.failures.unpack(self._pickles.codec))
        saved = {name: getattr(tally, name) for name in _COUNTED}
        saved["runs"] = [(run.partition, run.sizes) for run in outcome.runs]
        saved["errors"] = [(str(error), vars(error)) for error in errors]
        if (description := self._pickles.pack(saved, with_pages=True)) is None:
            return False
        about = self._about(piece, numbered=self._reader.reading.located or bool(errors))
        with suppress(_HasSecret):
            split, reads = entry_name(self._edition.name, about), self._reads.save(outcome.reads)
            name = entry_name(split, reads)
            self._index.put("outputs", split, reads, on_conflict="IGNORE")
            self._work.own(f"{name}.split")
            self._used.add(f"{name}.split")
            self._archive.save(name, "split", description, self._pages(outcome.runs))
            return True
        return False

    def tidy(self) -> None:
        """Delete what this job saved and this run had no use for, if it read any file."""
        if not self._files:
            return
        stamps = dict(self._files)
        gone = self._work.keep_only(
            self._used | stamps.keys(), lambda it: not it.endswith(".state")
        )
        self._archive.remove(gone)

        def is_gone(split: str, reads: str) -> bool:
            return f"{entry_name(split, reads)}.split" in gone

        def is_past(file: str, stamp: str) -> bool:
            return file in gone or stamps.get(file, stamp) != stamp

        def forget(database: Database) -> None:
            database.create_function("is_gone", 2, is_gone)
            database.create_function("is_past", 2, is_past)
            database.execute("DELETE FROM outputs WHERE is_gone(split, reads)")
            for table in "cuts", "splits":
                database.execute(f"DELETE FROM {table} WHERE is_past(file, stamp)")

        self._index.write(forget)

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


def _cut_at(reader: LineReader, file: InputFile, edges: list[int], size: int) -> list[Piece]:
    """Pieces that end at `edges`, and then even ones of about `size` bytes for what is new."""
    assert file.size is not None
    if edges == [file.size]:
        return [whole(file)]
    body = reader.body(file)
    edges = [body.start, *(edge for edge in edges if edge > body.start)]
    if edges[-1] < file.size:
        kept = len(edges)
        while kept > 1 and edges[kept - 1] - edges[kept - 2] < size // 4:
            kept -= 1
        if len(edges) - kept >= _SCRAPS:
            del edges[kept:]
        edges += even_ends(edges[-1], file.size, size)
    return cut_between(body, edges)


def _content_of(reader: LineReader, piece: Piece) -> str | None:
    """A digest of all that the piece's records come from. A line that has grown has grown here.

    `None` if it cannot be read, which is for the task that maps it to report.
    """
    try:
        if piece == whole(piece.file):
            piece = reader.body(piece.file)  # which is what it will be once the file has grown
        start, end = reader.bounds(piece)
        digest = hashlib.sha256(f"({start}, {end}, {_said(piece.header)})".encode())
        options = reader.reading.storage_options
        for block in fetch(piece.file, start, end, options, 2**20, new_gauge()):
            digest.update(block)
    except (Unreadable, Halt):
        return None
    return digest.hexdigest()


def _said(header: Any) -> str:
    """These words are part of the format, whatever the classes and their fields are called."""
    if header is None:
        return "None"
    it = header.dialect
    return (
        f"Header(names={header.names!a}, dialect=Dialect(delimiter={it.delimiter!a}, "
        f"quoting={it.quoting}, escape={it.escape!a}, spaced={it.spaced}, "
        f"encoding={it.encoding!a}))"
    )
