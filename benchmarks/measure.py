"""Running one trial in a fresh process, and watching its memory and its event loop."""

import asyncio
import hashlib
import inspect
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path


def fresh(trial, *arguments, memory=False, python=sys.executable):
    """What `trial(*arguments)` returns, a dict; with `memory`, also the peak RSS in MB."""
    import psutil

    with tempfile.NamedTemporaryFile("r") as answer, tempfile.TemporaryFile("w+") as log:
        call = json.dumps([trial.__module__, trial.__name__, arguments, answer.name])
        command = [python, "-m", "benchmarks.measure", call]
        process = subprocess.Popen(
            command, cwd=Path(__file__).parent.parent, stdout=log, stderr=log
        )
        tree = caller = 0
        while memory and process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                sizes = [p.memory_info().rss for p in [root, *root.children(recursive=True)]]
                tree, caller = max(tree, sum(sizes)), max(caller, sizes[0])
            time.sleep(0.03)
        if process.wait():
            log.seek(0)
            raise RuntimeError(f"{trial.__name__}{arguments} failed:\n{log.read()[-4000:]}")
        peaks = {"tree_mb": tree / 1e6, "caller_mb": caller / 1e6} if memory else {}
        return json.load(answer) | peaks


def medians(repeats, trial, *arguments, **options):
    """The median of each figure over several fresh runs."""
    results = [fresh(trial, *arguments, **options) for _ in range(repeats)]
    figures = (name for name in results[0] if name != "digest")
    return {name: statistics.median(result[name] for result in results) for name in figures}


def in_turn(trials, repeats, **options):
    """The median seconds of each named trial. They take turns, so that drift hits all alike."""
    rounds = [
        {name: fresh(*trial, **options) for name, trial in trials.items()} for _ in range(repeats)
    ]
    digests = {result.get("digest") for round in rounds for result in round.values()} - {None}
    if len(digests) > 1:
        raise RuntimeError(f"the results differ: {rounds}")
    return {name: statistics.median(round[name]["seconds"] for round in rounds) for name in trials}


def warm(path):
    """The path, once its file is in the page cache, so that no engine pays for an empty one."""
    with open(path, "rb") as file:
        while file.read(2**20):
            pass
    return path


def digest(pairs):
    total = hashlib.blake2b(digest_size=8)
    for pair in pairs:
        total.update(repr(pair).encode())
    return total.hexdigest()


class Stopwatch:
    def __enter__(self):
        self._began = time.perf_counter()
        return self

    def __exit__(self, *exception):
        self.seconds = time.perf_counter() - self._began


@asynccontextmanager
async def loop_lag(into):
    """How late a 5 ms timer fires, in ms."""
    lags = []

    async def tick():
        while True:
            with Stopwatch() as watch:
                await asyncio.sleep(0.005)
            lags.append(max(watch.seconds - 0.005, 0) * 1000)

    ticker = asyncio.create_task(tick())
    yield
    await asyncio.sleep(0.011)
    ticker.cancel()
    lags.sort()
    into.update(lag_p99_ms=lags[int(0.99 * (len(lags) - 1))], lag_max_ms=lags[-1])


if __name__ == "__main__":
    module, name, arguments, answer = json.loads(sys.argv[1])
    outcome = getattr(import_module(module), name)(*arguments)
    Path(answer).write_text(
        json.dumps(asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome)
    )
