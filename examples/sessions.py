"""Visitors' sessions from access logs in the Common Log Format, in any order.

    python examples/sessions.py PATH...

`sort_values` hands each visitor's requests to the reducer by time, without holding them all.
"""

import asyncio
import re
import sys
from collections.abc import Generator, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import amr

REQUEST = re.compile(r"(\S+) \S+ \S+ \[([^]]+)]")
GAP = timedelta(minutes=30)


class Session(NamedTuple):
    start: datetime
    end: datetime
    requests: int


def requests(line: str) -> Iterator[tuple[str, datetime]]:
    if match := REQUEST.match(line):
        yield match[1], datetime.strptime(match[2], "%d/%b/%Y:%H:%M:%S %z")
    else:
        amr.increment("other lines")


def split_at_gaps(visitor: str, times: Iterator[datetime]) -> Generator[Session, None, None]:
    start = end = next(times)
    count = 1
    for time in times:
        if time - end > GAP:
            yield Session(start, end, count)
            start, count = time, 0
        end, count = time, count + 1
    yield Session(start, end, count)


async def sessions(paths: list[str]) -> amr.Result[str, list[Session]]:
    return await amr.run(paths, requests, split_at_gaps, sort_values=True, executor="processes")


if __name__ == "__main__":
    for visitor, found in asyncio.run(sessions(sys.argv[1:])).items():
        for start, end, count in found:
            print(f"{visitor}\t{start.isoformat()}\t{end - start}\t{count}")
