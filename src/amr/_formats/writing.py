"""What the engine asks of a format that it writes. Pairs are rows of `key` and `value`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any, ClassVar, NamedTuple

from amr._rows.shape import Row
from amr._rows.survey import Survey

Line = Callable[[Any, Any], str]
Rows = tuple[Sequence[Any], list[Row]]  # each with its key, for messages


class Spelling(NamedTuple):
    """How the kernel is to make a line of plain cells."""

    before: tuple[bytes, ...]  # each cell
    escapes: dict[int, bytes]  # for bytes of text
    quoted: bytes | None  # text that has any of these is in quotes; with None, all text
    no_start: bytes = b""  # text that starts with one of these is declined
    null: bytes = b""
    end: bytes = b"\n"


@dataclass(frozen=True)
class RowWriter:
    """A format of text needs `lines`. Any other is `typed`, and needs `write`."""

    needs_columns: ClassVar[bool] = True  # whether they must all be known before the first row
    typed: ClassVar[bool] = False  # and their types too

    escape_formulas: bool = True
    of_pairs: bool = False
    line: Line | None = None  # the user's own function

    @classmethod
    def check(cls, path: str) -> None:
        """Refuse, before any work, what cannot be written."""

    def heading(self, columns: Sequence[str]) -> str:
        return ""

    def lines(self, columns: Sequence[str], rows: list[Row]) -> str:
        raise NotImplementedError

    def spelling(self, columns: Sequence[str]) -> Spelling | None:
        """How the kernel can make the same lines."""
        return None

    def write(self, file: IO[bytes], batches: Iterable[Any], survey: Survey, room: int) -> None:
        """Each batch is `Rows` or an Arrow table. It holds about `room` bytes of them at most."""
        raise NotImplementedError


class FunctionWriter(RowWriter):
    needs_columns = False

    def lines(self, columns: Sequence[str], rows: list[Row]) -> str:
        assert self.line is not None
        return "".join([_checked(self.line(row["key"], row["value"])) for row in rows])


def _checked(line: object) -> str:
    if not isinstance(line, str):
        raise TypeError(f"it must return a str, not {type(line).__name__}")
    return line if line.endswith("\n") else line + "\n"


def encoded(text: str) -> bytes:
    """A lone surrogate, which UTF-8 cannot hold, becomes the escape that JSON has for it."""
    return text.encode("utf-8", "backslashreplace")
