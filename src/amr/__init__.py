"""MapReduce for asyncio programs.

def words(line):
    for word in line.split():
        yield word, 1

counts = await amr.run("books/*.txt", words, amr.Sum())
"""

from amr._api import live, run, stream, sync, write
from amr._base.counters import increment
from amr._base.errors import BudgetError, Error, InputError, TaskError
from amr._base.transient import is_transient
from amr._base.version import __version__ as __version__
from amr._checkpoint.migration import results as _pickled_results  # noqa: F401
from amr._executors.dask.cluster import DaskExecutor
from amr._executors.loop.rate_limit import RateLimit
from amr._executors.processes.pool import ProcessPool
from amr._fields.fields import by
from amr._fields.located import Located
from amr._folds.agg import Agg
from amr._folds.basic import Collect, Count, Distinct, First, Last, Mean, Sum
from amr._folds.cardinality import CountDistinct
from amr._folds.corr import Corr
from amr._folds.fold import Fold
from amr._folds.quantile import Quantile
from amr._folds.ranking import Max, Min, TopK
from amr._folds.stdev import Stdev
from amr._formats.file import File
from amr._model.batch import Batch
from amr._model.checkpoint import Checkpoint
from amr._model.job import Job, join
from amr._model.result import Result
from amr._model.retry import Retry
from amr._model.sources import Source, csv, files, items, jsonl, lines, log, parquet, table
from amr._model.steps import field
from amr._model.target import sql
from amr._model.tree import Tree
from amr._model.window import Window
from amr._outputs.live import Live
from amr._outputs.stream import Stream
from amr._stats.stats import Progress, Stats

__all__ = [
    "Agg",
    "Batch",
    "BudgetError",
    "Checkpoint",
    "Collect",
    "Corr",
    "Count",
    "CountDistinct",
    "DaskExecutor",
    "Distinct",
    "Error",
    "File",
    "First",
    "Fold",
    "InputError",
    "Job",
    "Last",
    "Live",
    "Located",
    "Max",
    "Mean",
    "Min",
    "ProcessPool",
    "Progress",
    "Quantile",
    "RateLimit",
    "Result",
    "Retry",
    "Source",
    "Stats",
    "Stdev",
    "Stream",
    "Sum",
    "TaskError",
    "TopK",
    "Tree",
    "Window",
    "by",
    "csv",
    "field",
    "files",
    "increment",
    "is_transient",
    "items",
    "join",
    "jsonl",
    "lines",
    "live",
    "log",
    "parquet",
    "run",
    "sql",
    "stream",
    "sync",
    "table",
    "write",
]
