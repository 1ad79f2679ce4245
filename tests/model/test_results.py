"""A `Result` as rows, as an Arrow table, ranked, and in a notebook."""

import enum
import gc
import math
import os
import pickle
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from html.parser import HTMLParser
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import amr
from tests.support import itself, same

Point = namedtuple("Point", "x y")
NOON = datetime(2026, 1, 2, 12)


@dataclass(frozen=True)
class Size:
    width: int
    height: int


class Tone(enum.Enum):
    WARM = "warm"


def result_of(pairs):
    return amr.run(amr.items(list(pairs)), itself, lambda key, values: next(values))


async def test_top_passes_over_what_has_no_order():
    result = await result_of(enumerate([math.nan, 1, None, 3, Decimal("NaN"), 3, 2]))
    assert result.top(3) == [(3, 3), (5, 3), (6, 2)]
    assert len(result.top()) == 4
    assert [key for key, _ in (await result_of(enumerate([math.nan] * 3))).top(2)] == [0, 1]


async def test_top_by_a_field_or_a_function():
    values = [{"ms": {"p95": "9"}}, {"ms": {"p95": 10}}, {"ms": {"p95": ""}}, {}]
    result = await result_of(enumerate(values))
    assert result.top(by="ms.p95") == [(1, values[1]), (0, values[0])]
    assert result.top(1, by=lambda value: -len(value)) == [(3, {})]
    with pytest.raises(amr.InputError, match=r"no record has the field 'ms.p59'.*'ms.p95'"):
        result.top(by="ms.p59")


async def test_values_are_spread_into_columns():
    values = [{"x": 1, 2: 3}, Point(1, 2), Size(3, 4), (5, 6), None, {"key": 7, "key_2": 8}]
    result = await result_of(enumerate(values))
    expected = [
        {"key": 0, "x": 1, "2": 3},
        {"key": 1, "x": 1, "y": 2},
        {"key": 2, "width": 3, "height": 4},
        {"key": 3, "value": (5, 6)},
        {"key": 4, "value": None},
        {"key": 5, "key_3": 7, "key_2": 8},
    ]
    assert same(result.rows(), expected)


async def test_key_columns():
    result = await result_of([(("a", 1), {"n": 2})])
    assert result.rows() == [{"key": ("a", 1), "n": 2}]
    assert same(result.rows(["name", "n"]), [{"name": "a", "n": 1, "n_2": 2}])
    result.rows([])[0].clear()
    assert result.rows([]) == [{"n": 2}]
    with pytest.raises(amr.Error, match=r"key \('a', 1\): .*part for each"):
        result.rows(["a", "b", "c"])
    with pytest.raises(ValueError, match="twice"):
        result.rows(["a", "a"])


