"""Log records, from a worker to the caller's handlers.

A worker starts without `logging`, which is slow to import, so nothing here imports it early.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from amr._kernel.codec import Codec

if TYPE_CHECKING:
    from logging import Logger, LogRecord

_PLAIN = str, int, float, bool, bytes, type(None)


class Levels(NamedTuple):
    """How the caller's loggers are set up."""

    of_loggers: dict[str, int]
    disabled: int
    handled: set[str]  # the loggers that have handlers

    @classmethod
    def here(cls) -> Self:
        import logging

        known = [logging.root, *logging.root.manager.loggerDict.values()]
        loggers = [logger for logger in known if isinstance(logger, logging.Logger)]
        levels = {one.name: one.level for one in loggers if one.level or one is logging.root}
        handled = {logger.name for logger in loggers if logger.handlers}
        return cls(levels, logging.root.manager.disable, handled)


def deliver(message: bytearray, codec: Codec) -> None:
    """In the caller."""
    import logging

    name, fields, was_handled = codec.unpack(message)
    logger = logging.getLogger(name)
    if logger.hasHandlers() or not was_handled:
        logger.handle(logging.makeLogRecord(fields))


class Forwarder:
    """In a worker: stands in for the handlers of every logger that has some in the caller."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._levels = Levels({}, 0, set())
        self._codec: Codec | None = None  # of the job that is listening
        self._lock = threading.RLock()  # user code may log from threads of its own
        self._pid = os.getpid()
        _when_imported("logging", self._install)

    def obey(self, levels: Levels) -> None:
        before, self._levels = self._levels, levels
        if logging := sys.modules.get("logging"):
            for name, level in (dict.fromkeys(before.of_loggers, 0) | levels.of_loggers).items():
                logging.getLogger(name).level = level
            logging.disable(levels.disabled)  # which also clears each logger's cache of levels

    @contextmanager
    def forwarding(self, codec: Codec) -> Iterator[None]:
        self._codec = codec
        try:
            yield
        finally:
            with self._lock:
                self._codec = None

    def _install(self, logging: ModuleType) -> None:
        as_usual = logging.Logger.callHandlers

        def call_handlers(logger: "Logger", record: "LogRecord") -> None:
            if (codec := self._codec) is None or os.getpid() != self._pid:
                as_usual(logger, record)
                return
            was_handled = self._handle_here(logger, record)
            try:
                message = codec.pack((logger.name, _fields(record, codec), was_handled))
            except Exception:  # arguments that do not fit the format; no reason to fail a call
                logging.Handler().handleError(record)
                return
            with self._lock:
                if self._codec is codec:
                    self._send(message)

        logging.Logger.callHandlers = call_handlers
        self.obey(self._levels)

    def _handle_here(self, logger: "Logger | None", record: "LogRecord") -> bool:
        """Call the handlers that only this process has, and say whether there are any."""
        found = False
        while logger is not None:
            if logger.name not in self._levels.handled:
                for handler in logger.handlers:
                    found = True
                    if record.levelno >= handler.level:
                        handler.handle(record)
            logger = logger.parent if logger.propagate else None
        return found


def _fields(record: "LogRecord", codec: Codec) -> dict[str, Any]:
    """The record's attributes, with text in place of what cannot travel."""
    import logging

    fields = dict(vars(record))
    if record.args and not all(type(one) in _PLAIN for one in (record.msg, *record.args)):
        fields.update(msg=record.getMessage(), args=())
    for name, value in fields.items():
        try:
            if type(value) not in _PLAIN:
                codec.loads(codec.dumps(value))
        except Exception:
            if name == "exc_info":
                fields.update(exc_info=None, exc_text=logging.Formatter().formatException(value))
            elif name == "args":
                fields.update(msg=record.getMessage(), args=())
            else:
                fields[name] = str(value)
    return fields


def _when_imported(name: str, then: Callable[[ModuleType], None]) -> None:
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
                    then(module)

            spec.loader.exec_module = execute_and_tell
            return spec  # type: ignore[no-any-return]

    if name in sys.modules:
        then(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder())
