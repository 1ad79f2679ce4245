"""Keys of the rarer types group by Python's equality, and sort as documented."""

import enum
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import amr
from amr._kernel import kernel
from tests.support import itself, listed, run_script, same


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


class Shape(enum.Enum):
    SQUARE = [4]  # noqa: RUF012
    LINE = [1]  # noqa: RUF012


class Mode(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Bin:
    aisle: str
    level: float
    note: str = field(default="", compare=False)


@dataclass(frozen=True)
class Box:
    aisle: str
    level: float


NOON = datetime(2026, 1, 2, 12)
# In key order. The keys on one line are equal.
LADDER = [
    [Decimal("-Infinity"), -math.inf, np.float32("-inf")],
    [Fraction(-1, 3)],
    [Decimal("-0"), 0, np.False_, Decimal("0e999999")],
    [Decimal("1e-400")],
    [Decimal("0.1"), Fraction(1, 10)],
    [0.1],
    [np.float32(0.1)],
    [Decimal("0.50"), Fraction(1, 2), 0.5, np.float16(0.5), np.longdouble(0.5)],
    [np.uint64(2**64 - 1), 2**64 - 1, Decimal(2**64 - 1)],
    [Fraction(2**65 - 1, 2)],
    [Decimal("1e400"), 10**400],
    [Decimal("NaN"), math.nan, np.float32("nan"), np.datetime64("NaT", "s")],
    [NOON, pd.Timestamp(NOON), np.datetime64(NOON, "h")],
    [pd.Timestamp(NOON) + pd.Timedelta(1), np.datetime64(NOON, "ns") + np.timedelta64(1, "ns")],
    [pd.Timestamp(NOON) + pd.Timedelta(256)],
    [NOON + timedelta.resolution],
    [(NOON,)],
    [(NOON, Box("z", 9))],
    [(pd.Timestamp(NOON) + pd.Timedelta(1), None)],
    [time(9)],
    [time(23, 59)],
    [time(1, tzinfo=timezone(timedelta(hours=2)))],
    [time(9, tzinfo=UTC), time(11, tzinfo=timezone(timedelta(hours=2)))],
    [timedelta(days=-200_000), np.timedelta64(-200_000, "D")],
    [pd.Timedelta(-1), np.timedelta64(-1, "ns")],
    [timedelta(minutes=1), pd.Timedelta(seconds=60), np.timedelta64(1, "m")],
    [Level.LOW],
    [Level.HIGH],
    [Mode(0)],
    [Mode.READ | Mode.WRITE, Mode(3)],
    [Shape.LINE],
    [Shape.SQUARE],
    [Bin("a", 2), Bin("a", 2.0, "not compared")],
    [Bin("a", 10)],
    [Box("a", 2)],
]


@pytest.mark.parametrize("sort_values", [False, True])
async def test_equal_keys_are_one_and_sort_in_the_documented_order(executor, sort_values):
    pairs = [(key, at) for equals in reversed(LADDER) for at, key in enumerate(equals)]
    options = {"executor": executor, "sort_values": sort_values}
    result = await amr.run(amr.items(pairs), itself, listed, **options)
    assert same(result.items(), [(equals[0], list(range(len(equals)))) for equals in LADDER])
    for equals in LADDER:
        assert [result[key] for key in equals] == [list(range(len(equals)))] * len(equals)


numbers = st.one_of(
    st.integers(),
    st.integers(-(2**300), 2**300),
    st.floats(allow_nan=False, allow_infinity=False),
    st.fractions(),
    st.builds(Decimal.scaleb, st.integers(-999, 999).map(Decimal), st.integers(-400, 400)),
)


@given(st.lists(numbers, max_size=8), st.integers(1, 400))
def test_numbers_sort_by_value_however_close(some, closeness):
    steps = [Fraction(n, d) for n in (-1, 0, 1) for d in (2**closeness, 3**closeness)]
    near = [Fraction(number) * (1 + step) for number in some for step in steps]
    keys = [(number, tail) for number in some + near for tail in (None, "a")]
    ranks = {key: (Fraction(key[0]), key[1] or "") for key in keys}
    assert len(set(map(kernel.encode_key, keys))) == len(set(ranks.values()))
    assert [ranks[key] for key in sorted(keys, key=kernel.encode_key)] == sorted(
        map(ranks.get, keys)
    )


async def test_many_timestamps_within_a_microsecond():
    times = [pd.Timestamp(1_700_000_000 * 10**9 + n, tz="UTC") for n in range(1100)]
    result = await amr.run(amr.items(times[::-1] * 2), lambda at: [(at, 1)], amr.Sum())
    assert list(result.items()) == [(at, 2) for at in times]


@dataclass
class Loose:
    n: int


@dataclass(frozen=True)
class Caseless:
    name: str

    def __eq__(self, other):
        return self.name.lower() == other.name.lower()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (Decimal("1e999999"), "more than 4300 digits"),
        (Decimal("1e-999999"), "more than 4300 digits"),
        (Fraction(1, 3**20_000), "more than 4300 digits"),
        (Decimal("sNaN"), "cannot be a key"),
        (np.complex64(1), "cannot be a key"),
        (np.timedelta64(1, "M"), "has no equal"),
        (np.datetime64("12000-01-01"), "has no equal"),
        (np.datetime64(1, "ps"), "has no equal"),
        (Loose(1), "cannot be a key"),
        (Caseless("a"), "cannot be a key"),
    ],
    ids=lambda _: "",
)
async def test_keys_that_are_refused(key, message):
    with pytest.raises(amr.TaskError, match=message):
        await amr.run(amr.items([0]), lambda _: [(key, 1)], amr.Sum())


def test_a_scripts_classes_are_the_same_keys_in_the_caller_and_its_workers(tmp_path):
    code = """
        import asyncio, dataclasses, enum, amr
        class Old:
            @dataclasses.dataclass(frozen=True)
            class Id:
                n: int
        class New:
            @dataclasses.dataclass(frozen=True)
            class Id:
                n: int
            Kind = enum.Enum("Kind", "A")
        keys = [New.Kind.A, New.Id(1), Old.Id(1)]
        job = amr.Job(amr.items([0, 1, 2, 2]), lambda n: [(keys[n], 1)], amr.Sum())
        result = asyncio.run(amr.run(job, executor="processes", workers=1))
        print([result[key] for key in keys])
    """
    assert run_script(tmp_path, code).stdout == "[1, 1, 2]\n"
