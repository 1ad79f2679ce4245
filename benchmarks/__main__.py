"""Run suites of benchmarks, print their tables, and save them as JSON and a chart."""

import argparse
import compileall
import json
import os
import platform
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks import (
    advice,
    calls,
    chart,
    checkpoints,
    cluster,
    commands,
    compare,
    files,
    guest,
    limits,
    live,
    options,
    pipelines,
    reports,
    tables,
    threads,
)
from benchmarks.jobs import JOBS

SUITES = {
    "speed": compare.speed,
    "footprint": compare.footprint,
    "growth": compare.growth,
    "tables": tables.suite,
    "reports": reports.suite,
    "options": options.suite,
    "commands": commands.suite,
    "advice": advice.suite,
    "calls": calls.suite,
    "pipelines": pipelines.suite,
    "guest": guest.suite,
    "live": live.suite,
    "files": files.suite,
    "checkpoints": checkpoints.suite,
    "limits": limits.suite,
    "cluster": cluster.suite,
    "threads": threads.suite,
}


class Run(NamedTuple):
    scale: float
    repeats: int
    jobs: list[str]
    engines: list[str]
    earlier: dict  # the suites that are done


def show(title, rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    if not columns:
        return
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(cell(row.get(column, '')) for column in columns)} |")


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"
    return str(value)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check results only")
    parser.add_argument("--scale", type=float, default=1.0, help="times the usual input size")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--engines", nargs="+", choices=compare.ENGINES, default=compare.ENGINES)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    given = parser.parse_args()
    if unknown := set(given.suites) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(unknown)}")
    scale, repeats = (0.005, 1) if given.quick else (given.scale, given.repeats)
    run = Run(scale, repeats, given.jobs, [compare.OURS, *given.engines], {})
    # An installed package has its bytecode. An editable one may not, and workers would compile it.
    compileall.compile_dir(Path(find_spec("amr").origin).parent, quiet=1)
    machine = {"cores": os.cpu_count(), "machine": platform.machine(), "python": sys.version}
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.suites or SUITES:
        run.earlier[name] = SUITES[name](run)
        for title, rows in run.earlier[name].items():
            show(title, rows)
        report = {**machine, "scale": scale, "repeats": repeats, "tables": run.earlier[name]}
        (given.out / f"{name}.json").write_text(json.dumps(report, indent=1))
    if "speed" in run.earlier:
        chart.draw(run.earlier["speed"]["seconds"], given.out / "speed.svg")


main()
