"""A job as a process other than the caller's sees it: a pool's worker, or one of Dask's."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from amr._base.errors import Error, Place, caused_by
from amr._base.functions import is_manager, unwrap
from amr._base.gauge import Gauge
from amr._kernel.codec import Codec
from amr._operators.errors import portable, task_error
from amr._operators.execute import execute
from amr._operators.program import Program
from amr._operators.reads import Reads
from amr._operators.task import Combine, MapChunks, MapFiles, MapResults, Outcome, Reduce, Task


class RemoteJob:
    """Loads the job's code at its first task, and enters each function at its first use."""

    def __init__(self, shipped: bytes, first: bool) -> None:
        """Random generators in the code go on with their sequence only in the `first` process."""
        self.codec = Codec()
        self._shipped, self._first = shipped, first
        self._program: Program | None = None
        self._entered: set[int] = set()
        self._stack = ExitStack()
        self._lock = threading.Lock()  # a Dask worker has many threads

    def unpack(self, message: bytes | bytearray) -> Task | Error:
        try:
            with self._lock:
                if self._program is None:
                    self._program = self.codec.receive(self._shipped, reseeding=not self._first)
            task: Task = self.codec.unpack(message)
        except BaseException as error:
            problem = Error(
                f"a worker cannot load the job's code or records: {type(error).__name__}: {error}. "
                "What they use must be importable there"
            )
            return portable(caused_by(problem, error), self.codec)
        return task

    def run(self, task: Task, gauge: Gauge, folder: str | None = None) -> Outcome | Error:
        """`folder` takes the place of the caller's, for temporary files."""
        program = self._program
        assert program is not None
        if folder is not None:
            program = program._replace(space=program.space._replace(folder=folder))
        reduces = isinstance(task.action, Reduce | Combine)
        maps = isinstance(task.action, MapFiles | MapChunks | MapResults)
        try:
            for role, function in program.steps[task.step].roles():
                if reduces if role == "reducer" else maps:
                    self._enter(role, function, program.notes_reads)
        except Error as error:
            return portable(error, self.codec)
        outcome = execute(task, program, self.codec, gauge)
        if isinstance(outcome, Error):
            return portable(outcome, self.codec)
        outcome.tally.failures.make_portable(self.codec)
        for answer in outcome.value if isinstance(task.action, Combine) else ():
            if isinstance(answer, Error):
                portable(answer, self.codec)
        return outcome

    def _enter(self, role: str, function: Any, notes_reads: bool) -> None:
        manager = unwrap(function)
        with self._lock:
            if is_manager(manager) and id(manager) not in self._entered:
                with Reads(manager, shared=True) if notes_reads else nullcontext():
                    self._stack.enter_context(_entered(role, manager))
                self._entered.add(id(manager))

    def leave(self) -> Error | None:
        try:
            self._stack.close()
        except Error as error:
            return portable(error, self.codec)
        return None


@contextmanager
def _entered(role: str, manager: Any) -> Iterator[None]:
    try:
        with manager if isinstance(manager, AbstractContextManager) else _on_own_loop(manager):
            yield
    except BaseException as error:
        raise task_error(role, manager, error, Place()) from error


@contextmanager
def _on_own_loop(manager: Any) -> Iterator[None]:
    import asyncio  # which a worker otherwise starts without

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(manager.__aenter__())
        yield
        runner.run(manager.__aexit__(None, None, None))
