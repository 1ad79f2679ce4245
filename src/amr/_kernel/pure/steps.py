"""The functions of `where` and `derive`, over columns. This kernel declines: see steps.pxi."""

from collections.abc import Sequence
from typing import Any, Literal

from amr._fields.columns import Column

LIVE, DROPPED, UNUSUAL = range(3)  # the fate of a row


class Evaluator:
    """Calls a function for the rows of blocks, and remembers its results in a bounded table.

    It is made from the function; for each parameter, its default in a tuple or else `()`; whether
    it filters; whether its results are only added, so that `True` is 1; and the task's codec, gauge
    and pending counts.
    """

    def __init__(self, *arguments: Any) -> None:
        pass

    def evaluate(self, columns: Sequence[Column], fates: bytearray) -> Column | Literal[False]:
        """The results for the live rows, or False if it declines from now on.

        A row becomes unusual if its call fails, counts something, or gives what could change.
        """
        return False


def survivors(fates: bytearray) -> tuple[memoryview, list[int]]:
    """The rows that are not dropped, as int32, and the indexes among them of the unusual."""
    raise NotImplementedError


def gather(buffer: bytes | memoryview, width: int, rows: memoryview) -> bytes:
    """The items at these ascending rows."""
    raise NotImplementedError
