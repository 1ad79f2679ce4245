"""Every way to run a job, crossed with every other, against a sequential loop.

The cases are drawn from a seed until each pair of choices has met. The input has failing records
and NaNs. A burst is one call whose pairs fill several pages and batches and are too many to hand
over in a message. With little memory it also spills, and makes more runs than are merged at once.
`AMR_KERNEL=python` runs the same cases on the other kernel.
"""

import asyncio
import gzip
import io
import json
import math
import os
import random
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import pytest

import amr
from tests.support import rank

RECORDS = 300
# The burst has more keys than a batch of calls or of rows, and a hot key with more than a page.
BURST_KEYS, BURST_BYTES, HOT_FOR_EACH = 1100, 1_000_000, 7
LOGS = "lines", "jsonl", "transform"
TABLES = "log", "jsonl", "csv", "parquet", "table", "transform"
OTHER_SIDE = [("hot", 2.0), (3, 7.0), ("its own", 5.0), ("hot", 1.0)]

CHOICES = {
    "verb": ["run", "stream", "unordered", "write", "shards", "sorted", "live", "sync"],
    "mapper": ["plain", "async", "by"],
    "reducer": ["plain", "async", "fold", "max", "agg", "tree", "none"],
    "guard": ["none", "retries", "max_errors", "all"],
    "source": [
        *("list", "generator", "async", "batched", "job", "chain", "rows"),
        *("lines", "files", "gzip", "open", "log", "jsonl", "csv", "parquet"),
        *("table", "transform"),
    ],
    "executor": ["threads", "pool", "dask"],
    "memory": ["ample", "little"],
    "window": ["whole", "windows"],
    "checkpoint": ["unsaved", "checkpoint"],
    "sides": ["alone", "join"],
    "values": ["unsorted", "sort_values"],
    "follow": ["once", "follow"],
    "calls": ["uncalled", "async step", "batch", "plain", "head"],
    "size": ["small", "burst"],
}


class Case(NamedTuple):
    verb: str
    mapper: str
    reducer: str
    guard: str
    source: str
    executor: str
    memory: str
    window: str
    checkpoint: str
    sides: str
    values: str
    follow: str
    calls: str
    size: str

    @property
    def retries(self):
        return self.guard in ("retries", "all")

    @property
    def tolerant(self):
        return self.guard in ("max_errors", "all")


def settled(case):
    """Without the options that do not go with its other choices."""
    if case.source in ("batched", "job", "chain", "gzip", "open"):  # to which no step can be added
        case = case._replace(calls="uncalled")
    if case.mapper == "by":  # which finds one pair in each record
        case = case._replace(size="small")
    if case.executor == "dask":
        case = case._replace(checkpoint="unsaved")
    if case.reducer not in ("plain", "async"):
        case = case._replace(sides="alone", values="unsorted")
    if case.verb != "live" or case.source not in LOGS or case.reducer == "fold":
        case = case._replace(follow="once")  # the fold counts its finishes, as snapshots would add
    return case._replace(follow="once") if case.calls == "head" else case


def is_allowed(case):
    if case.mapper == "by":
        return case.reducer == "agg" and case.source in TABLES
    if case.verb == "live" or case.window == "windows":
        return case.reducer in ("fold", "max", "agg")
    return case.verb not in ("run", "sync") or case.reducer != "none"


def draw_cases():
    """Dask is slow, and differs only in where runs are, so it does not meet each source."""
    rng = random.Random(int(os.environ.get("AMR_TEST_SEED", 0)))
    drawn = [Case(*map(rng.choice, CHOICES.values())) for _ in range(1500)]
    drawn += [case._replace(mapper="by", reducer="agg") for case in drawn]
    drawn += [case._replace(verb="live", follow="follow") for case in drawn if case.source in LOGS]
    pairs = {
        case: {
            pair
            for pair in combinations(zip(CHOICES, case, strict=True), 2)
            if pair[1] != ("executor", "dask") or pair[0][0] != "source"
        }
        for case in filter(is_allowed, map(settled, drawn))
    }

    def merit(case):
        return len(pairs[case]), case.executor != "dask", case.checkpoint == "unsaved"

    while pairs:
        yield (best := max(pairs, key=merit))
        met = pairs[best]
        pairs = {case: rest for case, left in pairs.items() if (rest := left - met)}


