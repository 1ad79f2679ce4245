"""A first look: a report from a log, and a word count, over inputs that are made on first use."""

import subprocess
import sys

from benchmarks import data, everyday


def show(*arguments):
    print("\n$ amr", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "amr", *arguments], check=True)


print("Making 250 MB of logs and 65 MB of text, in", data.ROOT, flush=True)
log, (text,) = everyday.path_of("requests.jsonl", 1), data.paths("text", 0.5, [100])
watching = "--progress", "--explain", "--top", "5"
show("stats", log, "--by", "path", "--field", "ms", "--agg", "count,mean,p95", *watching)
show("wordcount", text, *watching)
show("wordcount", "README.md", "docs", "--ignore-case", "--top", "5")
