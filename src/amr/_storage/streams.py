"""Reading what may stay quiet for ever, in a way that a cancelled job need not wait for."""

import io
import os
import select
import socket
import stat
import threading
from collections.abc import Callable, Generator
from functools import partial
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, Any, TypeVar

from amr._base.errors import Halt
from amr._base.gauge import STOP, Gauge

if TYPE_CHECKING:  # it imports `logging`, which a worker starts without
    from concurrent.futures import Future

T = TypeVar("T")

_GLANCE = 0.05  # seconds between looks at the stop flag


def result_of(future: "Future[T]", gauge: Gauge) -> T:
    from concurrent.futures import wait

    while not wait([future], _GLANCE).done:
        if gauge[STOP]:
            future.cancel()
            raise Halt
    return future.result()


def open_pipe(path: str) -> IO[bytes]:
    """A plain `open` of a named pipe would wait for a writer."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return open(descriptor, "rb", buffering=0)


def stream_reads(stream: IO[bytes], size: int, gauge: Gauge) -> Generator[bytes]:
    """What is left of an open file, as it comes."""
    read = partial(getattr(stream, "read1", stream.read), size)
    raw: Any = stream.raw if type(stream) is io.BufferedReader else stream
    if isinstance(raw, io.BytesIO) or (
        type(raw) is io.FileIO and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)
    ):
        yield from iter(read, b"")
    elif type(raw) is io.FileIO or (type(raw) is socket.SocketIO and _is_plain(raw)):
        yield from _polled(stream, read, gauge)
    else:
        yield from _on_a_thread(read, gauge)


def _is_plain(raw: Any) -> bool:
    """TLS holds bytes that its descriptor does not show, and a timeout is for a read to keep."""
    return type(raw._sock) is socket.socket and raw._sock.gettimeout() is None


def _polled(stream: IO[bytes], read: Callable[[], bytes], gauge: Gauge) -> Generator[bytes]:
    poll = select.poll()
    poll.register(stream, select.POLLIN)
    if isinstance(stream, io.BufferedReader) and not poll.poll(0) and (data := _held(stream)):
        yield data
    while True:
        while not poll.poll(_GLANCE * 1000):
            if gauge[STOP]:
                raise Halt
        if not (data := read()):
            return
        yield data


def _held(stream: Any) -> bytes:
    """What the owner's own reads left in the buffer, such as the rest of a first `readline`."""
    blocking = os.get_blocking(stream.fileno())
    os.set_blocking(stream.fileno(), False)
    try:
        return stream.read1() or b""
    finally:
        os.set_blocking(stream.fileno(), blocking)


def _on_a_thread(read: Callable[[], bytes], gauge: Gauge) -> Generator[bytes]:
    """Nothing can interrupt such a read, so after a cancel its thread ends when the read does."""
    from concurrent.futures import Future

    requests: SimpleQueue[Future[bytes] | None] = SimpleQueue()

    def serve() -> None:
        while (request := requests.get()) and request.set_running_or_notify_cancel():
            try:
                request.set_result(read())
            except BaseException as error:
                request.set_exception(error)

    thread = threading.Thread(target=serve, name="amr-read", daemon=True)
    thread.start()
    try:
        while True:
            requests.put(request := Future[bytes]())
            if not (data := result_of(request, gauge)):
                return
            yield data
    finally:
        requests.put(None)
        thread.join(_GLANCE)
