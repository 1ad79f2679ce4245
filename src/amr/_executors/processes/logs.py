"""Log records, from a worker to the caller's handlers.

A worker starts without `logging`, which is slow to import, so nothing here imports it early.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from amr._kernel.codec import Codec

if TYPE_CHECKING:
    from logging import Handler, LogRecord

_PLAIN = str, int, float, bool, bytes, type(None)
_SENT = "_amr_sent"


class Levels(NamedTuple):
    """How the caller's loggers are set up."""

    of_loggers: dict[str, int]
    disabled: int
    handled: set[str]  # the loggers that have handlers

    @classmethod
    def current(cls) -> Self:
        import logging

        known = [logging.root, *logging.root.manager.loggerDict.values()]
        loggers = [logger for logger in known if isinstance(logger, logging.Logger)]
        levels = {one.name: one.level for one in loggers if one.level or one is logging.root}
        handled = {logger.name for logger in loggers if logger.handlers}
        return cls(levels, logging.root.manager.disable, handled)


def deliver(message: bytearray, codec: Codec) -> None:
    """In the caller."""
    import logging

    record = logging.makeLogRecord(codec.unpack(message))
    logging.getLogger(record.name).handle(record)


class Forwarder:
    """In a worker: the queue of a `QueueHandler`, which replaces the handlers of every logger that
    has some in the caller."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._levels = Levels({}, 0, set())
        self._codec: Codec | None = None  # of the job that is listening
        self._lock = threading.RLock()  # user code may log from threads of its own
        self._pid = os.getpid()
        _when_imported("logging", lambda: self.obey(self._levels))

    def obey(self, levels: Levels) -> None:
        before, self._levels = self._levels, levels
        if (logging := sys.modules.get("logging")) is None:
            return
        for name, level in (dict.fromkeys(before.of_loggers, 0) | levels.of_loggers).items():
            logging.getLogger(name).level = level
        logging.disable(levels.disabled)  # which also clears each logger's cache of levels
        for name in before.handled - levels.handled:
            logging.getLogger(name).handlers = []
        for name in levels.handled:
            logging.getLogger(name).handlers = [self._handler]

    @cached_property
    def _handler(self) -> "Handler":
        from logging.handlers import QueueHandler

        handler = QueueHandler(self)  # type: ignore[arg-type]
        handler.addFilter(_is_new)
        return handler

    @contextmanager
    def forwarding(self, codec: Codec) -> Iterator[None]:
        self._codec = codec
        try:
            yield
        finally:
            with self._lock:
                self._codec = None

    def put_nowait(self, record: "LogRecord") -> None:
        if os.getpid() == self._pid:  # a process that user code forked must keep off the channel
            with self._lock:
                if codec := self._codec:
                    del vars(record)[_SENT]  # of the handler's copy
                    fields = {name: _portable(it, codec) for name, it in vars(record).items()}
                    self._send(codec.pack(fields))
                    return
        print(record.msg, file=sys.stderr)


def _is_new(record: "LogRecord") -> bool:
    """A record may meet the handler at several loggers, but the caller passes it to them all."""
    return vars(record).setdefault(_SENT, mark := object()) is mark


def _portable(value: Any, codec: Codec) -> Any:
    """Text stands in for an `extra` that cannot travel."""
    try:
        return value if type(value) in _PLAIN else codec.loads(codec.dumps(value))
    except Exception:
        return str(value)


def _when_imported(name: str, then: Callable[[], None]) -> None:
    class Finder:
        def find_spec(self, wanted: str, *_: object) -> ModuleSpec | None:
            if wanted != name or self not in sys.meta_path:
                return None
            sys.meta_path.remove(self)
            spec: Any = find_spec(name)
            sys.meta_path.insert(0, self)  # finding is not always followed by loading
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    then()

            spec.loader.exec_module = execute_and_tell
            return spec  # type: ignore[no-any-return]

    if name in sys.modules:
        then()
    else:
        sys.meta_path.insert(0, Finder())
