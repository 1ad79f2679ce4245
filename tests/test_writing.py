"""`amr.write`: formats, and output that is whole or absent."""

import csv
import gzip
import os
import re
from datetime import date
from functools import partial

import pytest

import amr
from tests.support import itself, listed, meet, records_of, words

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
    texts = sorted(["=1+1", "+1", "-1", "@a", "\t=1"])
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
