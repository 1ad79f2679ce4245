"""The README's chart."""

from benchmarks.jobs import CORE_JOBS

LABELS = {
    "amr-processes": "amr, processes",
    "amr-threads": "amr, threads",
    "pool": "hand-written pool",
    "loop": "plain loop",
    "pyspark": "PySpark",
    "dask.bag": "dask.bag",
}


def draw(seconds, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    jobs = [name for name in CORE_JOBS if name in seconds]
    if not jobs:
        return
    engines = [engine for engine in LABELS if engine in seconds[jobs[0]]]
    figure = Figure(figsize=(10, 2.5), layout="constrained", facecolor="white")
    plots = figure.subplots(1, len(jobs), sharey=True, squeeze=False)[0]
    colours = ["#1769aa" if engine.startswith("amr") else "#b4bcc4" for engine in engines]
    for plot, name in zip(plots, jobs, strict=True):
        times = [seconds[name][engine] for engine in engines]
        bars = plot.barh([LABELS[engine] for engine in engines], times, color=colours)
        plot.bar_label(bars, fmt="%.1f s", padding=3, fontsize=9)
        plot.set(xlim=(0, max(times) * 1.35), xticks=[])
        plot.set_title(name, loc="left", fontsize=11)
        plot.spines[["top", "right", "bottom"]].set_visible(False)
        plot.tick_params(length=0)
    plots[0].invert_yaxis()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "amr"}):
        figure.savefig(path, metadata={"Date": None})
