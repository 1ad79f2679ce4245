"""From a command's arguments to its query."""

import os
import runpy
import sys
from dataclasses import replace
from functools import partial
from typing import Any

from amr._base.errors import Error, Place
from amr._cli import grouping, mappers
from amr._cli.arguments import SOURCE_OPTIONS, job_options
from amr._cli.inputs import executor_for, files_of, filtered, kind_of, paths_of, source_of
from amr._cli.query import Query
from amr._folds.basic import Distinct, Sum
from amr._formats.registry import options_of
from amr._model.job import Job, as_job, shape_of
from amr._model.sources import FileSource, Source
from amr._operators.errors import task_error
from amr._rows.shape import Shape

_LINES_AT_ONCE = 500


def query_for(given: dict[str, Any]) -> Query:
    """Flags replace the job's own options."""
    job, shape = _JOBS[given["command"]](given)
    job = as_job(job, None, None, job_options(given))
    return Query(job, shape, given.get("top"), given.get("sort"))


def _wordcount(given: dict[str, Any]) -> tuple[Job[Any, Any], Shape]:
    source = source_of("lines", given).batched(_LINES_AT_ONCE)
    mapper = partial(mappers.count_words, "ignore_case" in given)
    return Job(source, mapper, Sum(), executor=executor_for(files_of(given), given)), Shape()


def _index(given: dict[str, Any]) -> tuple[Job[Any, Any], Shape]:
    source = source_of("lines", given, located=True)
    mapper = partial(mappers.index_words, "ignore_case" in given, "lines" in given)
    return Job(source, mapper, Distinct(), executor=executor_for(files_of(given), given)), Shape()


def _run(given: dict[str, Any]) -> tuple[Job[Any, Any], Shape]:
    names = _load(given["file"])
    if isinstance(job := names.get("job"), Job):
        source = _source_for(job, given)
    elif "mapper" in names:
        source = source_of(kind_of(paths_of(given), given), given)
        job = Job(source, names["mapper"], names.get("reducer"))
    else:
        raise ValueError(f"{given['file']} must define `mapper` and `reducer`, or `job`")
    if "where" in given and job.mapper is None:
        raise ValueError("this job has no mapper, so it takes no --where")
    options = {"executor": "processes", **job.options}
    return as_job(filtered(source, given), job.mapper, job.reducer, options), shape_of(job)


def _source_for(job: Job[Any, Any], given: dict[str, Any]) -> Source:
    """The paths and flags replace the job's own. How it reads them stays."""
    own = job.source
    if not given.keys() & {"paths", "input", "pattern", *SOURCE_OPTIONS}:
        return own
    if not isinstance(own, FileSource):
        raise ValueError("this job does not read files, so it takes no PATH or input flags")
    kind = kind_of([], given) if given.keys() & {"input", "pattern"} else own.reading.format
    kept = options_of(kind) & options_of(own.reading.format)
    options = {name: getattr(own.reading, "layout" if name == "format" else name) for name in kept}
    source = source_of(kind, {"paths": own.inputs, **given}, **options)
    return replace(source, batch=own.batch, steps=own.steps)


def _load(path: str) -> dict[str, Any]:
    """Run the file as Python would, but without its `__main__` block."""
    if not os.path.isfile(path):
        raise Error("there is no such job file", path)
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    try:
        return runpy.run_path(path, run_name="__amr_job__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        raise task_error("job file", None, error.with_traceback(frames), Place(path)) from error


_JOBS = {
    "count": grouping.count,
    "stats": grouping.stats,
    "wordcount": _wordcount,
    "index": _index,
    "run": _run,
}
