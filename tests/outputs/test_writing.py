"""`amr.write`: formats, and output that is whole or absent."""

import asyncio
import csv
import gzip
import math
import os
import re
import signal
import subprocess
import threading
from collections import deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import MappingProxyType

import numpy as np
import pytest

import amr
from tests.support import itself, listed, meet, records_of, script, until, words

AWKWARD = ["", " a ", '"q"', "a\tb", "a\nb", "a\r\nb", "a,b", "a\\tb", "é\u2028"]


def first(key, values):
    return next(values)


def write(pairs, **options):
    return amr.write(amr.items(pairs), itself, first, **options)


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_text() for p in folder.rglob("*")}


async def test_awkward_keys_survive_a_round_trip(executor, tmp_path):
    pairs = sorted((key, "v" + key) for key in AWKWARD)
    for suffix in "jsonl", "csv", "tsv", "jsonl.zst":
        stats = await write(pairs, to=tmp_path / f"out.{suffix}", executor=executor)
        assert stats.keys == len(pairs)
    for source in amr.jsonl(tmp_path / "out.jsonl*"), amr.csv([tmp_path / "out.csv"] * 2):
        assert [(row["key"], row["value"]) for row in await records_of(source)] == pairs * 2
    unescape = partial(
        re.sub, r"\\(.)", lambda m: {"t": "\t", "n": "\n", "r": "\r"}.get(m[1], m[1])
    )
    lines = await records_of(tmp_path / "out.tsv")
    assert [tuple(map(unescape, line.split("\t"))) for line in lines] == pairs


async def test_values_that_are_not_text(tmp_path):
    pairs = [(None, True), (date(2026, 1, 2), {3, 1}), (("a", 1), {"x": 0.5})]
    await write(pairs, to=tmp_path / "out.tsv")
    assert tree(tmp_path) == {"out.tsv": '\ttrue\n2026-01-02\t[1, 3]\n["a", 1]\t{"x": 0.5}\n'}
    with pytest.raises(amr.TaskError, match=r"key 1: .*bytes has no text form.*format="):
        await write([(1, b"x")], to=tmp_path / "bytes.jsonl")


@pytest.mark.parametrize("escape", [True, False])
async def test_text_stays_text_in_a_spreadsheet(tmp_path, escape):
    texts = sorted(["=1+1", "+1", "-1+1", "@a", "\t=1"])
    await write(
        [(-1, -2.5), *zip(texts, texts, strict=True)], to=tmp_path / "o.csv", escape_formulas=escape
    )
    with open(tmp_path / "o.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [
        ["key", "value"],
        ["-1", "-2.5"],
        *[["'" * escape + text] * 2 for text in texts],
    ]


async def test_a_file_for_each_partition_written_at_once(executor, tmp_path):
    def format(key, value):
        meet(tmp_path / "writers", key)
        return f"{key}={value}"

    options = {"partitions": 3, "partitioner": lambda key, n: key, "workers": 2}
    to = tmp_path / "out/{partition}/p.txt"
    await write([(0, "a"), (2, "b")], to=to, format=format, executor=executor, **options)
    files = {name: text for name, text in tree(tmp_path / "out").items() if text is not False}
    assert files == {"0/p.txt": "0=a\n", "1/p.txt": "", "2/p.txt": "2=b\n"}


async def test_pairs_with_no_reducer_and_an_async_reducer(executor, tmp_path):
    async def count(key, values):
        return len([value async for value in values])

    await amr.write(amr.items("bab"), words, to=tmp_path / "a.tsv.gz", executor=executor)
    await amr.write(amr.items("bab"), words, count, to=tmp_path / "b.tsv", executor=executor)
    assert gzip.decompress((tmp_path / "a.tsv.gz").read_bytes()) == b"b\t1\na\t1\nb\t1\n"
    assert (tmp_path / "b.tsv").read_text() == "a\t1\nb\t2\n"


async def test_existing_output_is_refused_before_any_work(file, tmp_path):
    path, calls = file("old", "out.tsv"), []
    with pytest.raises(amr.Error, match="overwrite=True"):
        await amr.write(amr.items("a"), calls.append, listed, to=path)
    assert not calls
    await write([("new", 1)], to=path, overwrite=True)
    assert tree(tmp_path) == {"out.tsv": "new\t1\n"}


async def test_a_failed_job_leaves_earlier_output_whole(executor, tmp_path):
    options = {"to": tmp_path / "{partition}.tsv", "overwrite": True, "executor": executor}
    await write([(n, "old") for n in range(20)], **options)
    before = tree(tmp_path)
    with pytest.raises(amr.TaskError, match="key 13"):
        await write([(n, 0) for n in range(20)], format=lambda k, v: str(1 / (k - 13)), **options)
    assert tree(tmp_path) == before


