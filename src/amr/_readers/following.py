"""`follow=True`: blocks of whole records from files that grow. All of it blocks."""

import codecs
import math
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Any, Self

from amr._model.errors import Halt, InputError
from amr._model.gauge import STOP, count_read, new_gauge
from amr._model.sources import FileSource
from amr._readers import text
from amr._readers.blocks import TextBlock
from amr._readers.lines import LineReader
from amr._readers.reader import reader_for
from amr._readers.rotation import MARK, Cursor, Logs
from amr._readers.splits import Piece
from amr._storage import InputFile, reason

_GLANCE = 0.05  # seconds between looks at the files and their folders
_SCAN = 1.0  # and between listings, which find whatever a glance cannot
_LEISURE = 400  # where listing is slow, it takes one part in this many of a core
_SAVED = [each.name for each in fields(Cursor) if each.init]


class _NotYet(Exception):
    """The rest of the record has yet to be written."""


class Tail:
    """An iterator that stops whenever there is nothing new, and goes on when there is."""

    def __init__(self, source: FileSource) -> None:
        self._source, self.gauge = source, new_gauge()
        self._reader = reader_for(source.reading)
        self._logs = Logs()
        self._here = ""  # what a path has before the part that the user wrote
        self._turn: Iterator[TextBlock] = iter(())
        self._folders: dict[str, int] = {}  # when each had last changed, at the last scan
        self._scanned = self._cost = 0.0
        self.pause_at = math.inf  # from then on it gives nothing, if it has moved since `saved`
        self._moved = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> TextBlock:
        if self.is_paused():
            raise StopIteration
        try:
            if (block := next(self._turn, None)) is None:
                self._look_around()
                self._turn = iter(()) if self.is_paused() else self._read_all()
                block = next(self._turn)
        except OSError as error:
            where = self._shown(error.filename or self._source.inputs[0])
            raise InputError(f"it cannot be followed: {reason(error)}", where) from error
        return block

    def is_paused(self) -> bool:
        return self._moved and time.monotonic() >= self.pause_at

    def logs(self) -> dict[int, float | None]:
        """Since when each log has been read to its end, by `time.monotonic`; None if it is not."""
        quiet: dict[int, float | None] = {}
        for cursor in list(self._logs.cursors):
            if (
                cursor.wanted
                and quiet.get(log := zlib.crc32(os.fsencode(cursor.log)), 0) is not None
            ):
                behind = cursor.offset < cursor.listed[0] or cursor.unread
                quiet[log] = None if behind else cursor.touched
        return quiet

    def wait(self) -> None:
        """Until there may be more, or it is time to pause."""
        while not self.gauge[STOP]:
            time.sleep(_GLANCE)
            if self.is_paused() or self._should_scan(self._logs.folders) or self._logs.glance():
                return
        raise Halt

    def saved(self) -> list[dict[str, Any]]:
        self._moved = False
        return [{name: getattr(it, name) for name in _SAVED} for it in self._logs.cursors]

    def restore(self, saved: list[dict[str, Any]]) -> None:
        self._logs.cursors, self._logs.started = [Cursor(**each) for each in saved], True

    def close(self) -> None:
        for cursor in self._logs.cursors:
            self._logs.close(cursor)

    def _shown(self, path: Any) -> str:
        return str(path).removeprefix(self._here)

    def _should_scan(self, folders: Iterable[str]) -> bool:
        since = time.monotonic() - self._scanned
        if since > max(_SCAN, _LEISURE * self._cost):
            return True
        changed = (_changed_at(folder) != self._folders.get(folder) for folder in folders)
        return since > 10 * self._cost and any(changed)

    def _scan(self) -> None:
        began, logs = time.thread_time(), self._logs
        # File times are coarse: a folder that has just changed may do so again, and not show it.
        times, just_now = ((it, _changed_at(it)) for it in logs.folders), time.time_ns() - 10**7
        self._folders = {folder: at for folder, at in times if not just_now < at <= time.time_ns()}
        self._moved |= not logs.started  # which rotated files were there is worth saving
        logs.scan()
        self._scanned, self._cost = time.monotonic(), time.thread_time() - began

    def _look_around(self) -> None:
        logs = self._logs
        if not logs.patterns:  # the service may change its folder later
            given = [os.path.expanduser(str(path)) for path in self._source.inputs]
            self._here = "" if all(map(os.path.isabs, given)) else os.path.join(os.getcwd(), "")
            logs.patterns = [os.path.join(self._here, path) for path in given]
        if self._should_scan(logs.folders):
            self._scan()
        logs.glance()

    def _read_all(self) -> Iterator[TextBlock]:
        """Each file up to the size that it has at its turn, so that none holds up the rest."""
        for cursor in (cursors := list(self._logs.cursors)):
            if not cursor.marks and self._should_scan([os.path.dirname(cursor.log)]):
                self._scan()  # it may have been copied and truncated while it waited its turn
                if any(it.log == cursor.log for it in {*self._logs.cursors} - {*cursors}):
                    return
            ended = cursor.has_ended
            may_have_more = cursor.gone or cursor.offset < cursor.listed[0]
            has_more = cursor.unread or (ended and may_have_more)
            if cursor.wanted and has_more and (file := self._logs.open(cursor)) is not None:
                cursor.note(os.fstat(file))
                ended = cursor.has_ended
                with suppress(_NotYet):
                    yield from self._read(cursor, file, ended)
                if cursor.identity is None:  # it was truncated. Its copy's lines come first.
                    self._scanned = 0
                    return
            if ended:
                (self._logs.forget if cursor.gone else self._logs.close)(cursor)

    def _read(self, cursor: Cursor, descriptor: int, to_the_end: bool) -> Iterator[TextBlock]:
        cursor.unread, start = False, cursor.offset
        size, top = cursor.listed[0], bytearray()

        def reads() -> Iterator[bytes]:
            at = start
            while True:
                data = os.pread(descriptor, max(min(text.BLOCK_SIZE, size - at), 0), at)
                if not cursor.is_in(descriptor):  # after the read, which may be of what came next
                    self._logs.lose(cursor)
                    raise _NotYet
                if self.gauge[STOP]:
                    raise Halt
                if not data:
                    if to_the_end:
                        return
                    raise _NotYet
                if cursor.offset == 0:
                    top.extend(data)
                at += len(data)
                yield data

        assert isinstance(self._reader, LineReader)
        file = InputFile(self._shown(cursor.path), cursor.path, None)
        piece, origin = Piece(file, start, None, cursor.line, cursor.header), cursor.line
        lines = text.as_lines(reads(), start, self._reader.reading, text.BLOCK_SIZE)
        for block in self._reader.blocks(lines, piece, origin):
            before, at = cursor.offset, cursor.offset or _first_record(top, block)
            cursor.offset, cursor.line = at + block.size, origin + block.first + block.count
            at, first = cursor.marks[0] if cursor.marks else (at, b"")
            first, last = first + block.data[: MARK - len(first)], block.data[-MARK:]
            cursor.marks = (at, first), (cursor.offset - len(last), last)
            cursor.header, self._moved = block.header, True
            block.log = zlib.crc32(os.fsencode(cursor.log))
            count_read(self.gauge, cursor.offset - before)
            yield block


def _changed_at(folder: str) -> int:
    with suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return 0


def _first_record(top: bytearray, block: TextBlock) -> int:
    """Its offset: a header or a byte order mark is in no block."""
    if block.first:
        return int(text.tokeniser.skip_lines(bytes(top), block.first))
    return 0 if top.startswith(block.data) else len(codecs.BOM_UTF8)
