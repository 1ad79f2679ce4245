"""Reports as people ask for them, beside DuckDB; and what decimals and dates cost a mapper.

The inputs and DuckDB's queries are in ../shared/workloads/reports.py. Without that file only the
mappers are timed. amr's times include the first import of pyarrow.
"""

import csv
import os
import re
import runpy
from datetime import date, timedelta
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

from benchmarks import data
from benchmarks.measure import Stopwatch, digest, in_turn, warm

WORKLOAD = Path(__file__).parent.parent.parent / "shared/workloads/reports.py"
WRITTEN = "wide.out.parquet"  # as in the workload's query


async def access(amr):
    number = re.compile(r"/\d+")
    hits = (
        amr.log("logs/access.log*")
        .where(lambda path: path != "")
        .derive(route=lambda path: number.sub("/:id", path), failed=lambda status: status >= 500)
    )
    fold = amr.Agg(n=amr.Count(), failed=amr.Mean("failed"), p95=amr.Quantile(0.95, "size"))
    result = await amr.run(hits, amr.by("time", "route"), fold, window=amr.Window(3600))
    return [
        (hour.replace(tzinfo=None), route, *row.values()) for (hour, route), row in result.items()
    ]


async def money(amr):
    fold = amr.Agg(price=amr.Sum("l_extendedprice"), last=amr.Max("l_shipdate"))
    result = await amr.run(amr.parquet("lineitem.parquet"), amr.by("l_shipmode"), fold)
    return [(mode, *row.values()) for mode, row in result.items()]


async def sales(amr):
    with open("customers.csv", newline="") as file:
        regions = {row["customer"]: row["region"] for row in csv.DictReader(file)}
    paid = (
        amr.csv("sales/*.csv", types={"price": Decimal, "quantity": int})
        .where(lambda status: status == "paid")
        .derive(
            month=lambda day: day[:7],
            region=lambda customer: regions[customer],
            amount=lambda price, quantity: price * quantity,
        )
    )
    fold = amr.Agg(n=amr.Count(), revenue=amr.Sum("amount"), buyers=amr.CountDistinct("customer"))
    result = await amr.run(paid, amr.by("month", "region"), fold)
    return [(*key, *row.values()) for key, row in result.items()]


# Over fields with few values. Each gives the plain job's answer, so only the step differs.
STEPS = {
    "plain": lambda source: source,
    "where": lambda source: source.where(lambda status: status != "void"),
    "derive": lambda source: source.derive(status=lambda status: status.lower()),
}


async def with_step(folder, name):
    import amr

    enter(folder, "sales")
    await amr.run(amr.csv("customers.csv"), amr.by("region"), amr.Count())  # for the imports
    with Stopwatch() as watch:
        result = await amr.run(
            STEPS[name](amr.csv("sales/*.csv")), amr.by("status"), amr.Sum("price")
        )
    return {"seconds": watch.seconds, "digest": digest(result.items())}


def discounted(batch):
    """A product of decimals is as wide as its factors together, and 38 digits are the most."""
    import pyarrow as pa
    import pyarrow.compute as pc

    batch = batch.filter(pc.less_equal(batch["l_shipdate"], date(1998, 9, 2)))
    discount, tax = (batch[name].cast(pa.decimal128(3, 2)) for name in ("l_discount", "l_tax"))
    net = pc.multiply(batch["l_extendedprice"], pc.subtract(Decimal(1), discount))
    charge = pc.multiply(net, pc.add(Decimal(1), tax))
    return batch.append_column("net", net).append_column("charge", charge)


async def q1(amr):
    keys, amounts = ["l_returnflag", "l_linestatus"], ["l_quantity", "l_extendedprice"]
    columns = [*keys, *amounts, "l_discount", "l_tax", "l_shipdate"]
    sums = {f"sum of {name}": amr.Sum(name) for name in [*amounts, "net", "charge"]}
    means = {f"mean of {name}": amr.Mean(name) for name in [*amounts, "l_discount"]}
    source = amr.parquet("lineitem.parquet").transform(discounted, columns)
    result = await amr.run(source, amr.by(*keys), amr.Agg(**sums, **means, n=amr.Count()))
    return [
        (*key, *(float(value) if name in means else value for name, value in row.items()))
        for key, row in result.items()
    ]


async def wide(amr):
    fold = amr.Agg(v=amr.Sum("v"), n=amr.Count())
    await amr.write(amr.csv("wide.csv"), amr.by(*"abcd"), fold, to=WRITTEN)


def answer(rows):
    """A report that is written is read back after the clock. DuckDB rounds at each addition."""
    if not os.path.exists(WRITTEN):
        return digest([round(it, 9) if type(it) is float else it for it in row] for row in rows)
    import pyarrow.parquet as pq

    a, b, c, d, v, n = pq.read_table(WRITTEN).to_pydict().values()
    os.remove(WRITTEN)
    return digest(zip(a, b, c, d, (round(total, 4) for total in v), n, strict=True))


