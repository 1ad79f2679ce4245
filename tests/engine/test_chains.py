"""Jobs as sources, and joins."""

import os

import pytest

import amr
from tests.support import itself, listed, words


def flipped(pair):
    yield pair[1], pair[0]


async def test_a_job_and_a_result_as_sources(executor, file):
    counts = amr.Job(file("b a c\nb d a\n"), words, amr.Sum(), partitions=3)
    seen = []
    result = await amr.run(counts, flipped, listed, executor=executor, progress=seen.append)
    assert result == {1: ["c", "d"], 2: ["a", "b"]}
    assert [(stage.records, stage.keys) for stage in result.stats.stages] == [(2, 4), (4, 2)]
    phases = list(dict.fromkeys((p.stage, p.stages, p.phase) for p in seen))
    assert phases == [(1, 2, "map"), (1, 2, "reduce"), (2, 2, "map"), (2, 2, "reduce")]
    assert await amr.run(await amr.run(counts), flipped, listed, executor=executor) == result


@pytest.mark.parametrize("first", ["pairs", "plain", "async"])
@pytest.mark.parametrize("second", ["plain", "async"])
async def test_stages_of_every_kind_follow_each_other(executor, first, second):
    async def only(key, values):
        return await anext(values)

    async def on_loop(pair):
        yield pair

    pairs = [(n, -n) for n in range(2000)]
    reducer = {"pairs": None, "plain": amr.Sum(), "async": only}[first]
    parent = amr.Job(amr.items(pairs), itself, reducer)
    stream = amr.stream(parent, on_loop if second == "async" else itself, executor=executor)
    assert [pair async for pair in stream] == pairs


class Watched:
    """Knows the process in which it was last unpickled."""

    def __reduce__(self):
        return _unpickled, (getattr(self, "visited", ()),)


def _unpickled(visited):
    watched = Watched()
    watched.visited = (*visited, os.getpid())
    return watched


@pytest.mark.parametrize("place", ["pool", "dask"])
def test_data_between_stages_is_never_decoded_in_the_caller(request, place):
    import asyncio

    parent = amr.Job(amr.items(range(9)), lambda n: [(n, Watched())], listed)
    job = amr.Job(parent, lambda pair: [(pid, 1) for pid in pair[1][0].visited], amr.Sum())
    visits = asyncio.run(amr.run(job, executor=request.getfixturevalue(place)))
    assert sum(visits.values()) == 18 and os.getpid() not in visits


async def test_options_stay_with_their_stage(executor):
    lenient = amr.Job(amr.items([0, 1]), lambda n: [(1 // n, 0)], amr.Sum(), max_errors=1)
    assert len((await amr.run(lenient, itself, listed, executor=executor)).stats.errors) == 1
    with pytest.raises(amr.TaskError, match="key 1: the mapper"):
        await amr.run(lenient, lambda pair: 1 / pair[1], listed, executor=executor)


async def test_a_joins_sides_can_be_read_in_any_order(executor):
    def zipped(key, left, right):
        return bool(left), bool(right), all(a == b for b, a in zip(right, left, strict=False))

    def side(keys, **options):
        return amr.Job(amr.items(keys), lambda key: ((key, n) for n in range(30_000)), **options)

    job = amr.join(side("ab", partitions=7), side("bc"), reducer=zipped)
    assert await amr.run(job, executor=executor, memory="2MB") == {
        "a": (True, False, True),
        "b": (True, True, True),
        "c": (False, True, True),
    }


@pytest.mark.parametrize("retries", [0, 1])
async def test_a_join_with_sorted_values_and_either_kind_of_reducer(executor, retries):
    async def on_loop(key, *sides):
        return [[value async for value in side] for side in sides]

    left = amr.Job(amr.items([("k", 2), ("k", 1), ("l", 0)]), itself)
    right = amr.Job(amr.items([("k", 1), ("k", 2)]), itself, sort_values=lambda n: -n)
    for reducer in on_loop, lambda key, *sides: list(map(list, sides)):
        job = amr.join(left, right, reducer=reducer, sort_values=True, retries=retries)
        assert await amr.run(job, executor=executor) == {"k": [[1, 2], [2, 1]], "l": [[0], []]}


async def test_sorted_values_under_keys_of_every_short_length(local_executor):
    """The kernel compares sixteen bytes at once, and a key may end anywhere around them."""
    keys = ["k" * length for length in range(20)]
    job = amr.Job(amr.items([3, 1, 2, 0]), lambda n: [(key, n) for key in keys], listed)
    result = await amr.run(job, sort_values=True, executor=local_executor)
    assert result == {key: [0, 1, 2, 3] for key in keys}


async def test_a_chain_has_a_limit(tmp_path):
    jobs = [amr.Job(amr.items([(0, 1)]), lambda pair: [pair])]
    for _ in range(5000):
        jobs.append(amr.Job(jobs[-1], lambda pair: [pair]))
    assert await amr.run(jobs[498], lambda pair: [pair], amr.Sum()) == {0: 1}
    doubled = jobs[0]
    for _ in range(200):
        doubled = amr.Job(amr.join(doubled, doubled), lambda pair: [pair])
    for job in jobs[499], jobs[-1], doubled:
        with pytest.raises(ValueError, match="at most 500 jobs"):
            await amr.run(job, lambda pair: [pair], amr.Sum())
        with pytest.raises(ValueError, match="at most 500 jobs"):
            await amr.write(job, lambda pair: [pair], to=tmp_path / "pairs.jsonl")
