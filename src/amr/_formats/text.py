"""From a file's bytes to blocks of whole lines, and finding lines in a file that can be cut."""

import codecs
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING, Any

from amr._base.errors import Halt
from amr._base.gauge import STOP, Gauge, new_gauge
from amr._formats.base import block_encoding
from amr._kernel import KERNEL_NAME
from amr._kernel.pure import tokeniser as twin
from amr._model.sources import Reading
from amr._storage.compression import check_is_text, decompressed
from amr._storage.fetching import fetch, in_parts
from amr._storage.opening import REMOTE_BLOCK, InputFile, compression_of, is_decompressing
from amr._storage.unreadable import Unreadable, too_long

if TYPE_CHECKING or KERNEL_NAME == "python":
    tokeniser = twin
else:
    tokeniser = import_module("amr._kernel.tokeniser.compiled")
compiled_tokeniser: Any = None if tokeniser is twin else tokeniser  # for the column path

BLOCK_SIZE = 64 * 1024  # so that a block's records stay in the processor's cache
LARGE_BLOCK = 512 * 1024  # where no object is made for a record, and each block costs a GIL turn
_CONTINUATIONS = bytes(range(0x80, 0xC0))


def is_utf8(reading: Reading) -> bool:
    """Whether its blocks are."""
    return block_encoding(reading.encoding) in ("utf-8", None)


def decode(data: bytes, reading: Reading) -> str:
    """Raises UnicodeDecodeError."""
    if encoding := block_encoding(reading.encoding):
        return data.decode(encoding, reading.errors)
    return data.decode("utf-8", "surrogatepass")


def undecodable(error: UnicodeError, encoding: str) -> Unreadable:
    detail = str(error)
    if isinstance(error, UnicodeDecodeError):
        detail = f"{error.reason}: {error.object[error.start : error.end]!r}"
    problem = Unreadable(
        f"the bytes are not {encoding.removesuffix('-sig')} ({detail}); pass the file's "
        'encoding, such as encoding="cp1252" or encoding="utf-16", or errors="replace"'
    )
    problem.__cause__ = error
    return problem


def line_blocks(
    file: InputFile,
    start: int,
    end: int | None,
    reading: Reading,
    gauge: Gauge,
    size: int = BLOCK_SIZE,
    first: int = REMOTE_BLOCK,
) -> Generator[bytes]:
    """From `start` to `end`, in blocks that end where lines do."""
    with closing(fetch(file, start, end, reading.storage_options, size, gauge, first)) as stored:
        reads: Iterator[bytes] = stored
        module = compression_of(file.name)
        if module and not (file.stream and is_decompressing(file.stream)):
            reads = decompressed(reads, module, size)
        for block in as_lines(reads, start, reading, size):
            if gauge[STOP]:  # a little of an archive can be a lot of text
                raise Halt
            yield block


def as_lines(reads: Iterator[bytes], start: int, reading: Reading, size: int) -> Iterator[bytes]:
    """Reads of up to `size` bytes from the offset `start`, as blocks that end where lines do."""
    if start == 0:
        reads = _checked(reads)
    if block_encoding(reading.encoding) is None:
        reads = _transcoded(reads, reading.encoding, reading.errors)
    if reading.max_record < 4 * size:  # only a record that spans reads is measured
        reads = chain.from_iterable(in_parts(data, reading.max_record) for data in reads)
    return whole(_unbroken(reads), reading, last_line_end, first_line_end)


def _checked(reads: Iterator[bytes]) -> Iterator[bytes]:
    if data := next(reads, b""):
        check_is_text(data)
        yield data
        yield from reads


def _transcoded(reads: Iterator[bytes], encoding: str, errors: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    data, state = b"", decoder.getstate()
    try:
        for data in chain(reads, [b""]):
            state = decoder.getstate()
            yield decoder.decode(data, final=not data).encode("utf-8", "surrogatepass")
    except UnicodeError as error:
        # Give the text before the bad byte, so that the error is on the right line. The
        # replacement character settles whether a CR just before it ended a line.
        decoder.setstate(state)
        good = []
        with suppress(UnicodeError):
            for at in range(len(data)):
                good.append(decoder.decode(data[at : at + 1]))
        yield "".join([*good, "\ufffd"]).encode("utf-8", "surrogatepass")
        raise undecodable(error, encoding) from error


def _unbroken(reads: Iterable[bytes]) -> Iterator[bytes]:
    """With no CRLF divided between two."""
    carry = b""
    for data in reads:
        data, carry = carry + data, b""
        if data.endswith(b"\r"):
            data, carry = data[:-1], b"\r"
        yield data
    yield carry


def last_line_end(data: bytes) -> int:
    end = data.rfind(b"\n") + 1
    return data.rfind(b"\r", end) + 1 or end


def first_line_end(data: bytes) -> int:
    return tokeniser.skip_lines(data, 1) if b"\n" in data or b"\r" in data else 0


def whole(
    reads: Iterable[bytes],
    reading: Reading,
    last_end: Callable[[bytes], int],
    first_end: Callable[[bytes], int],
    fix: str = "",
) -> Iterator[bytes]:
    """Join and divide reads so that each block ends where a record does, or the file.

    The functions say where in a read its last and first records end, or give 0.
    """
    limit = reading.max_record
    parts: list[bytes] = []  # of the unfinished record
    size = counted = characters = 0
    for data in reads:
        if size + len(data) > limit:
            ending = data[:end] if (end := first_end(data)) else data
            ending = ending.removesuffix(b"\n").removesuffix(b"\r") if end else ending
            characters += sum(_characters(part, reading) for part in parts[counted:])
            counted = len(parts)
            if characters + _characters(ending, reading) > limit or size > 4 * limit:
                parts.clear()  # the error's traceback would keep them
                raise too_long(limit, fix)
        if end := last_end(data):
            if parts or end < len(data):
                block, data = b"".join([*parts, memoryview(data)[:end]]), data[end:]
            else:
                block, data = data, b""
            parts, size, counted, characters = [], 0, 0, 0
            yield block
        if data:
            parts.append(data)
            size += len(data)
    if parts:
        parts = [b"".join(parts)]
        yield parts.pop()


def _characters(data: bytes, reading: Reading) -> int:
    if data.isascii() or not is_utf8(reading):
        return len(data)
    return len(data.translate(None, _CONTINUATIONS))


def line_start(file: InputFile, offset: int, stop: int, reading: Reading) -> int:
    """The first place at or after `offset` where a line starts, or `stop` if that is sooner."""
    if offset == 0 or offset >= stop:
        return offset
    at, options = offset - 1, reading.storage_options
    with closing(fetch(file, at, stop, options, LARGE_BLOCK, new_gauge(), first=4096)) as reads:
        for data in _unbroken(reads):
            if end := first_line_end(data):
                return at + end
            at += len(data)
    return stop


def line_number(file: InputFile, offset: int, reading: Reading) -> int:
    """The number of the line that `offset` is in. It reads all that comes before."""
    number = 1
    with suppress(Unreadable):  # then the fault is at or before the place asked for
        reads = fetch(file, 0, offset, reading.storage_options, LARGE_BLOCK, new_gauge())
        for data in _unbroken(reads):
            number += tokeniser.count_lines(data)
    return number