# Under its name in the workload: the rows that DuckDB's query gives, and the files that it reads.
REPORTS = {
    "access": (access, "logs/*"),
    "money": (money, "lineitem.parquet"),
    "sales": (sales, "sales/*.csv"),
    "q1": (q1, "lineitem.parquet"),
    "wide": (wide, "wide.csv"),
}


def enter(folder, name):
    os.chdir(folder)
    Path(WRITTEN).unlink(missing_ok=True)
    for path in Path().glob(REPORTS[name][1]):
        warm(path)


async def by_amr(folder, name):
    import amr

    enter(folder, name)
    with Stopwatch() as watch:
        rows = await REPORTS[name][0](amr)
    return {"seconds": watch.seconds, "digest": answer(rows)}


def by_duckdb(folder, name, query):
    import duckdb

    enter(folder, name)
    config = {"autoinstall_known_extensions": False}
    with duckdb.connect(config=config) as connection, Stopwatch() as watch:
        rows = connection.execute(query).fetchall()
    return {"seconds": watch.seconds, "digest": answer(rows)}


def frame_of(count):
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(23)
    shops = pl.Series([f"shop{n:03}" for n in range(100)]).gather(rng.integers(100, size=count))
    return pl.DataFrame({"shop": shops, "cents": rng.integers(10_000, size=count)})


async def frame_by_amr(count, as_arrow):
    import pyarrow.compute  # noqa: F401  (Polars is imported before its clock starts, too)

    import amr

    frame = frame_of(count).to_arrow() if as_arrow else frame_of(count)
    fold = amr.Agg(n=amr.Count(), cents=amr.Sum("cents"))
    await amr.run(amr.table(frame[:10]), amr.by("shop"), fold)  # for the engine's imports
    with Stopwatch() as watch:
        result = await amr.run(amr.table(frame), amr.by("shop"), fold)
    rows = [(shop, *row.values()) for shop, row in result.items()]
    return {"seconds": watch.seconds, "digest": digest(rows)}


def frame_by_polars(count):
    import polars as pl

    def report(frame):
        return frame.group_by("shop").agg(pl.len(), pl.sum("cents")).sort("shop").rows()

    report((frame := frame_of(count))[:10])
    with Stopwatch() as watch:
        rows = report(frame)
    return {"seconds": watch.seconds, "digest": digest(rows)}


def frames(run):
    count = int(10_000_000 * run.scale)
    trials = {"Polars": (frame_by_polars, count)}
    trials |= {"amr": (frame_by_amr, count, False), "amr on Arrow": (frame_by_amr, count, True)}
    row = in_turn(trials, run.repeats)
    return row | {f"{name} / Polars": row[name] / row["Polars"] for name in list(trials)[1:]}


KINDS = {
    "float": lambda n: n / 100,
    "Decimal": lambda n: Decimal(n).scaleb(-2),
    "date": lambda n: date(2020, 1, 1) + timedelta(n),
}
ROLES = {"added": "Sum", "compared": "Max", "collected": "Collect", "as keys": "Count"}


async def emit(kind, role, count):
    """The values are made beforehand, so that what differs is amr's work alone."""
    import amr

    values = [KINDS[kind](n) for n in range(2000)]

    def mapper(n):
        value = values[n % 2000]
        yield (value, 1) if role == "as keys" else (n % 7, value)

    await amr.run(amr.items([0]), mapper, amr.Count())  # for the imports
    with Stopwatch() as watch:
        result = await amr.run(amr.items(range(count)), mapper, getattr(amr, ROLES[role])())
    return {"seconds": watch.seconds, "digest": len(result)}


def suite(run):
    reports, mappers = {}, {}
    if WORKLOAD.exists() and find_spec("duckdb") and find_spec("pyarrow"):
        workload = runpy.run_path(str(WORKLOAD))
        folder = str(
            data.made(f"reports-x{run.scale:g}", lambda to: workload["make"](to, run.scale))
        )
        for name in REPORTS:
            peer = by_duckdb, folder, name, workload["SQL"][name]
            row = in_turn({"amr": (by_amr, folder, name), "DuckDB": peer}, run.repeats)
            reports[name] = row | {"amr / DuckDB": row["amr"] / row["DuckDB"]}
        row = in_turn({name: (with_step, folder, name) for name in STEPS}, run.repeats)
        ratios = {f"{name} / plain": row[name] / row["plain"] for name in ("where", "derive")}
        reports["a cheap step"] = row | ratios
    if find_spec("polars") and find_spec("pyarrow"):
        reports["frame"] = frames(run)
    for role in ROLES:
        kinds = [kind for kind in KINDS if (kind, role) != ("date", "added")]
        count = int(3_000_000 * run.scale)
        row = in_turn({kind: (emit, kind, role, count) for kind in kinds}, run.repeats)
        mappers[role] = row | {f"{kind} / float": row[kind] / row["float"] for kind in kinds[1:]}
    return {"reports, seconds": reports, "a mapper's values, seconds": mappers}
