"""What one would write without a library, and the floor that no engine can go under."""

import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.jobs import SUM


def group(mapper, fold, paths):
    table = defaultdict(fold.start if fold else list)
    for path in paths:
        with open(path) as file:
            if fold == SUM:
                for line in file:
                    for key, value in mapper(line.rstrip("\n")):
                        table[key] += value
            elif fold:
                add = fold.add
                for line in file:
                    for key, value in mapper(line.rstrip("\n")):
                        table[key] = add(table[key], value)
            else:
                for line in file:
                    for key, value in mapper(line.rstrip("\n")):
                        table[key].append(value)
    return table


def finish(job, tables):
    if len(tables) > 1:
        keys = sorted(set().union(*tables))
        return [(key, job.reducer(key, *(table.get(key, ()) for table in tables))) for key in keys]
    (table,) = tables
    if job.fold:
        return [(key, table[key]) for key in sorted(table)]
    return [(key, job.reducer(key, table[key])) for key in sorted(table)]


def loop(job, inputs):
    sides = zip(job.sides, inputs, strict=True)
    return finish(job, [group(mapper, job.fold, paths) for (_, mapper), paths in sides])


def pool(job, inputs, files_per_task=1):
    """A dict for each file, merged in the caller."""
    tables = []
    with ProcessPoolExecutor() as workers:
        for (_, mapper), paths in zip(job.sides, inputs, strict=True):
            batches = [paths[i : i + files_per_task] for i in range(0, len(paths), files_per_task)]
            parts = workers.map(partial(group, mapper, job.fold), batches)
            table = next(parts)
            for part in parts:
                if job.fold in (None, SUM):
                    for key, value in part.items():
                        table[key] += value
                else:
                    for key, value in part.items():
                        table[key] = job.fold.merge(table[key], value)
            tables.append(table)
    return finish(job, tables)


def call_only(mapper, path):
    with open(path) as file:
        for line in file:
            for _ in mapper(line.rstrip("\n")):
                pass


def floor(job, inputs):
    """Read and call the mapper on every core, and keep nothing."""
    with ProcessPoolExecutor() as workers:
        for (_, mapper), paths in zip(job.sides, inputs, strict=True):
            longest_first = sorted(paths, key=os.path.getsize, reverse=True)
            list(workers.map(partial(call_only, mapper), longest_first))
