"""A Dask scheduler and workers as separate processes, on loopback alone. The tests use it too."""

import gc
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

ENVIRONMENT = {
    "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s",
    "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def stay_on_loopback():
    """Dask finds its own address by opening a socket toward a public one. Answer for it."""
    import distributed.utils

    distributed.utils._get_ip = lambda host, port, family: "127.0.0.1"


class LocalCluster:
    def __init__(self, workers):
        self._folder = tempfile.TemporaryDirectory(prefix="dask-")
        self.workers = []
        found = Path(self._folder.name, "scheduler.json")
        self.scheduler = self._start("scheduler", str(found))
        while not (found.exists() and found.read_text().endswith("}")):
            assert self.scheduler.poll() is None, "the scheduler did not start"
            time.sleep(0.02)
        self.address = json.loads(found.read_text())["address"]
        for _ in range(workers):
            self.add_worker()

    def add_worker(self, memory_limit="auto", **environment):
        self.workers.append(self._start("worker", self.address, str(memory_limit), **environment))
        return self.workers[-1]

    def _start(self, *arguments, **environment):
        own = tempfile.mkdtemp(dir=self._folder.name)
        path = os.pathsep.join([str(Path(__file__).parent.parent), *filter(None, sys.path)])
        return subprocess.Popen(
            [sys.executable, "-m", __spec__.name, *arguments],
            env={**os.environ, **ENVIRONMENT, "TMPDIR": own, "PYTHONPATH": path, **environment},
            cwd=own,
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in *self.workers, self.scheduler:
            process.kill()
            process.communicate()
        self._folder.cleanup()


async def serve(role, where, memory_limit=None):
    from distributed import Scheduler, Worker

    common = {
        "host": "127.0.0.1",
        "port": 0,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    if role == "scheduler":
        server = Scheduler(scheduler_file=where, **common)
    else:
        server = Worker(where, nthreads=1, memory_limit=memory_limit, **common)
    gc.freeze()  # or each full collection would walk all of Dask
    async with server:
        await server.finished()


if __name__ == "__main__":
    import asyncio

    # End with whoever started us, however that ends: only they hold our stdin open.
    threading.Thread(target=lambda: os._exit(len(os.read(0, 1))), daemon=True).start()
    stay_on_loopback()
    asyncio.run(serve(*sys.argv[1:]))
