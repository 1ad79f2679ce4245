"""A first look: a report from a log, and a word count, over inputs that are made on first use."""

import argparse
import subprocess
import sys

from benchmarks import data, everyday


def show(*arguments):
    print("\n$ amr", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "amr", *arguments], check=True)


parser = argparse.ArgumentParser("python -m benchmarks.demo", description=__doc__)
parser.add_argument("--scale", type=float, default=1.0, help="times the usual input size")
parser.add_argument(
    "--timeline", metavar="FILE", default=data.ROOT / "timeline.svg", help="of the word count"
)
given = parser.parse_args()

sizes = f"{250 * given.scale:g} MB of logs and {65 * given.scale:g} MB of text"
print(f"Making {sizes}, in {data.ROOT}", flush=True)
log = everyday.path_of("requests.jsonl", given.scale)
(text,) = data.paths("text", given.scale / 2, [100])
watching = "--progress", "--explain", "--top", "5"
show("stats", log, "--by", "path", "--field", "ms", "--agg", "count,mean,p95", *watching)
show("wordcount", text, *watching, "--timeline", given.timeline)
show("wordcount", "README.md", "docs", "--ignore-case", "--top", "5")
print("\nThe word count's timeline is in", given.timeline)
