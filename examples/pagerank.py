"""PageRank: a join and a sum for each round, on one warm pool.

python examples/pagerank.py EDGES.txt    # a line is "source target"
"""

import asyncio
import sys
from collections.abc import Iterator

import amr

DAMPING = 0.85
NOWHERE = ""  # stands for the pages that link to nothing, and so to everything


def edge(line: str) -> list[tuple[str, str | None]]:
    source, target = line.split()
    return [(source, target), (target, None)]


def out_links(page: str, targets: Iterator[str | None]) -> list[str]:
    return sorted({target for target in targets if target is not None})


def divide(page: str, links: Iterator[list[str]], ranks: Iterator[float]) -> dict[str, float]:
    targets, rank = next(links) or [NOWHERE], next(ranks)
    return dict.fromkeys(targets, rank / len(targets))


def shares(pair: tuple[str, dict[str, float]]) -> list[tuple[str, float]]:
    return list(pair[1].items())


async def pagerank(edges: str, tolerance: float = 1e-9) -> dict[str, float]:
    async with amr.ProcessPool() as pool:
        links = await amr.run(edges, edge, out_links, executor=pool)
        ranks = dict.fromkeys(links, 1 / len(links))
        while True:
            divided = amr.join(
                amr.Job(links, lambda pair: [pair]),
                amr.Job(amr.items(ranks.items()), lambda pair: [pair]),
                reducer=divide,
            )
            received = await amr.run(divided, shares, amr.Sum(), executor=pool)
            base = (1 - DAMPING + DAMPING * received.get(NOWHERE, 0)) / len(links)
            before, ranks = ranks, {page: base + DAMPING * received.get(page, 0) for page in links}
            if sum(abs(ranks[page] - before[page]) for page in links) < tolerance:
                return ranks


if __name__ == "__main__":
    for page, rank in sorted(asyncio.run(pagerank(sys.argv[1])).items(), key=lambda p: -p[1]):
        print(f"{page}\t{rank:.6f}")
