"""MapReduce for asyncio programs.

def words(line):
    for word in line.split():
        yield word, 1

counts = await amr.run("books/*.txt", words, amr.Sum())
"""

from amr._api import live, run, stream, write
from amr._engine.live import Live
from amr._engine.rate_limit import RateLimit
from amr._engine.stream import Stream
from amr._executors.dask import DaskExecutor
from amr._executors.pool import ProcessPool
from amr._io.records import File
from amr._model.counters import increment
from amr._model.errors import Error, InputError, TaskError
from amr._model.folds import Collect, Count, Distinct, Fold, Max, Mean, Min, Sum, TopK
from amr._model.job import Job, join
from amr._model.options import Checkpoint, Retry
from amr._model.result import Result
from amr._model.sources import Located, Source, csv, files, items, jsonl, lines
from amr._model.stats import Progress, Stats
from amr._model.version import __version__ as __version__

__all__ = [
    "Checkpoint",
    "Collect",
    "Count",
    "DaskExecutor",
    "Distinct",
    "Error",
    "File",
    "Fold",
    "InputError",
    "Job",
    "Live",
    "Located",
    "Max",
    "Mean",
    "Min",
    "ProcessPool",
    "Progress",
    "RateLimit",
    "Result",
    "Retry",
    "Source",
    "Stats",
    "Stream",
    "Sum",
    "TaskError",
    "TopK",
    "csv",
    "files",
    "increment",
    "items",
    "join",
    "jsonl",
    "lines",
    "live",
    "run",
    "stream",
    "write",
]
