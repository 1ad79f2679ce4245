"""Large results from worker processes, which are decoded before all have been reduced."""

import time

import pytest

import amr

PAD = "." * 400


def pairs(n):
    key = [n, str(n), (n % 7, "a long common prefix", n), n + 0.5][n % 4]
    return [(key, n), (key, PAD)]


def lopsided(key, count):
    """One partition is small enough to wait for the end, and one is empty."""
    return 0 if key in (0, "1") else 1 + len(repr(key)) % 2


@pytest.mark.parametrize("options", [{}, {"partitioner": lopsided}])
async def test_they_are_as_on_threads(pool, options):
    source = amr.items(range(20_000))  # over two batches of 8,192, and 2 MB to a partition
    job = amr.Job(source, pairs, lambda key, values: list(values), partitions=4, **options)
    result, expected = [await amr.run(job, executor=it) for it in (pool, "threads")]
    assert len(result) == 20_000
    assert list(result.items()) == list(expected.items())
    assert [list(it) for it in result.partitions] == [list(it) for it in expected.partitions]
    assert result["19997"] == [19997, PAD]


async def test_one_partition_is_decoded_while_another_is_reduced(pool, tmp_path):
    class Telling:
        def __reduce__(self):
            return (tmp_path / "decoded").touch, ()

    def reducer(key, values):
        while key and not (tmp_path / "decoded").exists():
            time.sleep(0.005)
        return Telling(), PAD * 2500

    options = {"partitions": 2, "partitioner": lambda key, count: key, "executor": pool}
    result = await amr.run(amr.items([0, 1]), lambda n: [(n, n)], reducer, **options)
    assert result == dict.fromkeys([0, 1], (None, PAD * 2500))


async def test_a_result_that_cannot_be_decoded_fails_the_job(pool):
    class Broken:
        def __reduce__(self):
            return int, ("no number",)

    job = amr.Job(amr.items([0]), lambda n: [(n, n)], lambda key, values: (Broken(), PAD * 2500))
    with pytest.raises(ValueError, match="no number"):
        await amr.run(job, executor=pool)
