"""From parsed arguments to a job."""

import os
import runpy
import sys
from argparse import Namespace
from functools import partial
from typing import Any

from amr._cli import mappers
from amr._cli.arguments import JOB_OPTIONS, SOURCE_OPTIONS
from amr._folds.basic import Distinct, Sum
from amr._model import sources
from amr._model.checkpoint import Checkpoint
from amr._model.errors import Error, Place
from amr._model.job import Job, as_job
from amr._model.sources import FileSource, Source
from amr._operators.blame import blame
from amr._storage import compression_of

_INPUTS = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def build_job(arguments: Namespace) -> Job[Any, Any]:
    given = vars(arguments)
    job = _COMMANDS[arguments.command](given)
    options = {name: given[name] for name in (*JOB_OPTIONS, "executor") if name in given}
    if "executor" not in job.options:
        options.setdefault("executor", "processes")
    if "checkpoint" in given:
        version = given.get("checkpoint_version", "")
        options["checkpoint"] = Checkpoint(given["checkpoint"], version=version)
    return as_job(job, None, None, options)


def _wordcount(given: dict[str, Any]) -> Job[Any, Any]:
    mapper = partial(mappers.count_words, "ignore_case" in given)
    return Job(_source("lines", given), mapper, Sum())


def _index(given: dict[str, Any]) -> Job[Any, Any]:
    mapper = partial(mappers.index_words, "ignore_case" in given, "lines" in given)
    return Job(_source("lines", given, located=True), mapper, Distinct())


def _count(given: dict[str, Any]) -> Job[Any, Any]:
    field, kind = given["field"], _input_kind(given)
    if field.isdecimal() and int(field) == 0:
        raise ValueError("--field counts positions from 1")
    if kind != "lines":
        return Job(_source(kind, given), partial(mappers.count_field, field), Sum())
    if not field.isdecimal():
        raise ValueError(f"to find a field named {field!r}, add --input csv or --input jsonl")
    delimiter = given.pop("delimiter", None)
    return Job(_source(kind, given), partial(mappers.count_position, int(field), delimiter), Sum())


def _run(given: dict[str, Any]) -> Job[Any, Any]:
    names = _load(given["file"])
    if not isinstance(job := names.get("job"), Job):
        if "mapper" not in names:
            raise ValueError(f"{given['file']} must define `mapper` and `reducer`, or `job`")
        if not given.get("paths"):
            raise ValueError("give a PATH to read, or - for stdin")
        return Job(_source(_input_kind(given), given), names["mapper"], names.get("reducer"))
    own = job.source
    if not given.keys() & {"paths", "input", *SOURCE_OPTIONS}:
        return job
    if not isinstance(own, FileSource) or job.mapper is None:
        raise ValueError("this job does not read files, so it takes no PATH or input flags")
    # The paths and flags replace the job's own. How it reads them stays.
    kind = given.get("input", own.reading.format)
    kept = ["storage_options"]
    if kind != "files":
        kept += ["encoding", "errors", "located", "max_record"]
        kept += ["delimiter", "skip"] if kind == "csv" else []
    options = {name: getattr(own.reading, name) for name in kept}
    source = _source(kind, {"paths": own.inputs, **given}, **options)
    return as_job(
        source.batched(own.batch) if own.batch else source, job.mapper, job.reducer, job.options
    )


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
        raise blame("job file", None, error.with_traceback(frames), Place(path)) from error


def _input_kind(given: dict[str, Any]) -> str:
    if "input" in given:
        return str(given["input"])
    names = [os.path.splitext(path)[0] if compression_of(path) else path for path in given["paths"]]
    kinds = {_INPUTS.get(os.path.splitext(name)[1].lower(), "lines") for name in names}
    if len(kinds) > 1:
        raise ValueError(f"the paths mix {' and '.join(sorted(kinds))}; choose one with --input")
    return kinds.pop()


def _source(kind: str, given: dict[str, Any], **options: Any) -> Source:
    options |= {name: given[name] for name in SOURCE_OPTIONS if name in given}
    if kind != "csv" and options.keys() & {"delimiter", "skip"}:
        raise ValueError("--delimiter and --skip are for CSV; add --input csv")
    paths = [sys.stdin.buffer if path == "-" else path for path in given["paths"]]
    source: Source = getattr(sources, kind)(paths, **options)
    return source


_COMMANDS = {"wordcount": _wordcount, "index": _index, "count": _count, "run": _run}
