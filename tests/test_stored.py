"""What the first release stored opens, whole, in every later one."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import amr
from tests.stored.jobs import JOBS

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=[name for name in JOBS if name != "nan"])
def stored(request, tmp_path):
    """A job, a copy of its checkpoint, and the number of entries in that."""
    if sys.version_info[:2] != (3, 11):
        pytest.skip("an entry's name depends on the bytecode, and so on Python's version")
    folder = shutil.copytree(STORED / "version-1" / request.param, tmp_path / "saved")
    return JOBS[request.param], amr.Checkpoint(folder), len(os.listdir(folder))


async def test_a_version_1_checkpoint_is_reused_whole(stored):
    job, checkpoint, entries = stored
    fresh = await amr.run(job)
    for _ in range(2):
        result = await amr.run(job, checkpoint=checkpoint)
        assert (result, result.stats.reused) == (fresh, entries)
        assert result.stats.counters == fresh.stats.counters
        assert list(map(str, result.stats.errors)) == list(map(str, fresh.stats.errors))


def test_version_1_pages_are_read():
    from amr._checkpoint.archive import Archive
    from amr._kernel import kernel
    from amr._kernel.codec import Codec
    from amr._model.gauge import new_gauge
    from amr._runs.runs import Run, read_pages

    description, pages = Archive(STORED).load("pages")
    ((partition, sizes),) = Codec().unpack(description)["runs"]
    merge = kernel.Merge([read_pages(Run(partition, pages, sizes, []), new_gauge())], Codec())
    assert [(key, list(values)) for key, values in merge] == [
        (-1.5, [None, 2**70]),
        ("é", [[1, 300, 0.5], {"k": b"v"}]),
        (("a", 7), [{True}]),
    ]
