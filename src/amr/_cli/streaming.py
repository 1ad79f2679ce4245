"""`amr exec`: a Hadoop Streaming job, composed of amr's own."""

import os
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from itertools import pairwise
from typing import IO, Any

from amr._api import run
from amr._base.errors import TaskError
from amr._base.gauge import Gauge, new_gauge
from amr._base.machine import cores
from amr._base.waits import in_thread
from amr._cli import programs
from amr._cli.arguments import job_options
from amr._cli.inputs import inputs_of
from amr._cli.programs import Executable, Split
from amr._folds.basic import First
from amr._formats.splits import default_split_size, even_ends
from amr._model.job import Job
from amr._model.options import Options, Settings
from amr._model.result import Result
from amr._model.sources import ItemSource
from amr._plan import default_partitions
from amr._runs.scratch import Scratch
from amr._stats.stats import Stats
from amr._storage.fetching import fetch
from amr._storage.listing import list_files
from amr._storage.opening import InputFile, compression_of, is_remote
from amr._storage.publishing import Destination
from amr._storage.unreadable import Unreadable

_MOST_SPLITS = 65_536


async def execute(given: dict[str, Any]) -> Stats:
    """Always on processes: ending a worker ends all that its program has started."""
    progress = given.get("progress", sys.stderr.isatty())
    options = job_options(given) | {"executor": "processes", "progress": progress}
    settings, gauge = Settings(options), new_gauge()
    if "reducer" not in given and settings.partitions:
        raise ValueError("--partitions needs --reducer; without one, each map task writes a file")
    workers = settings.workers or cores()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(in_thread, (temporary := Scratch(settings.temp_dir)).remove)
        scratch = await in_thread(os.fspath, temporary)
        files = await in_thread(_files, inputs_of(given), scratch, gauge, gauge=gauge)
        splits = _splits(files, settings, workers)
        source = ItemSource(splits, most_in_task=1)
        count = settings.partitions or default_partitions(settings, workers)
        count = count if "reducer" in given else len(splits)
        names = f"{given['output'].rstrip('/')}/part-{{partition:05d}}"
        destination = Destination(names, count, "overwrite" in given, None)
        stack.push_async_callback(in_thread, destination.clean)
        await in_thread(destination.prepare)

        mapper, folder = Executable("mapper", given["mapper"], scratch), destination.staging
        job: Job[int, Any] = Job(source, partial(programs.map_to_file, mapper, folder), First())
        if "reducer" in given:
            reducer = Executable("reducer", given["reducer"], scratch)
            job = Job(
                Job(source, partial(programs.map_to_ranges, mapper), **options),
                partial(programs.shuffle, count),
                partial(programs.reduce_to_file, reducer, folder),
                partitions=count,
                partitioner=programs.its_own,
                sort_values=programs.key_of,
            )
        written = await _run(job, options)
        await in_thread(destination.commit, list(written.values()))
    stats, counters = written.stats, dict(written.stats.counters)
    stats.records = int(counters.pop(programs.LINES_READ, 0))
    stats.pairs, stats.keys = int(counters.pop(programs.LINES_WRITTEN, 0)), 0
    stats.bytes, stats.counters = sum(file.size or 0 for file in files), counters
    return stats


async def _run(job: Job[int, str], options: Options) -> Result[int, str]:
    try:
        return await run(job, **options)
    except TaskError as error:
        if not isinstance(error.cause, programs.ProgramError):
            raise
        raise error.cause from None  # which says more than the names of amr's own functions


def _files(inputs: list[str | IO[bytes]], scratch: str, gauge: Gauge) -> list[InputFile]:
    return [
        file if file.size is not None or is_remote(file.location) else _saved(file, scratch, gauge)
        for file in list_files(inputs, None, gauge)
    ]


def _saved(pipe: InputFile, scratch: str, gauge: Gauge) -> InputFile:
    """A copy, which tasks can share out and read again."""
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
        try:
            copy.writelines(fetch(pipe, 0, None, None, 2**20, gauge))
        except Unreadable as error:
            raise error.at(pipe.name, None) from None
        return InputFile(pipe.name, copy.name, copy.tell())


def _splits(files: list[InputFile], settings: Settings, workers: int) -> list[Split]:
    total = sum(file.size or 0 for file in files)
    size = settings.split_size or max(default_split_size(total, workers, settings.speculate), 2**20)
    size = max(size, total // _MOST_SPLITS)
    splits: list[Split] = []
    for file in files:
        edges: list[Any] = [0, file.size]
        if file.size and not compression_of(file.name):
            edges = [0, *even_ends(0, file.size, size)]
        splits += [Split(n, file, *span) for n, span in enumerate(pairwise(edges), len(splits))]
    return splits
