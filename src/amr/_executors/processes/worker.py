"""The main loop of a pool's worker process."""

import fcntl
import gc
import mmap
import os
import pickle
import signal
import struct
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

from amr._executors.guest import Guest
from amr._model.errors import Error
from amr._model.gauge import GAUGE_SIZE, Gauge

LENGTH = struct.Struct("<Q")  # comes before each message


class Setup(NamedTuple):
    """What a worker needs before its first task of a job."""

    shipped: bytes
    path: list[str]
    folder: str


class Request(NamedTuple):
    job: int
    task: bytes | None  # None ends the job
    setup: Setup | None = None
    reply: bool = True


def main(channel: int, lifeline: int, shared: int) -> None:
    for descriptor in channel, lifeline, shared:
        os.set_inheritable(descriptor, False)
    _die_with_parent(lifeline)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # how `timeout` ends a call
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # This process is ours. Tasks make many short-lived containers and few cycles.
    gc.freeze()
    gc.set_threshold(20_000)
    gauge = memoryview(mmap.mmap(shared, GAUGE_SIZE)).cast("q")
    jobs: dict[int, tuple[Guest, Setup]] = {}
    with open(channel, "rb", closefd=False) as reader, open(channel, "wb") as writer:
        while head := reader.read(LENGTH.size):
            request = pickle.loads(reader.read(LENGTH.unpack(head)[0]))
            reply = _serve(request, jobs, gauge)
            for stream in sys.stdout, sys.stderr:
                with suppress(AttributeError, OSError, ValueError):  # absent, broken or closed
                    stream.flush()
            if request.reply:
                writer.write(LENGTH.pack(len(reply)) + reply)
                writer.flush()


def _serve(request: Request, jobs: dict[int, tuple[Guest, Setup]], gauge: Gauge) -> bytes:
    if request.setup is not None:
        jobs[request.job] = Guest(request.setup.shipped), request.setup
    if request.job not in jobs:  # the pool only wants to know that we are up
        return b""
    guest, setup = jobs[request.job]
    sys.path[:] = setup.path
    with suppress(OSError):
        os.chdir(setup.folder)
    if request.task is None:
        del jobs[request.job]
        error = guest.leave()
        if error is not None and not request.reply:
            print(f"amr: {error}", file=sys.stderr)
        return guest.codec.pack(error)
    task = guest.unpack(request.task)
    return guest.codec.pack(task if isinstance(task, Error) else guest.run(task, gauge))


def _die_with_parent(lifeline: int) -> None:
    """Only the parent holds the other end of this pipe, so it closes when the parent is gone."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # the kernel can do it too, and needs no turn at the GIL
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