async def test_a_move_that_fails_puts_everything_back(file, tmp_path):
    file("old", "0/p.tsv")
    file("a file where a folder is needed", "2")
    before = tree(tmp_path)
    with pytest.raises(amr.Error, match="cannot be written"):
        await write([(1, 1)], to=tmp_path / "{partition}/p.tsv", partitions=3, overwrite=True)
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"to": "out.txt"}, ValueError, "names no format"),
        ({"to": "{partition:x}.tsv"}, ValueError, "cannot number files"),
        ({"to": "out.parquet.gz"}, ValueError, "compressed within"),
        ({"to": "o", "format": max, "key_columns": []}, ValueError, "key_columns"),
        ({"to": "out", "format": "xml"}, ValueError, "format must be"),
        ({"to": ".", "format": "tsv", "overwrite": True}, amr.Error, "is a folder"),
        ({"to": os.devnull, "format": "tsv", "overwrite": True}, amr.Error, "not a regular file"),
    ],
)
async def test_wrong_destinations(tmp_path, monkeypatch, options, kind, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind, match=message):
        await write([(1, 1)], **options)
    assert not tree(tmp_path)


@pytest.mark.parametrize(
    ("value", "in_json", "in_csv"),
    [
        (math.nan, "null", "NaN"),
        ([-math.inf], "[null]", "[null]"),
        (np.int16(-3), "-3", "-3"),
        (np.float32(0.5), "0.5", "0.5"),
        (np.True_, "true", "true"),
        (np.arange(2), "[0, 1]", "[0, 1]"),
        (np.datetime64(1, "ns"), '"1970-01-01T00:00:00.000000001"', None),
        (datetime(2026, 1, 2, tzinfo=UTC), '"2026-01-02T00:00:00+00:00"', None),
        (timedelta(seconds=-1.5), "-1.5", "-1.5"),
        (Fraction(-1, 3), '"-1/3"', "'-1/3"),
        (Decimal("-1.50"), '"-1.50"', "-1.50"),
        (2**70, str(2**70), None),
        ("\ud800", r'"\ud800"', None),
        (deque([{8, 1}]), "[[1, 8]]", None),
        (MappingProxyType({None: 1, True: 2}), '{"null": 1, "true": 2}', None),
        ({Decimal(1): 1, "1": 2, (1, 2): 3}, '{"1_2": 1, "1": 2, "[1, 2]": 3}', None),
        ({1: 1, "1": 2}, '{"1_2": 1, "1": 2}', None),
        ("-21.4", '"-21.4"', "-21.4"),
        ("-1e-3", '"-1e-3"', "-1e-3"),
        ("-1\n", r'"-1\n"', "'-1\n"),
        ("-inf", '"-inf"', "'-inf"),
    ],
    ids=lambda _: "",
)
async def test_everyday_types_have_a_form_that_others_read(tmp_path, value, in_json, in_csv):
    for name in "o.jsonl", "o.csv":
        await write([(0, 0), (1, value)], to=tmp_path / name)
    compact = re.sub(r'("[^"]*")| ', r"\1", in_json)
    assert (tmp_path / "o.jsonl").read_text().split("\n")[1] == f'{{"key":1,"value":{compact}}}'
    with open(tmp_path / "o.csv", newline="") as file:
        assert list(csv.reader(file))[2] == ["1", in_csv or in_json.strip('"')]


@pytest.mark.parametrize("scheme", ["", "file://"])
async def test_a_name_is_taken_as_it_is(tmp_path, scheme):
    await write(
        [(1, 2)], to=f"{scheme}{tmp_path}/a::b/{{x}}[1]*{{partition:03d}}.tsv", partitions=1
    )
    assert tree(tmp_path) == {"a::b": False, "a::b/{x}[1]*000.tsv": "1\t2\n"}


@pytest.mark.parametrize(
    ("pattern", "others"),
    [
        ("p{partition}.tsv", ["p03.tsv", "p3.tsv.bak", "px.tsv", "p-3.tsv", "p12.tsv/in a folder"]),
        ("sales-{partition}.tsv", ["sales-13.tsv", "sales-2025.tsv"]),
        ("{partition:02}0.tsv", ["30.tsv", "031.tsv", "9999990.tsv"]),
        ("n={partition}/{partition}.tsv", ["n=3/2.tsv", "n=x/x.tsv"]),
    ],
)
async def test_overwriting_removes_only_stale_partitions(file, tmp_path, pattern, others):
    for folder in "fresh", "reused":
        for name in others:
            file("mine", f"{folder}/{name}")
    await write([(n, "old") for n in range(40)], to=tmp_path / "reused" / pattern, partitions=12)
    os.remove(tmp_path / "reused" / pattern.format(partition=2))
    for folder in "fresh", "reused":
        await write([(1, "new")], to=tmp_path / folder / pattern, partitions=3, overwrite=True)
    assert tree(tmp_path / "reused") == tree(tmp_path / "fresh")
    assert all(tree(tmp_path / "reused")[name] == "mine" for name in others)


