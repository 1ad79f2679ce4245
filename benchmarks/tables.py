"""A mean by key over the everyday files, beside DuckDB, Polars and a plain loop."""

import csv
import json
import math
import os
import tempfile
from collections import defaultdict
from importlib.util import find_spec
from statistics import geometric_mean

from benchmarks.everyday import QUESTIONS, path_of
from benchmarks.measure import Stopwatch, digest, in_turn, warm

TWO_KEYS = "orders.csv, two keys and four aggregates"


def timed(watch, means):
    """Sums in another order differ in their last bits, so means are rounded.

    A mean of decimals may lie right between two roundings. Its product with pi does not.
    """
    rounded = ((key, f"{mean * math.pi:.5e}") for key, mean in sorted(means))
    return {"seconds": watch.seconds, "digest": digest(rounded)}


def source_of(path):
    import amr

    return getattr(amr, os.path.splitext(path)[1][1:])(warm(path))


async def by_field(path, key, field):
    import amr

    source = source_of(path)
    with Stopwatch() as watch:
        result = await amr.run(source, amr.by(key), amr.Mean(field))
    return timed(watch, result.items())


async def by_mapper(path, key, field):
    import amr

    def mapper(record):
        yield record[key], float(record[field])

    source = source_of(path)
    with Stopwatch() as watch:
        result = await amr.run(source, mapper, amr.Mean(), executor="processes")
    return timed(watch, result.items())


def by_hand(path, key, field):
    totals = defaultdict(lambda: [0, 0])
    with open(warm(path), encoding="utf-8", newline="") as file, Stopwatch() as watch:
        table = csv.DictReader(file, delimiter=";" if key == "station" else ",")
        for record in map(json.loads, file) if path.endswith(".jsonl") else table:
            total = totals[record[key]]
            total[0] += float(record[field])
            total[1] += 1
    return timed(watch, ((key, total / count) for key, (total, count) in totals.items()))


def in_sql(path, query):
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        table = "'" + warm(path).replace("'", "''") + "'"
        with Stopwatch() as watch:
            rows = connection.execute(f"{query} FROM {table} GROUP BY ALL ORDER BY ALL").fetchall()
    return watch, rows


def duckdb_mean(path, key, field):
    return timed(*in_sql(path, f"SELECT {key}, avg({field})"))


def polars_mean(path, key, field):
    import polars as pl

    warm(path)
    with Stopwatch() as watch:
        if path.endswith(".csv"):
            table = pl.scan_csv(path, separator=";" if key == "station" else ",")
        else:
            table = pl.scan_ndjson(path) if path.endswith(".jsonl") else pl.scan_parquet(path)
        rows = table.group_by(key).agg(pl.col(field).mean()).sort(key).collect().rows()
    return timed(watch, rows)


async def four_aggregates(path, keys, field):
    import amr

    source = source_of(path)
    fold = amr.Agg(n=amr.Count(), mean=amr.Mean(field), low=amr.Min(field), high=amr.Max(field))
    with Stopwatch() as watch:
        result = await amr.run(source, amr.by(*keys), fold)
    return timed(watch, ((key, row["mean"]) for key, row in result.items()))


def duckdb_four(path):
    watch, rows = in_sql(path, "SELECT country, day, avg(price), count(*), min(price), max(price)")
    return timed(watch, (((row[0], str(row[1])), row[2]) for row in rows))


def cleaned(event):
    if event["status"] != 404:
        user = event["user"]
        yield None, {"ts": event["ts"], "path": event["path"], "ms": event["ms"], "id": user["id"]}


async def clean_to_shards(path):
    import amr

    source = source_of(path)
    with tempfile.TemporaryDirectory() as folder, Stopwatch() as watch:
        to = f"{folder}/{{partition}}.jsonl"
        stats = await amr.write(source, cleaned, to=to, key_columns=[], executor="processes")
    return {"seconds": watch.seconds, "digest": stats.pairs}


def clean_by_hand(path):
    rows = 0
    with open(warm(path)) as file, tempfile.TemporaryFile("w") as out, Stopwatch() as watch:
        for line in file:
            for _, row in cleaned(json.loads(line)):
                out.write(json.dumps(row) + "\n")
                rows += 1
    return {"seconds": watch.seconds, "digest": rows}


def suite(run):
    peers = {"DuckDB": duckdb_mean, "Polars": polars_mean}
    peers = {name: trial for name, trial in peers.items() if find_spec(name.lower())}
    seconds = {}
    for name, question in QUESTIONS.items():
        path = path_of(name, run.scale)
        engines = {"by": by_field, **peers, "mapper": by_mapper, "loop": by_hand}
        trials = {engine: (trial, path, *question) for engine, trial in engines.items()}
        trials["Agg"] = four_aggregates, path, question[:1], question[1]
        seconds[name] = in_turn(trials, run.repeats)
    if "DuckDB" in peers and find_spec("pyarrow"):
        question = path_of("orders.parquet", run.scale), *QUESTIONS["orders.csv"]
        trials = {engine: (trial, *question) for engine, trial in {"by": by_field, **peers}.items()}
        seconds["orders.parquet"] = in_turn(trials, run.repeats)
        path = path_of("orders.csv", run.scale)
        trials = {"by": (four_aggregates, path, ["country", "day"], "price")}
        seconds[TWO_KEYS] = in_turn(trials | {"DuckDB": (duckdb_four, path)}, run.repeats)
    wanted = [*(("by", peer) for peer in peers), ("Agg", "by"), ("loop", "mapper")]
    ratios = {
        name: {f"{a} / {b}": row[a] / row[b] for a, b in wanted if {a, b} <= row.keys()}
        for name, row in seconds.items()
    }
    ratios["geometric mean of three"] = {
        ratio: geometric_mean(ratios[name][ratio] for name in QUESTIONS)
        for ratio in ratios["orders.csv"]
    }
    path = path_of("requests.jsonl", run.scale)
    row = in_turn({"amr": (clean_to_shards, path), "loop": (clean_by_hand, path)}, run.repeats)
    return {
        "a mean by key, seconds": seconds,
        "ratios": ratios,
        "cleaning to shards": {"requests.jsonl": row | {"loop / amr": row["loop"] / row["amr"]}},
    }
