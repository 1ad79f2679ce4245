"""From a range of a file's bytes to blocks of whole lines."""

import codecs
import io
import os
import re
import select
import stat
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from typing import IO, Any

from amr._model.errors import Halt
from amr._model.gauge import STOP, Gauge, count_read, new_gauge
from amr._model.sources import Reading
from amr._storage import (
    InputFile,
    compression_of,
    is_decompressing,
    open_bytes,
    reason,
    through_compression,
)

BLOCK_SIZE = 64 * 1024
_LINE_END = re.compile("[\r\n]")


class Unreadable(Exception):
    """The line after those already given cannot be read. The caller knows its number."""


class _Window(io.RawIOBase):
    """The next `size` bytes of a file, or all that is left, counted on a gauge."""

    def __init__(self, file: IO[bytes], size: int | None, gauge: Gauge) -> None:
        self._read = getattr(file, "read1", file.read) if size is None else file.read
        self._pipe = _pipe_of(file) if size is None else None
        self._left, self._gauge = size, gauge

    def read(self, size: int = BLOCK_SIZE) -> bytes:
        while self._pipe and not self._gauge[STOP] and not self._pipe.poll(50):
            pass  # a read would wait for a quiet pipe, and a cancelled job for the read
        if self._gauge[STOP]:
            raise Halt
        if self._left is None:
            data: bytes = self._read(size)
        else:
            data = self._read(min(size, self._left)) if self._left else b""
            if self._left and not data:
                raise Unreadable("the file shrank while the job ran; run it again")
            self._left -= len(data)
        count_read(self._gauge, len(data))
        return data


def _pipe_of(file: IO[bytes]) -> "select.poll | None":
    if not isinstance(file, io.BufferedReader | io.FileIO):
        return None
    with suppress(OSError):
        if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode) or file.isatty():
            pipe = select.poll()
            pipe.register(file, select.POLLIN)
            return pipe
    return None


def read_blocks(
    file: InputFile, start: int, end: int | None, reading: Reading, gauge: Gauge
) -> Generator[str]:
    """The text from `start` to `end`, in blocks that end where lines do. Line ends are kept."""
    if file.size == 0:  # which is no valid archive, but is plainly empty
        return
    encoding = reading.encoding
    if start and codecs.lookup(encoding).name == "utf-8-sig":
        encoding = "utf-8"  # only the file's first character can be a byte order mark
    with ExitStack() as stack:
        try:
            raw = file.stream or stack.enter_context(
                open_bytes(file.location, reading.storage_options)
            )
            if start:
                raw.seek(start)
        except Exception as error:
            raise Unreadable(f"the file cannot be opened: {reason(error)}") from error
        source: Any = _Window(raw, None if end is None else end - start, gauge)
        if compression_of(file.name) and not is_decompressing(raw):
            source = stack.enter_context(through_compression(source, file.name, "rb"))
        size = min(BLOCK_SIZE, reading.max_record)
        texts = _decode(_reads(source, file.name, size), encoding, reading.errors)
        yield from _whole_lines(texts, reading.max_record)


def _reads(source: Any, name: str, size: int) -> Iterator[bytes]:
    read = getattr(source, "read1", source.read)
    try:
        while data := read(size):
            yield data
    except Unreadable:
        raise
    except Exception as error:  # each codec and file system has its own
        if compression_of(name):
            raise Unreadable(
                f"the archive is cut short or damaged ({reason(error)}); "
                "fetch it again, or correct its suffix"
            ) from error
        raise Unreadable(f"the file cannot be read: {reason(error)}") from error


def _decode(reads: Iterator[bytes], encoding: str, errors: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    data, state = b"", decoder.getstate()
    try:
        for data in reads:
            state = decoder.getstate()
            yield decoder.decode(data)
        data = b""
        yield decoder.decode(data, final=True)
    except UnicodeError as error:
        # Give the text before the bad byte, so that the error is on the right line. The
        # replacement character settles whether a CR just before it ended a line.
        decoder.setstate(state)
        good = []
        with suppress(UnicodeError):
            for at in range(len(data)):
                good.append(decoder.decode(data[at : at + 1]))
        yield "".join(good) + "\ufffd"
        detail = str(error)
        if isinstance(error, UnicodeDecodeError):
            detail = f"{error.reason}: {error.object[error.start : error.end]!r}"
        raise Unreadable(
            f"the bytes are not {encoding.removesuffix('-sig')} ({detail}); pass the file's "
            'encoding, such as encoding="cp1252" or encoding="utf-16", or errors="replace"'
        ) from error


def _whole_lines(texts: Iterator[str], limit: int) -> Iterator[str]:
    parts: list[str] = []  # of the unfinished line
    size, carry = 0, ""
    for text in texts:
        text, carry = carry + text, ""
        if text.endswith("\r"):  # its LF may come next
            text, carry = text[:-1], "\r"
        cut = text.rfind("\n") + 1
        cut = text.rfind("\r", cut) + 1 or cut
        if size + len(text) > limit:
            first = _LINE_END.search(text)
            if size + (first.start() if first else len(text)) > limit:
                raise too_long(limit)
        if cut:
            yield "".join([*parts, text[:cut]])
            parts, size = [], 0
        parts.append(text[cut:])
        size += len(text) - cut
    if rest := "".join(parts) + carry:
        yield rest


def too_long(limit: int) -> Unreadable:
    return Unreadable(f"the record is over the limit of {limit:,} characters; raise max_record=")


def split_lines(block: str) -> list[str]:
    if "\r" in block:
        block = block.replace("\r\n", "\n").replace("\r", "\n")
    lines = block.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def count_line_ends(block: str) -> int:
    return block.count("\n") + (block.count("\r") - block.count("\r\n") if "\r" in block else 0)


# The rest finds places in a file that can be cut: one whose line ends are single ASCII bytes.


def can_cut(file: InputFile, reading: Reading) -> bool:
    if not file.size or reading.format == "files" or compression_of(file.name):
        return False
    name = codecs.lookup(reading.encoding).name
    return name.startswith(("utf-8", "ascii", "iso8859", "cp125", "koi8", "mac-"))


def byte_blocks(file: InputFile, start: int, end: int | None, reading: Reading) -> Generator[str]:
    """Like `read_blocks`, with one character for each byte."""
    undecoded = reading._replace(encoding="latin-1", max_record=4 * reading.max_record)
    return read_blocks(file, start, end, undecoded, new_gauge())


def byte_lines(file: InputFile, start: int, reading: Reading) -> Generator[str]:
    with closing(byte_blocks(file, start, file.size, reading)) as blocks:
        for block in blocks:
            yield from io.StringIO(block, newline="")


def line_start(file: InputFile, offset: int, reading: Reading) -> int:
    """The first place at or after `offset` where a line starts, or the end of the file."""
    if offset == 0 or offset == file.size:
        return offset
    with closing(byte_lines(file, offset - 1, reading)) as lines:
        return offset - 1 + len(next(lines))


def line_number(file: InputFile, offset: int, reading: Reading) -> int:
    """The number of the line that `offset` is in. It reads all that comes before."""
    number = 1
    with suppress(Unreadable):  # then the fault is at or before the place asked for
        for block in byte_blocks(file, 0, offset, reading):
            number += count_line_ends(block)
    return number
