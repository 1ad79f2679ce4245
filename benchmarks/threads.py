"""Two threads against one, on free-threaded Python: this one, or `AMR_FREE_THREADED_PYTHON`."""

import os
import statistics
import sys
import sysconfig

from benchmarks.engines import inputs_of, trial
from benchmarks.jobs import CORE_JOBS
from benchmarks.measure import in_turn


def suite(run):
    own = sys.executable if sysconfig.get_config_var("Py_GIL_DISABLED") else None
    if not (python := os.environ.get("AMR_FREE_THREADED_PYTHON", own)):
        return {"without the GIL": {"threads": {"not run": "no free-threaded Python"}}}
    rows = {}
    for name in filter(CORE_JOBS.__contains__, run.jobs):
        inputs_of(name, run.scale)
        trials = {n: (trial, "amr-threads", name, run.scale, False, {"workers": n}) for n in (1, 2)}
        one, two = in_turn(trials, run.repeats, python=python).values()
        rows[name] = {"one worker": one, "two workers": two, "ratio": one / two}
    mean = statistics.geometric_mean(row["ratio"] for row in rows.values())
    return {"without the GIL, seconds": {**rows, "geometric mean": {"ratio": mean}}}
