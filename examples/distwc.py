"""The classic word count: a mapper for each whole file, and a partitioner of its own.

    python examples/distwc.py REDUCERS FOLDER PATH...

It writes `FOLDER/result-N.txt`. Like the C programs it follows, it splits with `strsep`'s rules,
so two separators in a row have an empty word between them.
"""

import asyncio
import re
import sys
from collections.abc import Iterator

import amr


def tokens(file: amr.File) -> Iterator[tuple[str, int]]:
    with file.open(encoding="utf-8", newline="\n") as lines:
        for line in lines:
            for token in re.split(r"[ \t\r\n]", line):
                yield token, 1


def djb2(key: str, partitions: int) -> int:
    code = 5381
    for byte in memoryview(key.encode()).cast("b"):  # signed, as C's char is
        code = (code * 33 + byte) % 2**64
    return code % partitions


async def main(reducers: int, folder: str, paths: list[str]) -> None:
    await amr.write(
        amr.files(paths),
        tokens,
        amr.Sum(),
        to=f"{folder}/result-{{partition}}.txt",
        format=lambda word, count: f"{word}: {count}",
        overwrite=True,
        partitions=reducers,
        partitioner=djb2,
        executor="processes",
    )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
