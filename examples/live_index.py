"""An inverted index, word to file and line, built while the files are still being read.

python examples/live_index.py MAPPERS REDUCERS PATH...
"""

import argparse
import asyncio
from collections.abc import Iterator, Mapping
from pathlib import Path

import amr

Place = tuple[str, int]


def places(found: amr.Located[str]) -> Iterator[tuple[str, Place]]:
    for word in found.record.lower().split():
        yield word, (Path(found.path).name, found.line)


def show(title: str, index: Mapping[str, list[Place]]) -> None:
    print(title)
    for word, found in index.items():
        print(f"  {word}: {', '.join(f'{file} {line}' for file, line in found)}")


async def main(mappers: int, reducers: int, paths: list[str]) -> None:
    source = amr.lines(paths, located=True)
    async with amr.live(
        source, places, amr.Collect(), workers=mappers, partitions=reducers, buffer=10
    ) as view:
        index = await view.result()
    for number, part in enumerate(index.partitions):
        show(f"reducer {number}", part)
    show("all", index)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mappers", type=int)
    parser.add_argument("reducers", type=int)
    parser.add_argument("paths", nargs="+")
    asyncio.run(main(**vars(parser.parse_args())))
