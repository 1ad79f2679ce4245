"""Seeded inputs, made on first use and kept in `benchmarks/data/`."""

import json
import os
import random
import shutil
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cache
from itertools import accumulate
from pathlib import Path
from string import ascii_lowercase

ROOT = Path(os.environ.get("AMR_BENCH_DATA", Path(__file__).parent / "data"))
FILE_PERCENTS = 30, 20, 15, 10, 10, 5, 5, 5
USERS = 200_000
HITS = 2_000_000


@cache
def vocabulary():
    """About 108,000 words of 2 to 9 letters, and their cumulative Zipf weights."""
    rng = random.Random(1)
    drawn = ("".join(rng.choices(ascii_lowercase, k=rng.randint(2, 9))) for _ in range(130_000))
    words = list(dict.fromkeys(drawn))
    return words, list(accumulate(1 / (index + 1) for index in range(len(words))))


def text(rng, scale):
    words, weights = vocabulary()
    while True:
        yield " ".join(rng.choices(words, cum_weights=weights, k=10))


def documents(rng, scale):
    for number, line in enumerate(text(rng, scale)):
        yield f"{number} {line}"


def events(rng, scale):
    words, _ = vocabulary()
    while True:
        user, second = rng.randrange(int(USERS * scale)), rng.randrange(24 * 3600)
        url, size = f"/{rng.choice(words)}", rng.randrange(9999)
        yield json.dumps({"user": f"u{user}", "ts": second, "url": url, "bytes": size})


def hits(rng, scale):
    """Three hours of an access log in the combined format. The shop's checkout is unwell."""
    paths = ["/", "/search?q=tea", "/cart", "/checkout", "/static/app.js"]
    agents = [
        "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
        "curl/8.4.0",
    ]
    for number in range(int(HITS * scale)):
        time = datetime(2025, 1, 31, 9) + timedelta(hours=3 * number / (HITS * scale))
        path, size = rng.choice(paths), int(rng.lognormvariate(8, 1))
        status = rng.choices([200, 404, 503], [40, 2, 20 if path == "/checkout" else 1])[0]
        yield (
            f"192.0.2.{rng.randrange(1, 255)} - - [{time:%d/%b/%Y:%H:%M:%S} +0000] "
            f'"GET {path} HTTP/1.1" {status} {size} "-" "{rng.choice(agents)}"'
        )


def sort_records(rng, scale):
    while True:
        yield rng.randbytes(49).hex()


def users(rng, scale):
    for user in range(int(USERS * scale)):
        yield f"u{user} {rng.choice(['free', 'team', 'enterprise'])}"


SHAPES = {  # how to make lines, and how many there are at scale 1
    "text": (text, 2_000_000),
    "documents": (documents, 500_000),
    "events": (events, 1_000_000),
    "hits": (hits, HITS),
    "sort_records": (sort_records, 1_500_000),
    "users": (users, USERS),
}


def made(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has filled, whole."""
    folder = ROOT / name
    if not folder.exists():
        draft = ROOT / f"{name}.draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        fill(draft)
        draft.rename(folder)
    return folder


def write_lines(path: Path, lines: Iterator[str], count: float) -> None:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for _, line in zip(range(int(count)), lines, strict=False))


def paths(shape: str, scale: float, percents=FILE_PERCENTS) -> list[str]:
    make, count = SHAPES[shape]

    def fill(folder):
        lines = make(random.Random(shape), scale)
        for number, percent in enumerate(percents):
            write_lines(folder / f"{number:05}.txt", lines, count * scale * percent / 100)

    return sorted(map(str, made(f"{shape}-x{scale:g}-{len(percents)}", fill).iterdir()))
