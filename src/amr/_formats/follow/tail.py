"""Blocks of whole records from logs that grow."""

import codecs
import math
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Self

from amr._base.errors import Halt, InputError
from amr._base.gauge import STOP, count_read, new_gauge
from amr._formats import text
from amr._formats.blocks import TextBlock
from amr._formats.csv import CsvReader
from amr._formats.follow.content import Content, Moved
from amr._formats.follow.cursor import Cursor
from amr._formats.follow.headers import lacks_header
from amr._formats.follow.logs import Logs
from amr._formats.follow.scan import scan
from amr._formats.lines import LineReader
from amr._formats.registry import reader_for
from amr._formats.splits import Piece
from amr._model.sources import FileSource
from amr._storage.listing import local_matches
from amr._storage.opening import InputFile, compression_of, reason
from amr._storage.unreadable import Unreadable

_GLANCE = 0.05  # seconds between looks at the files and their folders
_SCAN = 1.0  # and between scans, which find whatever a glance cannot
_LEISURE = 400  # where scans are slow, they take one part in this many of a core
_HASTE = 10  # or in this many, while glances call for them
_PAUSE = 2.0  # seconds without a line, after which a record of several lines is taken to be whole
_TURN = 4 * 2**20  # bytes of one log, before the next has its turn


class _NotYet(Exception):
    """The rest of the record has yet to be written."""


