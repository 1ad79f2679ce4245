"""What a safety option, another fold or another kind of input adds to the word count."""

import gzip
import shutil
import tempfile
from contextlib import ExitStack

from benchmarks import data
from benchmarks.jobs import words
from benchmarks.measure import Stopwatch, digest, in_turn, medians, warm


async def count(paths, options=None, fold=("Sum",), opened=False):
    import amr

    with ExitStack() as stack:
        inputs = [warm(path) for path in paths]
        inputs = [stack.enter_context(open(path, "rb")) for path in inputs] if opened else inputs
        reducer = getattr(amr, fold[0])(*fold[1:])
        with Stopwatch() as watch:
            result = await amr.run(inputs, words, reducer, executor="processes", **options or {})
    assert fold[0] != "Sum" or sum(result.values()) == 10 * result.stats.records
    return {"seconds": watch.seconds, "digest": digest(result)}


async def tolerate(lines):
    import amr

    with tempfile.NamedTemporaryFile() as file:
        file.write(b"n/a\n" * lines)
        file.flush()
        job = amr.Job(file.name, lambda line: [(int(line), 1)], amr.Sum(), max_errors=None)
        with Stopwatch() as watch:
            result = await amr.run(job, executor="processes")
    assert result.stats.failed == lines
    return {"seconds": watch.seconds}


def compressed(path, scale):
    def fill(folder):
        with open(path, "rb") as plain, gzip.open(folder / "text.gz", "wb", 6) as packed:
            shutil.copyfileobj(plain, packed)

    return str(data.made(f"gzip-x{scale:g}", fill) / "text.gz")


def against_first(trials, repeats):
    seconds = in_turn(trials, repeats)
    first = next(iter(seconds.values()))
    return {name: {"seconds": time, "ratio": time / first} for name, time in seconds.items()}


def suite(run):
    paths, (one,) = data.paths("text", run.scale), data.paths("text", run.scale, [100])
    options = {
        "Sum()": (count, paths),
        "max_errors=10": (count, paths, {"max_errors": 10}),
        "retries=1": (count, paths, {"retries": 1}),
        "timeout=60": (count, paths, {"timeout": 60}),
        "TopK(3)": (count, paths, None, ["TopK", 3]),
        "Distinct()": (count, paths, None, ["Distinct"]),
    }
    inputs = {
        "one file": (count, [one]),
        "one .gz": (count, [compressed(one, run.scale)]),
        "one open file": (count, [one], None, ["Sum"], True),
    }
    lines = int(1_000_000 * run.scale)
    return {
        "options and folds": against_first(options, run.repeats),
        "inputs": against_first(inputs, run.repeats),
        "tolerated errors": {f"{lines:,}": medians(1, tolerate, lines, memory=True)},
    }
