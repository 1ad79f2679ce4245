"""The main loop of a pool's worker process."""

import fcntl
import gc
import mmap
import os
import pickle
import signal
import sys
import threading
from contextlib import nullcontext, suppress
from contextvars import Context

from amr._base.errors import Error
from amr._base.gauge import GAUGE_SIZE, Gauge
from amr._executors.processes.logs import Forwarder
from amr._executors.processes.messages import HEAD, Request, Setup
from amr._executors.remote import RemoteJob


def main(channel: int, lifeline: int, shared: int) -> None:
    for descriptor in channel, lifeline, shared:
        os.set_inheritable(descriptor, False)
    _die_with_parent(lifeline)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # This process is ours. Tasks make many short-lived containers and few cycles.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    gauge = memoryview(mmap.mmap(shared, GAUGE_SIZE)).cast("q")
    with open(channel, "rb", closefd=False) as reader, open(channel, "wb") as writer:

        def send(message: bytes, is_log: bool = True) -> None:
            writer.write(HEAD.pack(is_log, len(message)) + message)
            writer.flush()

        jobs = _Jobs(Forwarder(send), gauge)
        while head := reader.read(HEAD.size):
            request = pickle.loads(reader.read(HEAD.unpack(head)[1]))
            reply = jobs.serve(request)
            for stream in sys.stdout, sys.stderr:
                with suppress(AttributeError, OSError, ValueError):  # absent, broken or closed
                    stream.flush()
            if request.reply:
                send(reply, is_log=False)


class _Jobs:
    """The jobs that have used this worker and not ended. Each has context variables of its own."""

    def __init__(self, logs: Forwarder, gauge: Gauge) -> None:
        self._logs, self._gauge = logs, gauge
        self._jobs: dict[int, tuple[RemoteJob, Setup, Context]] = {}
        self._last: int | None = None

    def serve(self, request: Request) -> bytes:
        if request.setup is not None:
            remote_job = RemoteJob(request.setup.shipped, request.setup.first)
            self._jobs[request.job] = remote_job, request.setup, Context()
        if request.job not in self._jobs:  # the pool only wants to know that we are up
            return b""
        remote_job, setup, context = self._jobs[request.job]
        sys.path[:] = setup.path
        with suppress(OSError):
            os.chdir(setup.folder)
        if request.job != self._last:
            self._last = request.job
            setup.interpreter.set_limits()
            self._logs.obey(setup.levels)
        # Nobody reads the channel unless a reply is due.
        with self._logs.forwarding(remote_job.codec) if request.reply else nullcontext():
            return remote_job.codec.pack(context.run(self._answer, request, remote_job, setup))

    def _answer(self, request: Request, remote_job: RemoteJob, setup: Setup) -> object:
        if request.task is None:
            del self._jobs[request.job]
            error = remote_job.leave()
            if error is not None and not request.reply:
                print(f"amr: {error}", file=sys.stderr)
            return error
        task = remote_job.unpack(request.task)
        if request.setup is not None:  # the caller's settings came after its imports, too
            setup.interpreter.set_limits()
            setup.interpreter.set_decimal_context()
            self._logs.obey(setup.levels)
        return task if isinstance(task, Error) else remote_job.run(task, self._gauge)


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
