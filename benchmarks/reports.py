"""Reports as people ask for them, beside DuckDB; and what decimals and dates cost a mapper.

The inputs and DuckDB's queries are in ../shared/workloads/reports.py. Without that file only the
mappers are timed. amr's times include the first import of pyarrow.
"""

import os
import runpy
from datetime import date, timedelta
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

from benchmarks import data
from benchmarks.measure import Stopwatch, digest, in_turn, warm

WORKLOAD = Path(__file__).parent.parent.parent / "shared/workloads/reports.py"


async def money(amr):
    fold = amr.Agg(price=amr.Sum("l_extendedprice"), last=amr.Max("l_shipdate"))
    result = await amr.run(amr.parquet("lineitem.parquet"), amr.by("l_shipmode"), fold)
    return [(mode, *row.values()) for mode, row in result.items()]


# Under its name in the workload: the rows that DuckDB's query gives, and the files that it reads.
REPORTS = {"money": (money, "lineitem.parquet")}


def enter(folder, name):
    os.chdir(folder)
    for path in Path().glob(REPORTS[name][1]):
        warm(path)


async def by_amr(folder, name):
    import amr

    enter(folder, name)
    with Stopwatch() as watch:
        rows = await REPORTS[name][0](amr)
    return {"seconds": watch.seconds, "digest": digest(rows)}


def by_duckdb(folder, name, query):
    import duckdb

    enter(folder, name)
    config = {"autoinstall_known_extensions": False}
    with duckdb.connect(config=config) as connection, Stopwatch() as watch:
        rows = connection.execute(query).fetchall()
    return {"seconds": watch.seconds, "digest": digest(rows)}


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
    for role in ROLES:
        kinds = [kind for kind in KINDS if (kind, role) != ("date", "added")]
        count = int(3_000_000 * run.scale)
        row = in_turn({kind: (emit, kind, role, count) for kind in kinds}, run.repeats)
        mappers[role] = row | {f"{kind} / float": row[kind] / row["float"] for kind in kinds[1:]}
    return {"reports, seconds": reports, "a mapper's values, seconds": mappers}
