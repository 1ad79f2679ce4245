"""Two ways to run the command. Each checks the exit code, and gives stdout and stderr."""

import gc
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from amr._cli.main import main

AMR = [sys.executable, "-W", "error", "-m", "amr"]


@pytest.fixture
def amr_process(tmp_path):
    """For what only a new process shows: its imports, its exit, and what its workers print."""

    def run(*arguments, input="", code=0):
        done = subprocess.run(
            [*AMR, *arguments], input=input, capture_output=True, text=True, cwd=tmp_path
        )
        assert done.returncode == code, done.stderr
        return done

    return run


@pytest.fixture
def amr(tmp_path, monkeypatch, capfd, no_blocking):
    """Calls `main` in this process, with a real pipe for stdin. The input must fit in the pipe."""
    no_blocking.deactivate()  # the command's loop is its own, and it prints there
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, input="", code=0):
        reading, writing = os.pipe()
        with open(writing, "w") as pipe:
            pipe.write(input)
        stdout = os.dup(1)  # which `main` points at stderr for good
        with open(reading) as stdin, monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["amr", *map(str, arguments)])
            patch.setattr(sys, "stdin", stdin)
            patch.setattr(sys, "path", sys.path.copy())  # `amr run` adds the job's folder
            try:
                returned = main()
            except SystemExit as exit:
                returned = exit.code
            finally:
                os.dup2(stdout, 1)
                os.close(stdout)
        out, err = capfd.readouterr()
        assert returned == code, err
        return SimpleNamespace(stdout=out, stderr=err)

    return run
