"""Every test runs under a blocking-call detector, and must leave no temporary folder behind."""

import asyncio
import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
from blockbuster import blockbuster_ctx
from hypothesis import HealthCheck, settings

import amr
from benchmarks.local_cluster import LocalCluster, stay_on_loopback
from tests.servers import s3_server

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or its idle threads spin whenever numpy is imported
# An idle cluster would spend its time on watching itself.
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "1s"
os.environ["DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL"] = "10s"
os.environ["DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL"] = "2s"
# A shell's background job ignores SIGINT, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "amr",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("AMR_TEST_EXAMPLES", 16)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("amr")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a cluster, or a file's fixtures and imports, run in one process.

    The cases of the crossing share nothing, and fill the gaps at the end.
    """
    for item in items:
        if "dask" in item.nodeid or "s3" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("servers"))
        elif item.path.stem != "test_crossing":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_collection_finish():
    """The collector would otherwise spend a tenth of the run on pytest's own objects."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def no_blocking():
    with blockbuster_ctx("amr") as detector:
        # With a sync client these run on Dask's own loop, where Dask takes its own locks.
        for name in "threading.Lock.acquire", "threading.Lock.acquire_lock":
            detector.functions[name].can_block_in("amr/_executors/dask/link.py", "submit")
        yield detector


@pytest.fixture(autouse=True)
def temp_dir(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert not list(folder.glob("amr-*"))


@pytest.fixture(scope="session")
def pool():
    pool = amr.ProcessPool(2)
    yield pool
    asyncio.run(pool.aclose())


@pytest.fixture(scope="session")
def dask():
    distributed = pytest.importorskip("distributed")
    stay_on_loopback()
    with LocalCluster(2) as cluster, distributed.Client(cluster.address) as client:
        client.wait_for_workers(2)
        yield amr.DaskExecutor(client)


@pytest.fixture(scope="session")
def threads():
    return "threads"


@pytest.fixture(params=["threads", "pool", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["threads", "pool"])
def local_executor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The `storage_options` of a server that has the bucket `data`."""
    pytest.importorskip("s3fs")
    with s3_server(tmp_path_factory.mktemp("s3")) as options:
        yield options


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data, ../shared/data, is not here")
    return folder


@pytest.fixture
def file(tmp_path):
    """Writes a file, and gives its path."""

    def write(content, name="input.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write
