"""A real PostgreSQL on loopback, in a folder of its own."""

import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.servers import free_ports
from tests.support import wait_until

PASSWORD = "pa55-of-the-tests"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder, (self._port,) = programs, folder, free_ports(1)
        self.url = f"postgresql+psycopg://amr:{PASSWORD}@127.0.0.1:{self._port}/postgres"
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.getuid() == 0:  # as whom it refuses to run
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        Path(folder, "password").write_text(PASSWORD)
        Path(folder, "password").chmod(0o644)
        # SCRAM would stretch the password anew for each of the tests' many connections.
        settings = "-D data -U amr -A md5 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run([programs / "initdb", *settings.split()], check=True, **self._options)

    def start(self):
        address = ["-h", "127.0.0.1", "-p", str(self._port)]
        command = [self._programs / "postgres", "-D", "data", "-F", "-k", "", *address]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._options)
        ready = [self._programs / "pg_isready", "-q", *address]
        wait_until(lambda: subprocess.run(ready).returncode == 0, 60)

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # which ends its sessions too
        self._process.wait()


@contextmanager
def postgres_server():
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    # Not under pytest's own folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = Postgres(Path(found[-1]).resolve().parent, folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
