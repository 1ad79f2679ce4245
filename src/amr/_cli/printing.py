"""Results to stdout: a table on a terminal, and otherwise lines in a format."""

import asyncio
import os
import re
from collections.abc import AsyncIterable
from dataclasses import replace
from typing import IO, Any

from amr._base.waits import task_group
from amr._cli.query import Pair, Query
from amr._formats.registry import writer_for
from amr._formats.writing import encoded
from amr._operators.row_text import as_text
from amr._rows.shape import PAIRS
from amr._stats.words import visible

_BATCH = 10_000
_MOST_ROWS = 1000  # of a table, which is slow to lay out


class Printer:
    def __init__(self, query: Query, given: dict[str, Any], stdout: IO[bytes]) -> None:
        self._shape, self._stdout = query.shape if query.shape.columns else PAIRS, stdout
        self._query, self._given = query, given
        format = given.get("format", "tsv")
        bare = given["command"] == "count" and format == "tsv"  # as from `uniq -c`
        writer = writer_for(format, "", not bare and "keep_formulas" not in given)
        self._writer = replace(writer, of_pairs=self._shape.whole)
        self._heading = b"" if bare else encoded(self._writer.heading(self._shape.header))

    def print(self, pairs: list[Pair], whole: bool = False) -> None:
        if whole and len(pairs) <= _MOST_ROWS and shows_table(self._given, self._stdout):
            from amr._cli.table import print_table  # and with it rich, which a pipe does without

            print_table(self._query, pairs, self._stdout, cut="top" in self._given)
            return
        shape, keys = self._shape, [key for key, _ in pairs]
        rows = shape.rows(*shape.spread(keys, [value for _, value in pairs]))
        text = as_text(self._writer, shape.header, keys, rows)
        text, self._heading = self._heading + text, b""
        if self._stdout.isatty():  # where only the format's own tabs and line ends may act
            text = re.sub(r"[^\t\n]+", lambda part: visible(part[0]), text.decode()).encode()
        self._stdout.write(text)
        self._stdout.flush()


def shows_table(given: dict[str, Any], stdout: IO[bytes]) -> bool:
    return stdout.isatty() and "format" not in given and os.getenv("TERM") != "dumb"


async def print_all(results: AsyncIterable[Pair], printer: Printer, eager: bool) -> None:
    """If results come as they are ready, they do not wait for a batch to fill."""
    pairs: list[Pair] = []
    whole = not eager

    def flush() -> None:
        printer.print(pairs)
        pairs.clear()

    async def flush_when_quiet() -> None:
        while eager:
            await asyncio.sleep(0.05)
            if pairs:
                flush()

    async with task_group() as group:
        flushing = group.create_task(flush_when_quiet())
        async for pair in results:
            if len(pairs) == _BATCH:
                flush()
                whole = False
            pairs.append(pair)
        flushing.cancel()
    printer.print(pairs, whole)


async def largest(results: AsyncIterable[Pair], query: Query, n: int | None) -> list[Pair]:
    """The `n` largest of each window, largest first."""

    def kept(pairs: list[Pair]) -> list[Pair]:
        windows = query.by_window(pairs).values()
        return [pair for some in windows for pair in query.largest(some, n)]

    pairs, most = [], _BATCH
    async for pair in results:
        pairs.append(pair)
        if n and len(pairs) > most:
            pairs = kept(pairs)
            most = 2 * len(pairs) + _BATCH
    return kept(pairs)
