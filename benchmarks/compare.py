"""Every job on every engine: time, peak memory and loop lag, and growth with the input."""

from statistics import geometric_mean

from benchmarks.engines import inputs_of, is_installed, trial
from benchmarks.jobs import CORE_JOBS
from benchmarks.measure import fresh, in_turn

OURS = "amr-processes"
ENGINES = [
    OURS,
    "amr-threads",
    "floor",
    "loop",
    "pool",
    "amr-dask",
    "pyspark",
    "dask.bag",
    "daft",
    "duckdb",
]


def engines_for(name, run):
    if name not in CORE_JOBS:
        wanted = ENGINES[:5]
    else:
        wanted = ENGINES if name == "wordcount" else ENGINES[:-1]
    return [engine for engine in wanted if engine in run.engines and is_installed(engine)]


def time_job(name, run):
    inputs_of(name, run.scale)
    trials = {engine: (trial, engine, name, run.scale) for engine in engines_for(name, run)}
    return in_turn(trials, run.repeats)


def speed(run):
    """Median seconds, and how many times as fast as each other engine amr is."""
    seconds = {name: time_job(name, run) for name in run.jobs}
    for row in seconds.values():
        if {"loop", "pool"} <= row.keys():
            row["by hand"] = min(row["loop"], row["pool"])
    ratios = {
        name: {engine: time / row[OURS] for engine, time in row.items() if engine != OURS}
        for name, row in seconds.items()
    }
    if set(CORE_JOBS) <= seconds.keys():
        ratios["geometric mean of four"] = {
            engine: geometric_mean(ratios[name][engine] for name in CORE_JOBS)
            for engine in ratios["sort"]
        }
    not_run = {
        engine: {"not run": "not installed"} for engine in ENGINES if not is_installed(engine)
    }
    return {"seconds": seconds, f"time over {OURS}": ratios, "engines": not_run}


def footprint(run):
    """One more run of each, apart from the timed ones because watching takes time."""
    watched = {
        name: {
            engine: fresh(trial, engine, name, run.scale, True, memory=True)
            for engine in engines_for(name, run)
        }
        for name in run.jobs
        if name in CORE_JOBS and inputs_of(name, run.scale)
    }
    return {
        figure: {
            name: {engine: result[figure] for engine, result in row.items()}
            for name, row in watched.items()
        }
        for figure in ("tree_mb", "lag_p99_ms", "lag_max_ms", "start_seconds")
    }


def growth(run):
    """Time at the usual size over time at a tenth of it. Linear growth is 10."""
    rows = {}
    for name in filter(CORE_JOBS.__contains__, run.jobs):
        tenth = time_job(name, run._replace(scale=run.scale / 10, repeats=1))
        usual = run.earlier.get("speed", {}).get("seconds", {}).get(name) or time_job(name, run)
        rows[name] = {engine: usual[engine] / seconds for engine, seconds in tenth.items()}
    return {"time at ten times the size": rows}