@pytest.mark.parametrize(
    ("values", "kind", "back"),
    [
        ([None, None], "null", None),
        ([None, 1, 2.5], "double", None),
        ([0, 2**64 - 1], "uint64", None),
        ([-1, 2**64], "decimal128(38, 0)", None),
        ([Decimal("0.001"), 10**20, Decimal("1E+3")], "decimal128(38, 3)", None),
        (
            [{"a": [Decimal(1) / 3]}, {"a": [10**15]}],
            "struct<a: list<item: decimal128(38, 22)>>",
            [{"a": [Decimal("0." + "3" * 22)]}, {"a": [10**15]}],
        ),
        ([NOON, pd.Timestamp(NOON) + pd.Timedelta(1)], "timestamp[ns]", None),
        ([np.datetime64(1, "ns"), NOON, pd.NaT], "timestamp[ns]", [pd.Timestamp(1), NOON, None]),
        (
            [NOON.replace(tzinfo=timezone(timedelta(hours=1))), NOON.replace(tzinfo=UTC)],
            "timestamp[us, tz=UTC]",
            None,
        ),
        ([timedelta(1), np.timedelta64(1, "s")], "duration[us]", None),
        ([time(1, tzinfo=UTC)], "string", ["01:00:00+00:00"]),
        ([np.int8(1), 300], "int64", None),
        ([Tone.WARM, UUID(int=0), Path("a")], "string", ["warm", str(UUID(int=0)), "a"]),
        ([[], {2, 1}, (0.5,), np.arange(1)], "list<item: double>", [[], [1, 2], [0.5], [0]]),
        (
            [Point(1, None), {"y": [Tone.WARM], 5: b""}],
            "struct<x: int64, y: list<item: string>, 5: binary>",
            [{"x": 1, "y": None, "5": None}, {"x": None, "y": ["warm"], "5": b""}],
        ),
        (
            [Counter([n]) for n in range(200)],
            "map<string, int64>",
            [[(str(n), 1)] for n in range(200)],
        ),
    ],
)
async def test_an_arrow_column_holds_all_its_values(values, kind, back):
    table = (await result_of(enumerate({"v": value} for value in values))).to_arrow()
    assert (str(table["v"].type), table["v"].to_pylist()) == (kind, back or values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2.5, "n/a"], r"key 2: column 'v' has 'n/a' \(str\), but key 0 has 1 \(int\).*convert"),
        ([1.5, True], "key 1: .*True"),
        ([date(2026, 1, 2), NOON], "key 1: .*datetime"),
        ([NOON, NOON.replace(tzinfo=UTC)], "key 1: .*aware"),
        (["a", b"a"], "key 1: .*bytes"),
        ([1, 0.5, Decimal(1)], "key 2: .*Decimal"),
        ([0.5, 2**53 + 1], "key 1: .*9007199254740993.*exactly"),
        ([1, 10**38], "key 1: .*38 digits"),
        ([1, Decimal("1e-40")], "key 1: .*38 digits"),
        ([10**30, Decimal(1) / 3], "key 1: .*38 digits"),
        ([{"a": [1]}, {"a": ["x"]}], r"key 1: column 'v.a\[\]'"),
        (["a", "\ud800"], "key 1: Arrow cannot hold"),
        ([None, 1j], "key 1: .*complex"),
    ],
)
async def test_what_an_arrow_column_would_change_is_refused(values, message):
    result = await result_of(enumerate({"v": value} for value in values))
    with pytest.raises(amr.Error, match=message):
        result.to_arrow()


async def test_a_key_of_several_types_needs_key_columns_in_arrow():
    result = await result_of([(("a", 1), 2)])
    with pytest.raises(amr.Error, match="key_columns="):
        result.to_arrow()
    assert result.to_arrow(["k", "n"]).to_pylist() == [{"k": "a", "n": 1, "value": 2}]


async def test_a_notebook_gets_a_few_rows_of_text():
    markup = "<script>alert('&')</script>"
    result = await result_of((n, {markup: markup, "long": "x" * 10**4}) for n in range(1000))
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(page := result._repr_html_())
    assert tags == {"table", "caption", "thead", "tbody", "tr", "th", "td"}
    assert texts[:6] == ["1,000 keys", "key", markup, "long", "0", markup]
    assert (texts.count(markup), texts[-1], len(page) < 5000) == (11, "…", True)


def test_a_result_that_the_first_release_pickled():
    result = pickle.loads((Path(__file__).parents[1] / "stored" / "result.pickle").read_bytes())
    assert (result["b"], result.top(1), result.stats.records) == (3, [("b", 3)], 6)
    assert result.to_arrow().to_pydict() == {"key": ["a", "b", "c"], "value": [2, 3, 1]}
    assert sum(map(len, result.partitions)) == 3


@pytest.mark.skipif(os.environ.get("AMR_KERNEL") == "python", reason="only C can do it")
async def test_lists_of_plain_values_are_no_work_for_the_garbage_collector():
    values = {"plain": (1, "a"), "nested": [[1.5], None], "set": {1}}
    result = await amr.run(amr.items(values.items()), lambda pair: [pair], amr.Collect())
    assert result == {key: [value] for key, value in values.items()}
    assert not gc.is_tracked(result["plain"]) and not gc.is_tracked(result["nested"])
    assert gc.is_tracked(result["set"])
