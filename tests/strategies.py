from datetime import UTC, timedelta, timezone
from enum import IntEnum, StrEnum
from typing import NamedTuple

from hypothesis import strategies as st


class Point(NamedTuple):
    x: object
    y: object


class Colour(StrEnum):
    A = "a"


class Level(IntEnum):
    ONE = 1


EDGES = [
    0,
    -0.0,
    1,
    1.0,
    True,
    False,
    2**53 + 1,
    2.0**53,
    2**63,
    -(2**63),
    2**63 - 1,
    2.0**63,
    5e-324,
]
texts = st.text(st.sampled_from("ab\0\1\2é\u2028\ud800😀"), max_size=4) | st.text(
    "a\0\1", max_size=20
)
zones = st.sampled_from(
    [UTC, timezone(timedelta(hours=5, minutes=30)), timezone(-timedelta(hours=8))]
)
atoms = st.one_of(
    st.sampled_from(
        [None, "a", Colour.A, Level.ONE, float("nan"), 10**400, 2.0**200, 2**200, *EDGES]
    ),
    st.integers(),
    st.floats(),
    texts,
    st.binary(max_size=20),
    st.uuids(),
    st.decimals(-(10**20), 10**20, places=3),
    st.timedeltas(),
    st.dates(),
    st.datetimes(),
    st.datetimes(timezones=zones),
)
keys = st.recursive(
    atoms,
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.builds(Point, inner, inner),
    max_leaves=5,
)
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(texts, inner, max_size=2)
    ),
    max_leaves=5,
)


def pairs(values):
    """Few keys, so that they repeat."""
    return st.lists(keys, min_size=1, max_size=12).flatmap(
        lambda some: st.lists(st.tuples(st.sampled_from(some), values), max_size=60)
    )


options = st.fixed_dictionaries(
    {
        "partitions": st.integers(1, 5),
        "workers": st.integers(1, 3),
        "memory": st.sampled_from([None, 10_000, 200_000]),
        "retries": st.sampled_from([0, 0, 1]),
    }
)
