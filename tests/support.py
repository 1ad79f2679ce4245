"""The sequential reference that judges every job, and small things that many tests use."""

import asyncio
import inspect
import math
import os
import subprocess
import sys
import textwrap
import time
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import amr

ROOT = Path(__file__).parent.parent


def rank(key):
    """The documented order of keys. Equal keys, and only they, have equal ranks."""
    match key:
        case None:
            return (0,)
        case float() if math.isnan(key):
            return (2,)
        case int() | float() | Decimal():
            return 1, key
        case timedelta():
            return 10, key
        case datetime():
            return 7 + (key.utcoffset() is not None), key
        case tuple():
            return 9, tuple(map(rank, key))
    kinds = str, bytes, UUID, date
    return next(3 + at for at, kind in enumerate(kinds) if isinstance(key, kind)), key


def reference(records, mapper, reducer, sort_values=None):
    """A loop over a dict. Gives `(key, result)` pairs in key order."""
    groups = {}
    for record in records:
        for key, value in mapper(record) or ():
            groups.setdefault(rank(key), (key, []))[1].append(value)
    results = []
    for _, (key, values) in sorted(groups.items(), key=lambda group: group[0]):
        if sort_values:
            values.sort(key=lambda value: rank(sort_values(value)))
        result = reducer(key, iter(values))
        results.append((key, list(result) if inspect.isgenerator(result) else result))
    return results


def same(left, right):
    """Equal, and of the same types throughout: 1 is not 1.0, and NaN is NaN."""
    assert repr(list(left)) == repr(list(right))
    return True


def words(line):
    for word in line.split():
        yield word, 1


def itself(pair):
    return [pair]


def listed(key, values):
    return list(values)


async def records_of(source, **options):
    """What the mapper is given, in input order, by way of splits and a shuffle."""
    result = await amr.run(source, lambda record: [(0, record)], amr.Collect(), **options)
    return result.get(0, [])


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def settled(measure):
    """The value at which a count stops growing."""
    async with asyncio.timeout(30):
        before = None
        while (now := measure()) != before:
            before = now
            await asyncio.sleep(0.3)
        return now


def meet(folder, name, parties=2):
    """Returns only when as many different calls are in it at once, whatever their processes."""
    Path(folder).mkdir(exist_ok=True)
    Path(folder, str(name)).touch()
    wait_until(lambda: len(os.listdir(folder)) >= parties)


def first_time(folder, name):
    """True once for each name, across processes."""
    try:
        Path(folder, f"once-{name}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def script(folder, code):
    path = Path(folder, "script.py")
    path.write_text(textwrap.dedent(code))
    return [sys.executable, "-W", "error", str(path)]


def run_script(folder, code, *arguments, **options):
    done = subprocess.run(
        [*script(folder, code), *arguments], capture_output=True, text=True, cwd=folder, **options
    )
    assert done.returncode == 0, done.stderr
    return done


def is_gone(pid):
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
