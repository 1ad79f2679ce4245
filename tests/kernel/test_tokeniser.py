"""The quick parsers are no second opinion: `csv` and `json` judge them, wherever files are cut."""

import asyncio
import csv
import io
import json
import os
import random
from itertools import product

import pytest

import amr
from amr._base.gauge import new_gauge
from amr._formats.registry import reader_for
from amr._formats.splits import whole
from amr._kernel import KERNEL_NAME
from amr._storage.listing import list_files
from tests import fuzz_tokeniser
from tests.support import same

SEED = int(os.environ.get("AMR_TEST_SEED", 0))
SEEDS = range(SEED, SEED + int(os.environ.get("AMR_TEST_EXAMPLES", 12)))
TEXTS = ["a", "b", "é", "\U0001f600", " ", "\n", "\r\n", "\r", '"', ",", ";", "\t", "\\", "§"]


@pytest.mark.skipif(KERNEL_NAME != "compiled", reason="the twin is what it is compared with")
def test_the_kernel_agrees_with_the_standard_library():
    for seed in range(SEED, SEED + 600):
        fuzz_tokeniser.check(seed)


def outcome(source, mapper, **options):
    """What the mapper gave, and the lines of the records that were skipped."""
    job = amr.Job(source, mapper, amr.Collect(), max_errors=None, workers=1, **options)
    result = asyncio.run(amr.run(job))
    return result.get(0, []), [error.line for error in result.stats.errors]


def with_lines(located):
    return [(0, (located.line, located.record))]


def cut(reader, file, size):
    pieces = reader.cut(file, size)
    surveys = (reader.survey(piece, new_gauge()) for piece in pieces)
    return reader.settle(pieces, surveys) if pieces[1:] else pieces


def peeled(reader, file, size):
    rest = whole(file)
    while rest:
        piece, rest = reader.peel(rest, size, True, new_gauge())
        yield piece


def pieces_of(divide, source, size):
    return list(divide(reader_for(source.reading), *list_files(source.inputs, None), size))


def read(source, pieces):
    """The same as `outcome`, without the cost of a job for each size."""
    reader, records, errors = reader_for(source.reading), [], []
    for piece in pieces:
        for block in reader.read(piece, new_gauge()):
            records += reader.parse(block, errors.append).records
    return [record[1:] for record in records], [error.line for error in errors]


def read_in(divide, source, size):
    return read(source, pieces_of(divide, source, size))


def some_table(rng, dialect):
    """Rows of three cells as `csv` writes them, among rows that are short, long or spoilt."""
    text = ""
    for _ in range(rng.randint(2, 5)):
        width = rng.choice([3, 3, 3, 3, 2, 4])
        cells = ["x" + "".join(rng.choices(TEXTS, k=rng.randint(0, 2))) for _ in range(width)]
        csv.writer(row := io.StringIO(), **dialect).writerow(cells)
        line = row.getvalue()[:-2]
        if rng.random() < 0.1 and "quoting" not in dialect:
            line = '"x"y'
        text += line + rng.choice(["\n", "\n", "\r\n", "\r", "\n\n"])
    return text


def as_csv_reads(text, dialect, ragged):
    reader = csv.reader(io.StringIO(text, newline=""), strict=True, **dialect)
    names, rows, bad = next(reader), [], []
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return rows, bad
        except csv.Error:
            cells = [*names, "one too many"]
        if len(cells) == 3 or (ragged and 0 < len(cells) < 3):
            rows.append((line, dict.fromkeys(names) | dict(zip(names, cells, strict=False))))
        elif cells:
            bad.append(line)


@pytest.mark.parametrize("seed", SEEDS)
def test_csv_at_every_split_size(file, seed):
    rng = random.Random(seed)
    delimiter, ragged, kind = rng.choice(",,;\t§"), rng.random() < 0.3, seed % 4
    dialect, options = {"delimiter": delimiter}, {"quoting": kind != 3, "ragged": ragged}
    if kind >= 2:
        dialect["escapechar"], options["escape"] = "\\", "\\"
    if kind == 3:
        dialect["quoting"] = csv.QUOTE_NONE
    text = delimiter.join("abc") + "\n" + some_table(rng, dialect)
    source = amr.csv(file(text), delimiter=delimiter, located=True, **options)
    expected = as_csv_reads(text, dialect, ragged)
    checked = []  # many sizes give the same pieces
    for size, divide in product(range(1, len(text.encode()) + 1), [cut, peeled]):
        if (pieces := pieces_of(divide, source, size)) not in checked:
            assert read(source, pieces) == expected, (text, size)
            checked.append(pieces)
    assert outcome(source, with_lines, split_size=20) == expected


def as_json_reads(data):
    records, bad = [], []
    for number, line in enumerate(map(bytes.decode, data.splitlines()), 1):
        try:
            records += [(number, json.loads(line.lstrip("\ufeff")))] if line.strip() else []
        except ValueError:
            bad.append(number)
    return records, bad


@pytest.mark.parametrize("seed", SEEDS)
def test_json_lines(file, seed):
    rng = random.Random(seed)
    data = b"\n".join(fuzz_tokeniser.make_json(rng) for _ in range(40))
    records, bad = as_json_reads(data)
    # Small splits have only lines that msgspec takes, and large ones have some that it refuses.
    source = amr.jsonl(file(data), located=True)
    assert same(read_in(cut, source, 150), (records, bad))
    assert same(outcome(source, with_lines), (records, bad))


@pytest.mark.parametrize(
    "lines",
    [
        "NaN\n-Infinity\n1e999\n-0\n-0.0\n1E2\n4.9e-325\n1.7976931348623159e308",
        f"{2**63}\n{2**64}\n{-(2**63) - 1}\n{10**400}\n0.{'1' * 900}\n{'7' * 5000}",
        '"\\ud800"\n"\\ud83d\\ude00"\n"\\u0000"\n"\x7f"\n"\x1f"',
        '{"a": 1, "b": 2, "a": 3}\n{"a": 1}{"a": 2}\n{"a": 1} {}',
        '{"a": {}\n}\n{"a": [{}\n{}]}\n{"a": "}\n{"}',
        "\ufeff1\n\xa0\n\f\n\f1\n1\0",
    ],
    ids=["floats", "large numbers", "strings", "two", "halves", "spaces"],
)
def test_json_that_parsers_disagree_on(file, lines):
    members = [f'{{"v": {line}}}' for line in lines.split("\n")]
    for text in "{}\n" + lines, "\n".join(members):
        source, expected = amr.jsonl(file(text), located=True), as_json_reads(text.encode())
        assert all(same(read_in(peeled, source, size), expected) for size in (1, 20, 10**6))
    for line in members:  # alone in its block, so that no other line decides who parses it
        job = amr.Job(amr.jsonl(file(f'{{"v": 0}}\n{line}')), amr.by(), amr.Last("v"))
        result = asyncio.run(amr.run(job, max_errors=None))
        records, bad = as_json_reads(line.encode())
        assert same([result[()], result.stats.failed], [0, 1] if bad else [records[0][1]["v"], 0])


def test_floats_are_rounded_as_json_rounds_them(file):
    rng = random.Random(SEED)
    digits = [str(rng.getrandbits(rng.choice([20, 54, 64, 200]))) for _ in range(5000)]
    lines = [f"{each[0]}.{each[1:]}5e{rng.randint(-330, 300)}" for each in digits]
    got, _ = outcome(amr.jsonl(file("\n".join(lines))), lambda value: [(0, value)])
    assert got == list(map(float, lines))
