"""One worker process, as its parent sees it."""

import asyncio
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from amr._base.gauge import ATTEMPT, CALL, GAUGE_SIZE, STOP
from amr._base.waits import in_thread, to_the_end
from amr._executors.executor import WorkerLost
from amr._executors.processes.messages import HEAD, Request
from amr._kernel import KERNEL_NAME

_GRACE = 0.1  # seconds that a cancelled task has to stop before its process is killed
_POLL = 0.05  # the most seconds between looks at a busy worker
_READ = 64 * 1024

# The package is made by hand so that its `__init__`, and with it asyncio, is not imported until
# user code asks for one of its names. That more than halves a worker's start.
_BOOT = """
import gc, sys
gc.disable()  # until `main`, since imports make no garbage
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

    def __init__(self, on_look: Callable[[], None]) -> None:
        """`on_look` is called at each look at the worker, while it is busy."""
        self._on_look = on_look
        self.jobs: set[int] = set()  # whose code it has
        self.ended_jobs: list[int] = []  # that it has yet to hear of
        self._process: subprocess.Popen[bytes] | None = None
        self._ours = ExitStack()
        self._usable = False
        self._unread = bytearray()
        self._timed_out: int | None = None

    def start(self, hash_seed: str) -> None:
        """Blocks. Never a fork of the host, whose threads and locks would come along."""
        import tempfile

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
            python, env = _interpreter(hash_seed)
            self._process = subprocess.Popen(
                [*python, "-c", _BOOT, *map(str, descriptors), *import_path()],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the parent to handle
                env=env,
            )
            self._usable = True

    @property
    def alive(self) -> bool:
        return self._usable and self._process is not None and self._process.poll() is None

    async def ask(
        self,
        request: Request,
        on_logs: Callable[[list[bytearray]], None] = lambda records: None,
        timeout: float | None = None,
    ) -> bytearray:
        """Send a request and wait for its reply. Cancelling stops the task, or else the process.

        `on_logs` is called on a thread. `timeout` is for each call of user code.
        """
        loop = asyncio.get_running_loop()
        pause = _POLL if timeout is None else min(max(timeout / 10, 0.001), _POLL)
        timers: dict[str, asyncio.TimerHandle] = {}

        def hurry() -> None:
            self.gauge[STOP] = 1
            timers["kill"] = loop.call_later(_GRACE, self.kill)

        def watch(seen: tuple[int, int], since: float) -> None:
            # The clock is read before the gauge to end a call, and after it to begin one, so a
            # call is never ended early.
            lasted = time.monotonic() - since
            running = self.gauge[CALL], self.gauge[ATTEMPT]
            if running != seen:
                since = time.monotonic()
            elif running[0] and timeout is not None and lasted >= timeout:
                self._timed_out = running[0]
                self.kill()
            if self.alive:
                self._on_look()
                timers["watch"] = loop.call_later(pause, watch, running, since)
            else:  # a process that it forked would keep the channel open
                self._kill_group()

        self.gauge[:] = memoryview(bytes(GAUGE_SIZE)).cast("q")
        timers["watch"] = loop.call_later(pause, watch, (0, 0), 0.0)
        try:
            return await to_the_end(self._exchange(request, on_logs), hurry)
        finally:
            for timer in timers.values():
                timer.cancel()

    async def _exchange(
        self, request: Request, on_logs: Callable[[list[bytearray]], None]
    ) -> bytearray:
        try:
            await asyncio.get_running_loop().sock_sendall(self._channel, _framed(request))
            while True:
                messages = await self._receive()
                if records := [message for is_log, message in messages if is_log]:
                    await in_thread(on_logs, records)
                if len(records) < len(messages):
                    return messages[-1][1]
        except (ConnectionError, EOFError):
            raise await self._post_mortem() from None
        except BaseException:
            self.kill()  # the channel is in the middle of a message
            raise

    async def _receive(self) -> list[tuple[bool, bytearray]]:
        """The messages that have come, at least one, and whether each is a log record."""
        loop = asyncio.get_running_loop()
        messages: list[tuple[bool, bytearray]] = []
        while not messages:
            if not (data := await loop.sock_recv(self._channel, _READ)):
                raise EOFError
            self._unread += data
            while len(self._unread) >= HEAD.size:
                is_log, size = HEAD.unpack_from(self._unread)
                start = self._unread[HEAD.size : HEAD.size + size]
                del self._unread[: HEAD.size + size]
                message, at = bytearray(size), len(start)
                message[:at] = start
                while at < size:
                    count = await loop.sock_recv_into(self._channel, memoryview(message)[at:])
                    if not count:
                        raise EOFError
                    at += count
                messages.append((is_log, message))
        return messages

    async def _post_mortem(self) -> WorkerLost:
        assert self._process is not None
        self.kill()
        code = await in_thread(self._process.wait)
        if self._timed_out is not None:
            return WorkerLost("ran out of time", self._timed_out)
        if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # the system keeps no exit code
            return WorkerLost("ended")
        if code >= 0:
            return WorkerLost(f"exited with code {code}")
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        hint = ", as the system does when memory runs out" if -code == signal.SIGKILL else ""
        return WorkerLost(f"was killed by {name}{hint}")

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
            self._kill_group()

    def _kill_group(self) -> None:
        assert self._process is not None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(OSError):  # a process outside the group may hold the other end
            self._channel.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Blocks."""
        self.kill()
        if self._process is not None:
            self._process.wait()
        self._ours.close()


def _framed(request: Request) -> bytes:
    message = pickle.dumps(request)
    return HEAD.pack(False, len(message)) + message


def _interpreter(hash_seed: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment of an interpreter like this one."""
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    env = dict(os.environ)
    if sys.flags.ignore_environment:  # -E and -I would hide the seed, so do their work here
        env = {name: value for name, value in env.items() if not name.startswith("PYTHON")}
        flags = ["-sP" if flag == "-I" else flag for flag in flags if flag != "-E"]
    return [sys.executable, *flags], {"PYTHONHASHSEED": hash_seed, **env, "AMR_KERNEL": KERNEL_NAME}