class Tail:
    """An iterator that stops whenever there is nothing new, and goes on when there is."""

    def __init__(self, source: FileSource) -> None:
        self._source, self.gauge = source, new_gauge()
        reader = reader_for(source.reading)
        assert isinstance(reader, LineReader)
        self._reader, self._logs = reader, Logs(self.gauge)
        self._base = ""  # what a path has before the part that the user wrote
        self._round: Iterator[TextBlock] = iter(())
        self._scanned = self._cost = 0.0
        self.pause_at = math.inf  # from then on it gives nothing, if it has moved since `saved`
        self.moved = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> TextBlock:
        if self.is_paused():
            raise StopIteration
        try:
            if (block := next(self._round, None)) is None:
                self._look_around()
                self._round = iter(()) if self.is_paused() else self._read_all()
                block = next(self._round)
        except OSError as error:
            where = self._shown(error.filename or self._source.inputs[0])
            raise InputError(f"it cannot be followed: {reason(error)}", where) from error
        return block

    def is_paused(self) -> bool:
        return self.moved and time.monotonic() >= self.pause_at

    def logs(self) -> dict[int, float | None]:
        """Since when each log has been read to its end, by `time.monotonic`; None if it is not."""
        if not self._scanned:
            names = [*map(str, self._source.inputs), *(it.log for it in list(self._logs.cursors))]
            return dict.fromkeys(map(self._id, names))
        quiet: dict[str, float | None] = dict.fromkeys(self._logs.undecided)
        for cursor in list(self._logs.cursors):
            if not cursor.is_done and (cursor.role == "read" or cursor.is_live):
                since = quiet.get(cursor.log, 0.0)
                is_behind = since is None or (cursor.is_unread and cursor.can_be_read)
                quiet[cursor.log] = None if is_behind else max(since or 0.0, cursor.given)
        return {self._id(log): since for log, since in quiet.items()}

    def wait(self) -> None:
        """Until there may be more, or it is time to pause."""
        while not self.gauge[STOP]:
            time.sleep(_GLANCE)
            if self.is_paused() or self._logs.glance() or self._should_scan():
                return
        raise Halt

    def saved(self) -> dict[str, Any]:
        self.moved = False
        cursors = [cursor.saved(self._base) for cursor in self._logs.cursors]
        return {"here": self._base, "since": self._logs.since, "cursors": cursors}

    def restore(self, saved: dict[str, Any]) -> bool:
        """False if it is of other logs, which have these relative paths from another folder."""
        self._find_paths()
        for path in self._logs.patterns:
            there = os.path.join(saved["here"], self._shown(path))
            if os.path.realpath(there) != os.path.realpath(path) and any(
                local_matches(there, OSError)
            ):
                return False
        self._logs.since = saved["since"]
        self._logs.cursors = [Cursor.restored(each, self._base) for each in saved["cursors"]]
        return True

    def close(self) -> None:
        for cursor in list(self._logs.open):
            self._logs.close(cursor)

    def _shown(self, path: Any) -> str:
        return str(path).removeprefix(self._base)

    def _id(self, log: str) -> int:
        name = os.fsencode(self._shown(log))
        return zlib.crc32(name) << 32 | zlib.adler32(name)

    def _should_scan(self) -> bool:
        is_wanted = self._logs.needs_scan or self._logs.undecided
        pause = _HASTE * self._cost if is_wanted else max(_SCAN, _LEISURE * self._cost)
        return time.monotonic() >= self._scanned + pause

    def _find_paths(self) -> None:
        """Once, since the service may change its folder later."""
        if not self._logs.patterns:
            given = [os.path.expanduser(str(path)) for path in self._source.inputs]
            self._base = "" if all(map(os.path.isabs, given)) else os.path.join(os.getcwd(), "")
            self._logs.patterns = [os.path.join(self._base, path) for path in given]

    def _look_around(self) -> None:
        logs = self._logs
        self._find_paths()
        logs.glance()
        if self._should_scan():
            began, known = time.thread_time(), (logs.since, {*logs.cursors})
            scan(logs, self._source.reading.encoding)
            self.moved |= known != (logs.since, {*logs.cursors})
            if not self._scanned:
                _date(logs.cursors)
            # What is slow only once, such as a look into an archive, should not delay the next.
            self._cost = min(time.thread_time() - began, 2 * self._cost + 0.01)
            self._scanned = time.monotonic()

    def _read_all(self) -> Iterator[TextBlock]:
        """A turn for each log, so that none holds up the rest."""
        logs, behind = self._logs, set()
        for cursor in [cursor for cursor in logs.cursors if cursor.is_due]:
            if cursor.log in behind:
                continue
            had_ended, limit, is_holding = cursor.has_ended, cursor.offset + _TURN, False
            if compression_of(cursor.path):  # which may have to be unpacked from its start again
                limit += cursor.offset
            try:
                for block in self._read(cursor) if cursor.can_be_read else ():
                    yield block
                    if cursor.offset > limit:
                        behind.add(cursor.log)
                        break
            except Moved:
                behind.add(cursor.log)
                logs.needs_scan = True
            except _NotYet:
                is_holding = self._may_be_whole(cursor)
            cursor.is_unread = is_holding or cursor.log in behind
            if had_ended and cursor.has_ended and not cursor.is_unread:
                logs.finish(cursor)

    def _read(self, cursor: Cursor) -> Iterator[TextBlock]:
        content = self._logs.hold(cursor)
        may_update = not content.compression and (cursor.is_gone or not cursor.is_slight)
        if may_update and not cursor.update(content):
            self._logs.lose(cursor)
            raise Moved
        to_the_end = cursor.has_ended or bool(content.compression)
        if cursor.offset >= cursor.end:
            return
        if time.monotonic() > cursor.touched + _PAUSE:
            to_the_end = to_the_end or self._may_be_whole(cursor)
        if not (cursor.has_begun or self._begin(cursor, content, to_the_end)):
            return
        reads, origin = self._reads(cursor, content, cursor.offset, to_the_end), cursor.line
        for block in self._blocks(reads, cursor, cursor.offset, origin, cursor.header):
            cursor.offset += block.size
            cursor.line, cursor.given = origin + block.first + block.count, time.monotonic()
            block.log, self.moved = self._id(cursor.log), True
            count_read(self.gauge, block.size)
            yield block

    def _may_be_whole(self, cursor: Cursor) -> bool:
        """Whether what is left is a record that nothing but the start of the next would end."""
        if self._source.reading.starts and cursor.offset < cursor.end:
            with suppress(Moved, Unreadable):
                return self._logs.hold(cursor).read(cursor.end - 1, 1) == b"\n"
        return False

    def _begin(self, cursor: Cursor, content: Content, to_the_end: bool) -> bool:
        """Have the reader find the first record, and with it the header. False if there is none."""
        reading, start, is_new = self._source.reading, content.start() or 0, not cursor.has_given
        has_top = isinstance(self._reader, CsvReader) and (reading.skip or not reading.names)
        if is_new and has_top:
            self._find_top(cursor, content, start, to_the_end)
        borrowed, seen = cursor.top if cursor.is_borrowed else b"", bytearray()

        def reads() -> Iterator[bytes]:
            for data in chain([borrowed], self._reads(cursor, content, start, to_the_end)):
                seen.extend(data)
                yield data

        if (block := next(self._blocks(filter(None, reads()), cursor, 0, 1, None), None)) is None:
            return False
        if is_new:
            cursor.top = bytes(seen[: _first_record(seen, block)])
            cursor.offset = start + len(cursor.top) - len(borrowed)
            cursor.line = 1 if borrowed else 1 + block.first
        cursor.header, cursor.has_begun = block.header, True
        return True

    def _find_top(self, cursor: Cursor, content: Content, start: int, to_the_end: bool) -> None:
        """Its own, or if it has no header that of the log's file before."""
        cursors, first = self._logs.cursors, content.read(start, text.BLOCK_SIZE)
        before = [it for it in cursors[: cursors.index(cursor)] if it.family == cursor.family]
        top = next((it.top for it in reversed(before) if it.top), b"")
        former = [data for it in before if it.top == top for _, data in it.seen.marks]
        reads = self._reads(cursor, content, start, to_the_end)
        try:
            cursor.is_borrowed = lacks_header(reads, first, top, former, self._source.reading)
        except Unreadable as error:
            raise error.at(self._shown(cursor.path or cursor.log), 1) from error.__cause__
        # It may never get a row, and still have a header to lend.
        cursor.top = top if cursor.is_borrowed else first[: text.last_line_end(first)]

    def _blocks(
        self, reads: Iterator[bytes], cursor: Cursor, start: int, line: int, header: Any
    ) -> Iterator[TextBlock]:
        path = cursor.path or cursor.log
        piece = Piece(InputFile(self._shown(path), path, None), start, None, line, header)
        lines = text.as_lines(reads, start, self._source.reading, text.BLOCK_SIZE)
        return self._reader.blocks(lines, piece, line)

    def _reads(
        self, cursor: Cursor, content: Content, at: int, to_the_end: bool
    ) -> Iterator[bytes]:
        """What the file had when it was last looked at. Each read is checked once it is made."""
        while (size := min(text.BLOCK_SIZE, cursor.end - at)) > 0:
            data = b""
            with suppress(Unreadable):
                data = content.read(at, size)
            if len(data) < size or not (
                content.compression or content.has(cursor.seen, cursor.end)
            ):
                self._logs.lose(cursor)
                raise Moved
            at += size
            yield data
        if not to_the_end:
            raise _NotYet


def _date(cursors: list[Cursor]) -> None:
    """Files that were rotated before this process started may have ended long ago."""
    for cursor in cursors:
        if not (cursor.is_live or cursor.is_gone):
            with suppress(OSError):
                cursor.touched -= max(time.time() - os.stat(cursor.path).st_ctime, 0)


def _first_record(seen: bytearray, block: TextBlock) -> int:
    """Its offset: a header or a byte order mark is in no block."""
    if block.first:
        return int(text.tokeniser.skip_lines(bytes(seen), block.first))
    return 0 if seen.startswith(block.data) else len(codecs.BOM_UTF8)
