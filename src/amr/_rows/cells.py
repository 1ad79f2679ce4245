"""What the kernel must know of a format of text."""

from typing import NamedTuple


class Spelling(NamedTuple):
    """How a format makes a line of plain cells."""

    before: tuple[bytes, ...]  # each cell
    escapes: dict[int, bytes]  # for bytes of text
    quoted: bytes | None  # text that has any of these is in quotes; with None, all text
    no_start: bytes = b""  # text that starts with one of these is declined
    null: bytes = b""
    end: bytes = b"\n"
