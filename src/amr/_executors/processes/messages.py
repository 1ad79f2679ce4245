"""What a pool sends its workers."""

import struct
from typing import NamedTuple

from amr._executors.interpreter import Interpreter
from amr._executors.processes.logs import Levels

HEAD = struct.Struct("<?Q")  # before each message: whether it is a log record, and its length


class Setup(NamedTuple):
    """What a worker needs before its first task of a job."""

    shipped: bytes
    path: list[str]
    folder: str
    interpreter: Interpreter
    levels: Levels
    first: bool = True  # of the job's workers


class Request(NamedTuple):
    job: int
    task: bytes | None  # None ends the job
    setup: Setup | None = None
    reply: bool = True
