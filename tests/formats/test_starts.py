"""`starts=`: records of several lines."""

import asyncio
import gzip
import io
import random
import re

import pytest

import amr
from amr._formats.follow import tail
from tests.formats.test_following import append, following, keyed, rotate
from tests.support import records_of


def entries(count):
    rng = random.Random(count)
    rest = ["  at 1", "", "é 2", "x" * 90]
    return [
        "\n".join([f"{n} E", *rng.choices(rest, k=rng.choice([0, 1, 9]))]) for n in range(count)
    ]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("located", [False, True])
async def test_every_split_size_gives_the_same_records(file, end, located):
    records = ["a banner\n", *entries(5), "5 E\n  at 1\n\né 2\n" + "x" * 90, "9 last"]
    path = file(("\ufeff" + "\n".join(records).replace("\n", end)).encode())
    if located:
        lines = [1 + sum(it.count("\n") + 1 for it in records[:n]) for n in range(len(records))]
        records = [(str(path), *pair) for pair in zip(lines, records, strict=True)]
    source = amr.lines(path, starts=r"\d+ \w+$", located=located)
    for size in 5, 13, 64, 301, 10**6:
        assert await amr.run(source, keyed, amr.Collect(), split_size=size) == {0: records}


async def test_input_that_is_passed_on_in_blocks(executor, file):
    records = [*entries(800), "1 long" + "\n  at" * 40_000, "2 last"]
    data = "\n".join(records).encode()
    assert data.index(b"1 long") > 64 * 1024, "a block ends among the short ones too"

    async def on_the_loop(record):
        return [(0, record)]

    packed = file(gzip.compress(data), "log.gz")
    for given in file(data), packed, io.BytesIO(data):
        assert await records_of(amr.lines(given, starts=r"\d"), executor=executor) == records
    source = amr.lines(file(data.decode().encode("utf-16")), encoding="utf-16", starts=r"\d")
    assert await amr.run(source, on_the_loop, amr.Collect()) == {0: records}


@pytest.mark.parametrize("lines", [30, 100_000])
async def test_a_record_over_the_limit(file, lines):
    source = amr.lines(file("1\n2\n" + "  at\n" * lines + "3\n"), starts=r"\d", max_record=100)
    with pytest.raises(amr.InputError, match="check that starts=") as caught:
        await amr.run(source, keyed, amr.Count(), split_size=50_000)
    assert caught.value.line == 2


async def test_a_checkpoint_sees_a_record_grow_and_the_pattern_change(file, tmp_path):
    records = entries(60)
    path = file("\n".join(records) + "\n")

    def run(starts):
        source, saved = amr.lines(path, starts=starts), amr.Checkpoint(tmp_path / "saved")
        return amr.run(source, keyed, amr.Collect(), split_size=500, checkpoint=saved)

    await run(r"\d")
    append(path, "  more\n60 E\n")
    result = await run(r"\d")
    assert result == {0: [*records[:-1], records[-1] + "\n  more", "60 E"]}
    assert result.stats.reused
    assert len((await run("60"))[0]) == 2


async def test_following(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "_PAUSE", 1000)
    path, saved = tmp_path / "app.log", amr.Checkpoint(tmp_path / "saved")
    source = amr.lines(path, starts=r"\d", follow=True)
    append(path, "1\n a\n2\n b\n")
    async with following(source, checkpoint=saved) as expect:
        await expect("1\n a")
        append(path, " c\n3\n d\n")
        await expect("2\n b\n c")
    append(path, " e")
    monkeypatch.setattr(tail, "_PAUSE", 0.1)
    async with following(source, checkpoint=saved) as expect:
        await asyncio.sleep(0.3)  # half a line is no end, however long it stays
        await expect("1\n a", "2\n b\n c")
        append(path, "f\n")
        await expect("3\n d\n ef")
        append(path, "4\n g\n")
        rotate(path, "rename")
        append(path, "5\n h\n")
        await expect("4\n g", "5\n h")


@pytest.mark.parametrize("starts", ["(", re.compile(b"a"), 1])
def test_what_is_no_pattern(starts):
    with pytest.raises((TypeError, ValueError), match="starts must be"):
        amr.lines("app.log", starts=starts)
