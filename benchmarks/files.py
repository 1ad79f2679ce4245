"""Many small files, and one large CSV."""

import csv
import os
import random
from collections import defaultdict

from benchmarks import by_hand, data
from benchmarks.jobs import JOBS, words
from benchmarks.measure import Stopwatch, digest, in_turn


def small_files(scale):
    count = int(10_000 * scale)
    return os.path.dirname(data.paths("text", count * 16.001 / 2_000_000, [100 / count] * count)[0])


def large_csv(scale):
    def fill(folder):
        rng, (names, _) = random.Random(0), data.vocabulary()
        with open(folder / "orders.csv", "w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "customer", "country", "cents", "product", "note"])
            for number in range(int(2_000_000 * scale)):
                note = rng.choice(
                    ["", "", "gift", "call first, please", 'leave at "B"\nring twice']
                )
                country, cents = f"C{rng.randrange(200)}", rng.randrange(10**5)
                writer.writerow(
                    [number, rng.choice(names), country, cents, rng.choice(names), note]
                )

    return str(data.made(f"csv-x{scale:g}", fill) / "orders.csv")


def revenue(row):
    yield row["country"], int(row["cents"])


async def with_amr(path, is_csv):
    import amr

    source, mapper = (amr.csv(path), revenue) if is_csv else (path, words)
    with Stopwatch() as watch:
        result = await amr.run(source, mapper, amr.Sum(), executor="processes")
    return {"seconds": watch.seconds, "digest": digest(result.items())}


def batched_pool(folder):
    with Stopwatch() as watch:
        paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder))]
        pairs = by_hand.pool(JOBS["wordcount"], [paths], len(paths) // (4 * os.cpu_count()) + 1)
    return {"seconds": watch.seconds, "digest": digest(pairs)}


def dict_reader(path):
    with Stopwatch() as watch, open(path, newline="") as file:
        totals = defaultdict(int)
        for row in csv.DictReader(file):
            for key, value in revenue(row):
                totals[key] += value
    return {"seconds": watch.seconds, "digest": digest(sorted(totals.items()))}


def suite(run):
    folder, table = small_files(run.scale), large_csv(run.scale)
    pairs = {
        "10,000 files of 1 KB": {
            "amr": (with_amr, folder, False),
            "by hand": (batched_pool, folder),
        },
        "one large CSV": {"amr": (with_amr, table, True), "by hand": (dict_reader, table)},
    }
    rows = {name: in_turn(trials, run.repeats) for name, trials in pairs.items()}
    for row in rows.values():
        row["by hand / amr"] = row["by hand"] / row["amr"]
    return {"files, seconds": rows}