class Fails(Exception):
    pass


_tried = set()


def fail_once(*name):
    """A call is tried again in the process where it failed."""
    if name not in _tried:
        _tried.add(name)
        raise Fails


def pairs_of(case, token, count, n):
    count("calls")
    yield n % 7, math.nan if n % 11 == 0 else n / 4
    if case.tolerant and n % 97 == 13:
        raise Fails
    if case.retries and n % 89 == 7 and token:
        fail_once(token, n)
    yield [None, math.nan, "bad", (1, "a")][n % 4], -1.0 if n % 4 == 2 else float(n)
    cost = 4 if case.reducer == "tree" else 1  # to which each key, and each group, is a call
    keys = BURST_KEYS // cost
    for more in range(keys if n == 150 and case.size == "burst" else 0):
        yield f"{more * 7919 % keys:0{BURST_BYTES // keys}}", float(more)
        yield from (("hot", more + part / 8) for part in range(HOT_FOR_EACH // cost))


def row_of(case, n):
    """Record n of a table. `by` finds one pair in it, or fails where a mapper would."""
    x = "oops" if case.tolerant and n % 97 == 13 else math.nan if n % 111 == 0 else n / 4
    return {"n": n, "time": time_of(n), "key": f"k{n % 7}", "x": x, "note": "a,b"}


def pairs_by(case, token, count, n):
    if (row := row_of(case, n))["x"] == "oops":
        raise Fails
    yield row["key"], row["x"]


def time_of(n):
    return n - 50 * (n % 41 == 0)


def numbers_in(record):
    if isinstance(record, amr.File):
        return [int(Path(record.path).name)]
    if isinstance(record, dict):
        return [int(record["n"])]
    return (
        record
        if isinstance(record, list)
        else [int(record[0] if type(record) is tuple else record)]
    )


def plain_mapper(case, token, record):
    for n in numbers_in(record):
        for key, value in pairs_of(case, token, amr.increment, n):
            yield (time_of(n), key) if case.window == "windows" else key, value


async def async_mapper(case, token, record):
    await asyncio.sleep(0.002 * (numbers_in(record)[0] % 50 == 0))
    for pair in plain_mapper(case, token, record):
        yield pair


def summary(case, token, count, key, *sides):
    count("keys")
    key = key[1] if case.window == "windows" else key
    text = "|".join(",".join(map(repr, values)) for values in sides)
    if case.tolerant and key == "bad":
        raise Fails
    if case.retries and key in ("hot", 3) and token:
        fail_once(token, "key", key)
    return text


async def async_summary(case, token, key, *sides):
    lists = []
    for values in sides:
        lists.append([value async for value in values])
    return summary(case, token, amr.increment, key, *lists)


def joined(case, token, key, values):
    if case.tolerant and key == "bad":
        raise Fails
    if case.retries and key in ("hot", 3):
        fail_once(token, "key", key)
    return ",".join(value if isinstance(value, str) else repr(value) for value in values)


async def async_joined(*arguments):
    return joined(*arguments)


def add(count, texts, value):
    count("added")
    texts.append(repr(value))
    return texts


def finish(case, count, texts):
    count("keys")
    if case.tolerant and texts[0] == "-1.0":
        raise Fails
    return ",".join(texts)


def mapper_for(case, token):
    if case.mapper == "by":
        return amr.by("time", "key") if case.window == "windows" else amr.by("key")
    return partial(plain_mapper if case.mapper == "plain" else async_mapper, case, token)


def reducer_for(case, token):
    # Thousands of plain calls would be hundreds of trips to Dask. test_tree.py has some there.
    combine = async_joined if case.mapper == "async" or case.executor == "dask" else joined
    field = "x" if case.mapper == "by" else None
    return {
        "plain": partial(summary, case, token, amr.increment),
        "async": partial(async_summary, case, token),
        "fold": amr.Fold(
            start=list,
            add=partial(add, amr.increment),
            merge=list.__iadd__,
            finish=partial(finish, case, amr.increment),
        ),
        "max": amr.Max(),
        "tree": amr.Tree(partial(combine, case, token), limit=30),
        "agg": amr.Agg(
            n=amr.Count(), max=amr.Max(field), sum=amr.Sum(field), p0=amr.Quantile(0, field)
        ),
        "none": None,
    }[case.reducer]


def source_for(case, folder):
    """Record n is on line n + 1 or, under a header, n + 2."""

    def saved(name, lines, encode=bytes):
        (folder / name).parent.mkdir(exist_ok=True)
        if not (folder / name).exists():
            (folder / name).write_bytes(encode("".join(f"{line}\n" for line in lines).encode()))
        return folder / name

    async def from_loop():
        for n in numbers:
            yield n

    async def numbered(n):
        yield n, 1

    def parquet():
        arrow, writer = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
        if not (folder / "in").exists():
            writer.write_table(arrow.Table.from_pylist(texts), folder / "in", row_group_size=50)
        return amr.parquet(folder / "in")

    numbers, follow = range(RECORDS), case.follow == "follow"
    rows = [row_of(case, n) for n in numbers]
    texts = [row | {"x": str(row["x"])} for row in rows]  # an Arrow column has one type
    table = [",".join(rows[0]), *('{n},{time},{key},{x},"{note}"'.format(**row) for row in rows)]
    return {
        "list": lambda: amr.items(list(numbers)),
        "generator": lambda: amr.items(n for n in numbers),
        "async": lambda: amr.items(from_loop()),
        "batched": lambda: amr.items(numbers).batched(1),
        "job": lambda: amr.Job(amr.items(numbers[::-1]), lambda n: [(n, 1)], amr.Sum()),
        "chain": lambda: amr.Job(amr.Job(amr.items(numbers), numbered), lambda pair: [pair]),
        "rows": lambda: amr.Job(
            amr.items(numbers), lambda n: [(n, 1)], executor="threads", workers=1, checkpoint=None
        ).rows(["n"]),
        "lines": lambda: amr.lines(saved("in.txt", numbers), follow=follow),
        "files": lambda: amr.files([saved(str(n), [n]) for n in numbers]),
        "gzip": lambda: saved("in.gz", numbers, gzip.compress),
        "open": lambda: io.BytesIO(saved("in.txt", numbers).read_bytes()),
        "log": lambda: amr.log(
            saved("in.log", ("n={n} time={time}\n key={key} x={x}".format(**row) for row in rows)),
            "logfmt",
            starts="n=",
        ),
        "jsonl": lambda: amr.jsonl(saved("in.jsonl", map(json.dumps, rows)), follow=follow),
        "csv": lambda: amr.csv(
            saved("day=1/in.csv", [*table, table[0], "Total,9"]),
            types={"note": lambda text: text, "day": int},
            footer=1,
        ),
        "parquet": parquet,
        "table": lambda: amr.table(pytest.importorskip("polars").DataFrame(texts)),
        "transform": lambda: amr.jsonl(
            saved("in.jsonl", map(json.dumps, texts)), follow=follow
        ).transform(lambda batch: batch.drop_columns("note")),
    }[case.source]()


def with_calls(case, token, source):
    """Steps that leave the records as they are, and fail once where they may."""
    if case.calls == "uncalled":
        return source
    number = amr.field("path" if case.source == "files" else "n")

    def plain(n=number):
        if case.retries and "17" in str(n):
            fail_once(token, "step", str(n))
        return n

    if case.calls in ("plain", "head"):
        if case.source in ("jsonl", "csv", "parquet", "rows", "table", "transform"):
            source = source.derive(n=plain)
        source = source.head(RECORDS) if case.calls == "head" else source
        return source.where(lambda n=number: plain(n) is not None)

    async def same(n=number):
        await asyncio.sleep(0.002 * (str(n)[-2:] == "50"))
        return plain(n)

    async def is_there(n=number):
        found = await same(n)
        return [it is not None for it in found] if case.calls == "batch" else found is not None

    packed = partial(amr.Batch, limit=16) if case.calls == "batch" else lambda function: function
    if case.source in ("jsonl", "csv", "parquet", "rows"):
        source = source.derive(n=packed(same))
    return source.where(packed(is_there))


def sorted_if_asked(case, pairs):
    return sorted(pairs, key=lambda it: rank(it[1])) if case.values == "sort_values" else pairs


def sequential(case):
    """The results, the failed records and keys, and the counters and counts."""
    pairs, failed, counters = [], [], Counter()

    def attempt(function):
        counts = Counter()
        with suppress(Fails):
            result = function(lambda name: counts.update([name]))
            counters.update(counts)
            return result

    make = pairs_by if case.mapper == "by" else pairs_of
    for n in range(RECORDS):
        made = attempt(lambda count, n=n: list(make(case, None, count, n)))
        if case.window == "windows":
            start = time_of(n) // 100 * 100
            made = made and [((start, key), value) for key, value in made]
        pairs += made or []
        failed += [n] if made is None else []
    if case.reducer == "none":
        return pairs, failed, counters, len(pairs)
    groups, results = {}, []
    inputs = [pairs, OTHER_SIDE] if case.sides == "join" else [pairs]
    for side, its_pairs in enumerate(inputs):
        for key, value in sorted_if_asked(case, its_pairs):
            groups.setdefault(rank(key), (key, [[] for _ in inputs]))[1][side].append(value)
    for _, (key, sides) in sorted(groups.items(), key=lambda group: group[0]):
        values = sides[0]
        if case.reducer in ("max", "agg"):
            result = max([value for value in values if not math.isnan(value)] or values)
            if case.reducer == "agg":
                least = min(
                    (value + 0.0 for value in values if not math.isnan(value)), default=None
                )
                result = {"n": len(values), "max": result, "sum": sum(values), "p0": least}
        else:
            result = attempt(lambda count, k=key, v=sides: summary(case, None, count, k, *v))
        results += [] if result is None else [(key, result)]
        failed += [key] if result is None else []
    counters["keys"] *= case.reducer != "tree"
    counters["added"] = len(pairs) * (case.reducer == "fold")
    return results, failed, +counters, len(pairs)


async def caught_up(view, expected):
    """A followed file has no end, so this waits for the right answer, or gives the last."""
    with suppress(TimeoutError):
        async with asyncio.timeout(30):
            while True:
                result = await view.snapshot()
                if result.stats.records == RECORDS and [*map(repr, result.items())] == expected:
                    break
                await asyncio.sleep(0.05)
    return result


async def synced(case, job, folder, results):
    """A table does not give back Python's types, so it is held against one of the right results."""

    def rows(table):
        with closing(sqlite3.connect(folder / "out.db")) as db:
            return db.execute(f"SELECT * FROM {table}").fetchall()

    names = ["start", "k"] if case.window == "windows" else ["k"]
    is_again, sync = (folder / "out.db").exists(), partial(amr.sync, key_columns=names)
    stats = await sync(job, to=amr.sql(url := f"sqlite:///{folder}/out.db", "made"))
    await sync(amr.items(results), lambda pair: [pair], to=amr.sql(url, "known"))
    assert (stats.upserted, stats.deleted) == (0 if is_again else len(results), 0)
    known = dict(zip(rows("known"), map(repr, results), strict=True))
    return [known.get(row, row) for row in rows("made")], stats


async def carry_out(case, job, folder, results):
    """The results as text, and the stats."""
    expected = list(map(repr, results))
    if case.verb == "sync":
        return await synced(case, job, folder, results)
    if (verb := case.verb) in ("write", "shards", "sorted"):
        to = folder / "out" / ("{partition}" if verb != "write" else "0")
        options = {"overwrite": True, "order_by": ["key"] if verb == "sorted" else None}
        stats = await amr.write(job, to=to, format=lambda *pair: repr(pair), **options)
        files = sorted(to.parent.iterdir(), key=lambda path: int(path.name))
        return [line for path in files for line in path.read_text().splitlines()], stats
    if verb == "live":
        async with amr.live(job) as view:
            result = await (caught_up(view, expected) if case.follow == "follow" else view.result())
    elif verb == "run":
        result = await amr.run(job)
    else:
        async with amr.stream(job, ordered=verb == "stream") as stream:
            return [repr(pair) async for pair in stream], stream.stats
    return list(map(repr, result.items())), result.stats


def culprit(case, error):
    if error.path is None and error.line is None:
        return error.key
    if case.source == "transform":  # whose rows have a file, but no line
        return error.record["n"]
    if case.source == "files":
        return int(Path(error.path).name)
    if case.source == "log":  # of two lines each
        return error.line // 2
    return error.line - (2 if case.source == "csv" else 1)


def job_for(case, executor, folder):
    token = str(folder)
    source, mapper = with_calls(case, token, source_for(case, folder)), mapper_for(case, token)
    own = {
        "retries": int(case.retries),
        "max_errors": 10 * case.tolerant,
        "timeout": 60 if (case.guard, case.executor) == ("all", "pool") else None,
        **({"split_size": 150} if case.memory == "little" else {}),
    }
    make = partial(amr.Job, source, mapper, **own)
    if case.sides == "join":
        make = partial(amr.join, make(), amr.Job(amr.items(OTHER_SIDE), lambda it: [it]), **own)
    return make(
        reducer=reducer_for(case, token),
        checkpoint=amr.Checkpoint(folder / "saved") if case.checkpoint == "checkpoint" else None,
        sort_values=case.values == "sort_values",
        executor=executor,
        workers=2,
        partitions=3,
        window=amr.Window(100, lateness=50) if case.window == "windows" else None,
        memory="60KB" if case.memory == "little" else None,
    )


@pytest.mark.parametrize("case", list(draw_cases()), ids="-".join)
def test_every_route_gives_the_answer_of_a_loop(request, tmp_path, case):
    executor, answer = request.getfixturevalue(case.executor), sequential(case)
    for again in range(2 if case.checkpoint == "checkpoint" else 1):
        job = job_for(case, executor, tmp_path)
        lines, stats = asyncio.run(carry_out(case, job, tmp_path, answer[0]))
        check(case, lines, stats, *answer, resumed=again and case.follow == "follow")
    is_saved = case.mapper == "async" or case.source in ("gzip", "log", "csv", "parquet", *LOGS)
    is_saved &= case.calls != "head" or case.mapper == "async"
    if case.checkpoint == "checkpoint" and is_saved and not case.tolerant and case.follow == "once":
        assert stats.reused


def sorted_place(pair):
    """Digits are a number. Other text comes after all values, and then what is missing."""
    key = int(pair[0]) if isinstance(pair[0], str) and pair[0].isdecimal() else pair[0]
    return (2,) if key in (None, "") or key != key else (isinstance(key, str), rank(key))


def check(case, lines, stats, results, failed, counters, pairs, resumed):
    in_order = case.verb not in ("unordered", "shards") or case.reducer == "none"
    in_order &= (case.verb, case.mapper) != ("unordered", "async")
    arranged = list if in_order else sorted
    if case.verb == "sorted":
        results = sorted(results, key=sorted_place)
    expected = arranged(map(repr, results))
    assert len(lines) == len(expected)
    assert [pair for pair in zip(arranged(lines), expected, strict=True) if len({*pair}) > 1] == []
    culprits = Counter(culprit(case, error) for error in stats.errors)
    # A live view that goes on from a saved state reports only the errors of its own run.
    assert culprits <= Counter(failed) if resumed else culprits == Counter(failed)
    for error in stats.errors:
        assert "holds 'oops'" in str(error) if case.mapper == "by" else type(error.cause) is Fails
        if case.mapper == "by":  # which may read no more of a record than it names
            assert error.record["x"] == "oops"
        elif error.key is None:
            assert numbers_in(error.record) == [culprit(case, error)]
    assert stats.counters == counters
    is_join = case.sides == "join"
    own = stats.stages[-3 if is_join else -1]
    assert (own.records, own.pairs, own.late) == (RECORDS, pairs, 0)
    if case.follow == "once":  # or else only the windows that have closed count
        assert stats.stages[-1].keys == (0 if case.reducer == "none" else len(results))
