"""Results to stdout: a table on a terminal, and otherwise lines in a format."""

import asyncio
import os
import re
from collections.abc import AsyncIterable
from dataclasses import replace
from typing import IO, Any

from amr._base.errors import visible
from amr._base.waits import task_group
from amr._cli.query import Pair, Query
from amr._formats.registry import writer_for
from amr._formats.writing import encoded
from amr._operators.row_text import as_text

_BATCH = 10_000
_MOST_ROWS = 1000  # of a table, which is slow to lay out


class Printer:
    def __init__(self, query: Query, given: dict[str, Any], stdout: IO[bytes]) -> None:
        self._query, self._stdout = query, stdout
        self.shows_table = stdout.isatty() and "format" not in given and os.getenv("TERM") != "dumb"
        format, shape = given.get("format", "tsv"), query.printed
        bare = given["command"] == "count" and format == "tsv"  # as from `uniq -c`
        writer = writer_for(format, "", not bare and "keep_formulas" not in given)
        self._writer = replace(writer, of_pairs=shape.whole)
        self._heading = b"" if bare else encoded(self._writer.heading(shape.header))

    def print(self, pairs: list[Pair], whole: bool = False) -> None:
        if whole and len(pairs) <= _MOST_ROWS and self.shows_table:
            from amr._cli.table import print_table  # and with it rich, which a pipe does without

            print_table(self._query, pairs, self._stdout)
            return
        keys, rows = [key for key, _ in pairs], self._query.rows(pairs)
        text = as_text(self._writer, self._query.printed.header, keys, rows)
        text, self._heading = self._heading + text, b""
        if self._stdout.isatty():  # where only the format's own tabs and line ends may act
            text = re.sub(r"[^\t\n]+", lambda part: visible(part[0]), text.decode()).encode()
        self._stdout.write(text)
        self._stdout.flush()

    async def print_all(self, results: AsyncIterable[Pair], eager: bool) -> None:
        """If results come as they are ready, they do not wait for a batch to fill."""
        pairs: list[Pair] = []
        whole = not eager

        def flush() -> None:
            self.print(pairs)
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
        self.print(pairs, whole)
