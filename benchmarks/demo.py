"""A first look: a report from an access log, and a word count. The inputs are made on first use."""

import argparse
import shlex
import subprocess
import sys

from benchmarks import data


def show(*arguments):
    print("\n$ amr", shlex.join(map(str, arguments)), flush=True)
    subprocess.run([sys.executable, "-m", "amr", *arguments], check=True)


parser = argparse.ArgumentParser("python -m benchmarks.demo", description=__doc__)
parser.add_argument("--scale", type=float, default=1.0, help="times the usual input size")
parser.add_argument(
    "--timeline", metavar="FILE", default=data.ROOT / "timeline.svg", help="of the word count"
)
given = parser.parse_args()

sizes = f"{250 * given.scale:g} MB of logs and {65 * given.scale:g} MB of text"
print(f"Making {sizes}, in {data.ROOT}", flush=True)
(log,) = data.paths("hits", given.scale, [100])
(text,) = data.paths("text", given.scale / 2, [100])
watching = "--progress", "--explain", "--top", "5"
failures = "--input", "combined", "--where", "status>=500", "--by", "path"
show("stats", *failures, "--window", "3600", "--time", "time", log, *watching)
show("wordcount", text, *watching, "--timeline", given.timeline)
show("wordcount", "README.md", "docs", "--ignore-case", "--top", "5")
print("\nThe word count's timeline is in", given.timeline)