async def test_stale_partitions_go_from_a_bucket_too(s3, tmp_path):
    options = {"to": f"s3://data/{tmp_path.name}/{{partition}}.tsv", "storage_options": s3}
    await write([(n, "old") for n in range(20)], partitions=3, **options)
    await write([(1, "new")], partitions=1, overwrite=True, **options)
    assert await records_of(amr.lines(f"s3://data/{tmp_path.name}", storage_options=s3)) == [
        "1\tnew"
    ]


async def test_a_cancel_does_not_wait_for_the_rest_of_the_lines(tmp_path):
    calls, cancelled = [], threading.Event()

    def format(key, value):
        calls.append(key)
        cancelled.wait(30)
        threading.Event().wait(0.001)
        return ""

    task = asyncio.create_task(
        write([(n, n) for n in range(3000)], to=tmp_path / "o", format=format)
    )
    await until(lambda: calls)
    task.cancel()
    cancelled.set()
    await asyncio.wait([task])
    assert (task.cancelled(), len(calls) < 3000, tree(tmp_path)) == (True, True, {})


async def test_overwriting_removes_nothing_where_no_shards_were(file, tmp_path):
    file("February", "2.tsv")
    await write([], to=tmp_path / "{partition}.tsv", partitions=2, overwrite=True)
    assert tree(tmp_path) == {"0.tsv": "", "1.tsv": "", "2.tsv": "February"}


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_the_next_write_clears_what_a_killed_one_left(request, tmp_path, place):
    import fsspec

    options = request.getfixturevalue("s3") if place == "bucket" else {}
    folder = f"s3://data/{tmp_path.name}" if options else f"{tmp_path}/out"
    system, path = fsspec.url_to_fs(folder, **options)

    def hidden_after_writing(name):
        asyncio.run(write([(1, 1)], to=f"{folder}/{name}.tsv", storage_options=options))
        system.invalidate_cache()
        return [name for name in system.find(path) if "/.amr-" in name]

    code = f"""
        import asyncio, amr
        def line(key, value):
            print(flush=True)
            return input()
        job = amr.Job(amr.items("a"), lambda a: [(a, a)])
        asyncio.run(amr.write(job, to="{folder}/slow", format=line, storage_options={options}))
    """
    with subprocess.Popen(script(tmp_path, code), stdin=-1, stdout=-1) as slow:
        slow.stdout.readline()
        held = hidden_after_writing("first")
        slow.send_signal(signal.SIGKILL)
    assert held
    assert not hidden_after_writing("second")


@pytest.mark.parametrize("host", ["", "localhost"])
async def test_a_file_url_is_decoded(tmp_path, host):
    url = (tmp_path / "my data/é {partition}.tsv").as_uri().replace("//", f"//{host}", 1)
    await write([(1, 2)], to=url, partitions=1)
    assert tree(tmp_path) == {"my data": False, "my data/é 0.tsv": "1\t2\n"}
    assert await records_of(url.replace("%7Bpartition%7D", "0")) == ["1\t2"]


async def test_a_very_wide_table_is_written_as_parquet_if_memory_allows(tmp_path):
    pairs, path = [(n, {f"c{n}": n}) for n in range(1100)], tmp_path / "o.parquet"
    with pytest.raises(amr.Error, match=r"1,101 columns.*memory="):
        await write(pairs, to=path, memory="8MB", workers=2)
    await write(pairs, to=path, memory="50MB", workers=2)
    assert await amr.run(amr.parquet(path, ["c1099"]), amr.by(), amr.Sum("c1099")) == {(): 1099}


async def test_a_source_with_no_mapper_gives_its_records(executor, file, tmp_path):
    rows = [{"n": str(n % 7), "key": f"k{n}"} for n in range(3000)]
    source = amr.csv(file("n,key\n" + "".join(f"{r['n']},{r['key']}\n" for r in rows)))
    for read, name in (amr.csv, "o.csv"), (amr.jsonl, "o.jsonl"), (amr.parquet, "o.parquet"):
        await amr.write(source, to=tmp_path / name, executor=executor, split_size=5000)
        assert await records_of(read(tmp_path / name)) == rows
    assert [row async for _, row in amr.stream(source.batched(2), executor=executor)] == rows
    await amr.write(amr.items("ab"), to=tmp_path / "texts.csv", executor=executor)
    assert (tmp_path / "texts.csv").read_text() == "value\na\nb\n"
