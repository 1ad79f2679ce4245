"""One worker process, as its parent sees it."""

import asyncio
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress

from amr._executors.executor import WorkerLost
from amr._executors.processes.worker import LENGTH, Request
from amr._kernel import KERNEL_NAME
from amr._model.gauge import CALL, GAUGE_SIZE, STOP
from amr._waiting import in_thread, to_the_end

_GRACE = 0.1  # seconds that a cancelled task has to stop before its process is killed

# The package is made by hand so that its `__init__`, and with it asyncio, is not imported until
# user code asks for one of its names. That more than halves a worker's start.
_BOOT = """
import sys
sys.path[:] = sys.argv[4:]
def boot(descriptors):
    from importlib.util import find_spec, module_from_spec
    sys.modules["amr"] = package = module_from_spec(find_spec("amr"))
    def load(name):
        if name.startswith("_") and not name.startswith("__"):
            raise AttributeError(name)
        del package.__getattr__
        package.__loader__.exec_module(package)
        return getattr(package, name)
    package.__getattr__ = load
    from amr._executors.processes.worker import main
    del sys.argv[1:]
    main(*map(int, descriptors))
boot(sys.argv[1:4])
"""


def import_path() -> list[str]:
    return [entry for entry in sys.path if isinstance(entry, str)]


class Child:
    """It uses a plain socket and `Popen`, so it is tied to no loop and needs no child watcher."""

    def __init__(self) -> None:
        self.jobs: set[int] = set()  # whose code it has
        self.ended_jobs: list[int] = []  # that it has yet to hear of
        self._process: subprocess.Popen[bytes] | None = None
        self._ours = ExitStack()
        self._usable = False

    def start(self, hash_seed: str) -> None:
        """Blocks. Never a fork of the host, whose threads and locks would come along."""
        with ExitStack() as theirs:
            self._channel, channel = socket.socketpair()
            self._ours.enter_context(self._channel).setblocking(False)
            theirs.enter_context(channel)
            lifeline, held = os.pipe()
            self._ours.callback(os.close, held)
            theirs.callback(os.close, lifeline)
            shared = theirs.enter_context(tempfile.TemporaryFile())
            shared.truncate(GAUGE_SIZE)
            memory = self._ours.enter_context(mmap.mmap(shared.fileno(), GAUGE_SIZE))
            self.gauge = self._ours.enter_context(memoryview(memory).cast("q"))
            descriptors = channel.fileno(), lifeline, shared.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, descriptors), *import_path()],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the parent to handle
                env={"PYTHONHASHSEED": hash_seed, **os.environ, "AMR_KERNEL": KERNEL_NAME},
            )
            self._usable = True

    @property
    def alive(self) -> bool:
        return self._usable and self._process is not None and self._process.poll() is None

    async def ask(self, request: Request) -> bytearray:
        """Send a request and wait for its reply. Cancelling stops the task, or else the process."""
        timers = []

        def hurry() -> None:
            self.gauge[STOP] = 1
            timers.append(asyncio.get_running_loop().call_later(_GRACE, self.kill))

        self.gauge[:] = memoryview(bytes(GAUGE_SIZE)).cast("q")
        try:
            return await to_the_end(self._exchange(request), hurry)
        finally:
            for timer in timers:
                timer.cancel()

    async def _exchange(self, request: Request) -> bytearray:
        try:
            await asyncio.get_running_loop().sock_sendall(self._channel, _framed(request))
            (length,) = LENGTH.unpack(await self._receive(LENGTH.size))
            return await self._receive(length)
        except (ConnectionError, EOFError):
            raise await self._post_mortem() from None
        except BaseException:
            self.kill()  # the channel is in the middle of a message
            raise

    async def _receive(self, size: int) -> bytearray:
        data, at = bytearray(size), 0
        while at < size:
            count = await asyncio.get_running_loop().sock_recv_into(
                self._channel, memoryview(data)[at:]
            )
            if not count:
                raise EOFError
            at += count
        return data

    async def _post_mortem(self) -> WorkerLost:
        assert self._process is not None
        self.kill()
        code = await in_thread(self._process.wait)
        if code >= 0:
            return WorkerLost(f"exited with code {code}")
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        hint = ", as the system does when memory runs out" if -code == signal.SIGKILL else ""
        late = self.gauge[CALL] if -code == signal.SIGALRM else 0
        return WorkerLost(f"was killed by {name}{hint}", late or None)

    def tell_of_ended_jobs(self) -> None:
        """Only between requests, when the channel is empty and so takes these few bytes at once."""
        while self.ended_jobs:
            try:
                self._channel.sendall(_framed(Request(self.ended_jobs.pop(), None, reply=False)))
            except OSError:
                self.kill()

    def kill(self) -> None:
        """The process, and any that its tasks started."""
        self._usable = False
        if self._process is not None and self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(OSError):  # a forked grandchild may hold the other end
                self._channel.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Blocks."""
        self.kill()
        if self._process is not None:
            self._process.wait()
        self._ours.close()


def _framed(request: Request) -> bytes:
    message = pickle.dumps(request)
    return LENGTH.pack(len(message)) + message
