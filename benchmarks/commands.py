"""Whole commands, from the shell's side, beside the tools that are installed."""

import math
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile

from benchmarks import data
from benchmarks.everyday import QUESTIONS, path_of
from benchmarks.measure import Stopwatch, warm

AMR = shlex.join([sys.executable, "-m", "amr"])
LIBRARY = """
import amr, asyncio, sys
def words(line):
    for word in line.split():
        yield word, 1
result = asyncio.run(amr.run(sys.argv[1], words, amr.Sum(), executor="processes"))
print("\\n".join(f"{word}\\t{count}" for word, count in result.top(10)))
"""


def timed(command, path):
    """Its seconds, and the rows that it printed, as numbers by key. The file is `$1`."""
    shell, environment = ["sh", "-c", command, "sh", warm(path)], {**os.environ, "LC_ALL": "C"}
    with Stopwatch() as watch:
        printed = subprocess.check_output(shell, env=environment)
    rows = (line.split(b"\t") for line in printed.splitlines())
    return watch.seconds, {key: cells for key, *cells in rows if cells[0].isdigit()}


def agree(ours, theirs):
    return ours.keys() == theirs.keys() and all(
        math.isclose(float(a), float(b), abs_tol=1e-6)
        for key, cells in ours.items()
        for a, b in zip(cells, theirs[key], strict=True)
    )


def compared(commands, path, repeats):
    """The median seconds of each command whose program is here. They take turns."""
    commands = {name: each for name, each in commands.items() if shutil.which(shlex.split(each)[0])}
    rounds = [{name: timed(each, path) for name, each in commands.items()} for _ in range(repeats)]
    ours = rounds[0]["amr"][1]
    for name, (_, rows) in rounds[0].items():
        if not (ours and agree(ours, rows)):
            raise RuntimeError(f"{name} and amr disagree on {path}")
    row = {name: statistics.median(round[name][0] for round in rounds) for name in commands}
    return row | {f"{name} / amr": row[name] / row["amr"] for name in commands if name != "amr"}


def miller(name):
    reads = {"stations.csv": "--icsv --ifs semicolon", "orders.csv": "--icsv"}
    return f"mlr {reads.get(name, '--ijsonl')} --otsv"


def stats(name):
    key, field = QUESTIONS[name]
    commands = {
        "amr": f'{AMR} stats --by {key} --field {field} --agg count,mean "$1"',
        "Miller": f'{miller(name)} stats1 -g {key} -f {field} -a count,mean "$1"',
    }
    if name == "stations.csv":  # datamash reads neither quotes nor JSON
        commands["datamash"] = r"""datamash -t ';' -H -s -g 1 count 2 mean 2 <"$1" | tr ';' '\t'"""
    return commands


COUNTS = {
    "amr": f'{AMR} count --field station "$1"',
    "Miller": f'{miller("stations.csv")} count -g station "$1"',
    "sort, uniq": """tail -n +2 "$1" | cut -d ';' -f 1 | sort | uniq -c"""
    """ | awk '{print $2 "\\t" $1}'""",
}
WORDS = {
    "amr": f'{AMR} wordcount --top 10 "$1"',
    "amr.run": shlex.join([sys.executable, "-c", LIBRARY]) + ' "$1"',
}


FIRST_JOB = """
import amr, asyncio, sys
source = amr.csv(sys.argv[1], delimiter=";")
asyncio.run(amr.run(source, amr.by("station"), amr.Count(), executor=sys.argv[2]))
"""


def over_asyncio(path, repeats):
    """Whole processes, with their imports, as multiples of one that only imports asyncio."""
    python = shlex.join([sys.executable, "-c"])
    commands = {
        "import asyncio": f"{python} 'import asyncio'",
        "import amr": f"{python} 'import amr'",
        "amr count": COUNTS["amr"],
        "amr.run": f'{python} {shlex.quote(FIRST_JOB)} "$1" threads',
        "amr.run on processes": f'{python} {shlex.quote(FIRST_JOB)} "$1" processes',
    }
    rounds = [{name: timed(it, path)[0] for name, it in commands.items()} for _ in range(repeats)]
    seconds = {name: statistics.median(round[name] for round in rounds) for name in commands}
    return {
        name: {"seconds": it, "ratio": it / seconds["import asyncio"]}
        for name, it in seconds.items()
    }


def suite(run):
    stations, (text,) = path_of("stations.csv", run.scale), data.paths("text", run.scale, [100])
    with tempfile.NamedTemporaryFile(suffix=".csv") as small, open(stations, "rb") as large:
        small.writelines(large.readlines(1000))
        small.flush()
        start = compared(COUNTS, small.name, 3 * run.repeats - 2)
        first = over_asyncio(small.name, 3 * run.repeats - 2)
    return {
        "stats, seconds": {
            name: compared(stats(name), path_of(name, run.scale), run.repeats) for name in QUESTIONS
        },
        "count, seconds": {"stations.csv": compared(COUNTS, stations, run.repeats), "1 KB": start},
        "a new process on 1 KB, over `import asyncio`": first,
        "wordcount, seconds": {"text": compared(WORDS, text, run.repeats)},
    }
