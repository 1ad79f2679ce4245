"""Jobs over tables and logs, whose work commit 4429a64 stored on Python 3.11.

`python -m tests.stored.tables` made `version-2-tables`, `version-2-live` and `result-2.pickle`,
with that commit installed. They stand for those that users have, so they are never made again.
The code of the functions is part of each entry's name, so it must not change.
"""

import asyncio
import fcntl
import os
import pickle
import shutil
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import amr
from tests.stored import jobs

HERE = Path(__file__).parent
LIVE_FOLDER = "/tmp/amr-00000000"  # where the logs were; a live state holds their paths
HEADER = "time,shop,n,price\n"


def rows(start, stop):
    return "".join(
        f"{1_700_000_000 + n // 10},{'ab'[n % 7 == 0]},{n * 37 % 1500},{n % 9}.{n % 10}0\n"
        for n in range(start, stop)
    )


SALES, FEW = "fixed://sales.csv", "fixed://few.csv"
jobs.Fixed().pipe({"/sales.csv": (HEADER + rows(0, 1500)).encode()})
jobs.Fixed().pipe({"/few.csv": (HEADER + rows(0, 40)).encode()})


@dataclass
class Sale:
    shop: str
    price: Decimal


class Doubled(amr.Sum):
    def __init__(self, field):
        super().__init__(field)
        self.finish = lambda total: 2 * total


def typed(row):
    when = datetime.fromtimestamp(int(row["time"]), UTC)
    price = Decimal(row["price"])
    yield (when.date(), when, when.replace(tzinfo=None), price), price
    yield (date(2020, 1, 1), when, when.replace(tzinfo=None), price * 1000), price


def moments(row):
    when = datetime.fromtimestamp(int(row["time"]), UTC)
    price = Decimal(row["price"])
    yield row["shop"], (when, when.date(), timedelta(int(row["n"])), Sale(row["shop"], price))


def prices(row):
    yield row["shop"], Decimal(row["price"])


async def ask_typed(row):
    when = datetime.fromtimestamp(int(row["time"]), UTC)
    yield when.date(), Decimal(row["price"])


async def total(day, prices):
    return day, sum([price async for price in prices])


def shop_of(line):
    yield line.split(",")[1], 1


def dated(line):
    time, shop, _, price = line.split(",")
    yield (datetime.fromtimestamp(int(time), UTC), shop), Decimal(price)


BY_SHOP = amr.by("shop")
WHOLE = amr.Agg(n=amr.Count(), sum=amr.Sum("n"), mean=amr.Mean("n"), most=amr.Max("n"))
TEXT_SUMS = amr.Agg(sum=amr.Sum("price"), mean=amr.Mean("price"))
SKETCHES = amr.Agg(
    median=amr.Quantile(0.5, "n"),
    high=amr.Quantile(0.9, "n"),
    different=amr.CountDistinct("n", exact=False),
)
JOBS = {
    "typed-keys": amr.Job(amr.csv(FEW), typed, amr.Sum(), split_size=500),
    "typed-values": amr.Job(amr.csv(FEW), moments, jobs.listed),
    "decimals": amr.Job(amr.csv(FEW), prices, amr.Agg(sum=amr.Sum(), most=amr.Max())),
    "typed-calls": amr.Job(amr.csv(FEW), ask_typed, total),
    "columns": amr.Job(amr.csv(SALES), BY_SHOP, WHOLE, split_size=12_000),
    "subclass": amr.Job(amr.csv(FEW), BY_SHOP, Doubled("n")),
    "text-sums": amr.Job(amr.csv(FEW), BY_SHOP, TEXT_SUMS, split_size=500),
    "few-quantiles": amr.Job(amr.csv(FEW), BY_SHOP, amr.Quantile(0.5, "n")),
    "quantile-sketch": amr.Job(amr.csv(SALES), BY_SHOP, amr.Quantile(0.5, "n")),
    "distinct-sketch": amr.Job(amr.csv(SALES), BY_SHOP, amr.CountDistinct("n", exact=False)),
}
WINDOW = amr.Window(60, lateness=5)
# Each has a reader, a mapper, a fold and a window.
LIVE = {
    "lines": (amr.lines, shop_of, amr.Sum(), None),
    "csv": (amr.csv, BY_SHOP, WHOLE, None),
    "text-sums": (amr.csv, BY_SHOP, TEXT_SUMS, None),
    "sketches": (amr.csv, BY_SHOP, SKETCHES, None),
    "window": (amr.csv, amr.by("time", "shop"), WHOLE, WINDOW),
    "dated-window": (amr.lines, dated, amr.Sum(), WINDOW),
}
ROTATED, CURRENT, LATER = (0, 1300), (1300, 1500), (1500, 2000)  # the rows of each part of a log


def log(name, *parts):
    return (HEADER if LIVE[name][0] is amr.csv else "") + "".join(rows(*part) for part in parts)


def live_job(name, path="app.log", follow=True):
    read, mapper, fold, window = LIVE[name]
    return amr.Job(read(path, follow=follow), mapper, fold, window=window, workers=1)


async def follow(name):
    async def until(records):
        while view.stats.records < records:
            await asyncio.sleep(0.01)

    Path("app.log").write_text(log(name, ROTATED))
    checkpoint = amr.Checkpoint(HERE / "version-2-live" / name)
    async with amr.live(live_job(name), checkpoint=checkpoint) as view:
        await until(ROTATED[1])
        os.rename("app.log", "app.log.1")
        Path("app.log").write_text(log(name, CURRENT))
        await until(CURRENT[1])
        await asyncio.sleep(2)  # for the state to be saved


def make():
    (folder := HERE / "version-2-tables").mkdir()
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # so that no job tidies it
    for job in JOBS.values():
        asyncio.run(amr.run(job, checkpoint=amr.Checkpoint(folder), workers=1))
    source = amr.jsonl("fixed://events.jsonl")
    result = asyncio.run(amr.run(source, amr.by("n"), amr.Agg(rows=amr.Count()), max_errors=1))
    (HERE / "result-2.pickle").write_bytes(pickle.dumps(result))
    for name in LIVE:
        os.mkdir(LIVE_FOLDER)
        os.chdir(LIVE_FOLDER)
        asyncio.run(follow(name))
        shutil.rmtree(LIVE_FOLDER)


if __name__ == "__main__":
    from tests.stored import tables  # under the name that tests know it by

    tables.make()
