"""The command line's grammar."""

import argparse
from typing import Any

from amr._kernel import KERNEL_NAME
from amr._model.version import __version__

_EXAMPLES = {
    "": """\
  amr wordcount books/ --top 10
  amr index 'notes/**/*.md' --output index.jsonl
  zcat access.log.gz | amr count --field 9 -
  amr run job.py s3://logs/2026/ --memory 2GB --checkpoint .ckpt""",
    "wordcount": """\
  amr wordcount books/ --top 10
  amr wordcount 'logs/*.gz' --ignore-case --output counts.csv""",
    "index": """\
  amr index books/ | grep ^whale
  amr index notes/ --lines --output index.jsonl""",
    "count": """\
  amr count --field 9 access.log --top 5
  amr count --field country orders.csv
  amr count --field user.id 'events/*.jsonl.zst'""",
    "run": """\
  amr run job.py 'logs/*.txt' --output 'out/part-{partition}.jsonl'
  amr run job.py --retries 3 --checkpoint .ckpt""",
}

# Flags that are passed on, under the same name, to the verb or to the source.
JOB_OPTIONS = (
    *("workers", "partitions", "split_size", "sort_values", "ordered", "memory", "temp_dir"),
    *("concurrency", "retries", "timeout", "max_errors", "speculate"),
)
SOURCE_OPTIONS = "encoding", "errors", "max_record", "delimiter", "skip"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "amr", **_help("", "MapReduce on every core, over files, folders, globs, URLs or stdin.")
    )
    version = f"amr {__version__} ({KERNEL_NAME} kernel)"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, more: str) -> argparse.ArgumentParser:
        described = _help(name, f"{summary.capitalize()}. {more}")
        # A flag that is not given is absent, so that it does not override a job file's option.
        added = commands.add_parser(
            name, help=summary, argument_default=argparse.SUPPRESS, **described
        )
        if name == "run":
            added.add_argument("file", metavar="JOB.py")
        added.add_argument(
            "paths",
            nargs="*" if name == "run" else "+",
            metavar="PATH",
            help="a file, folder, glob or URL, or - for stdin",
        )
        added.set_defaults(parser=added)
        return added

    wordcount = command("wordcount", "count words", "A word is a run of letters.")
    index = command("index", "list the files that each word is in", "\nA word is a run of letters.")
    index.add_argument("--lines", action="store_true", help="list FILE:LINE instead")
    for words in wordcount, index:
        words.add_argument("-i", "--ignore-case", action="store_true", help="make words lower-case")
    count = command("count", "count the values of a field", "")
    count.add_argument(
        "--field",
        required=True,
        metavar="N|NAME",
        help="a position from 1, or the name of a CSV column or JSON field",
    )
    run = command("run", "run a job file", "It defines `mapper` and `reducer`, or `job`.")
    for added in wordcount, index, count, run:
        _add_shared(added, reads_tables=added in (count, run))
    return parser


def _help(name: str, description: str) -> dict[str, Any]:
    operands = {"count": "--field N|NAME PATH...", "run": "JOB.py [PATH...]"}.get(name, "PATH...")
    return {
        "usage": f"amr {name or 'COMMAND'} {operands} [options]",
        "description": description,
        "epilog": f"examples:\n{_EXAMPLES[name]}",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }


def _add_shared(parser: argparse.ArgumentParser, reads_tables: bool) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--top", type=_positive, metavar="N", help="only the N largest values, largest first")
    add("-o", "--output", metavar="PATH", help="write here; {partition} in it makes a file of each")
    add("--format", choices=["tsv", "csv", "jsonl"], help="default: by suffix, or TSV if piped")
    add("--overwrite", action="store_true", help="replace output files that exist")
    add("--keep-formulas", action="store_true", help="in CSV, put no ' before = + - @")
    add("--unordered", dest="ordered", action="store_false", help="print results when ready")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")

    add = parser.add_argument_group("input").add_argument
    add("--encoding", metavar="NAME", help="default: UTF-8")
    add("--errors", metavar="HOW", help="for bytes not in the encoding: strict, replace or ignore")
    add("--max-record", metavar="SIZE", help="the longest line or row (default: 64MB)")
    if reads_tables:
        add("--input", choices=["lines", "csv", "jsonl"], help="default: by suffix")
        add("--delimiter", type=_delimiter, metavar="CHAR", help=r"between fields; \t is a tab")
        add("--skip", type=int, metavar="N", help="lines above a CSV header")

    add = parser.add_argument_group("running").add_argument
    add("--executor", choices=["processes", "threads"], help="default: processes")
    add("--cluster", metavar="ADDRESS", help="run on the Dask scheduler at this address")
    add("--workers", type=int, metavar="N", help="default: one for each core")
    add("--partitions", type=int, metavar="N", help="default: two for each worker")
    add("--split-size", metavar="SIZE", help="bytes of input for each map task")
    add("--sort-values", action="store_true", help="give the reducer each key's values sorted")
    add("--memory", metavar="SIZE", help="the budget for buffers, such as 512MB")
    add("--temp-dir", metavar="PATH", help="where what does not fit is spilled")
    add("--concurrency", type=int, metavar="N", help="async calls in flight (default: 32)")

    add = parser.add_argument_group("failures").add_argument
    add("--retries", type=int, metavar="N", help="more tries for a call that fails")
    add("--timeout", type=float, metavar="SECONDS", help="for each call")
    add("--max-errors", type=_limit, metavar="N|any", help="records or keys that may be skipped")
    add("--speculate", action="store_true", help="start a backup of a straggling task")
    add("--checkpoint", metavar="FOLDER", help="keep finished work here, and reuse it")
    add("--checkpoint-version", metavar="TEXT", help="change it to make all work be done again")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _limit(text: str) -> int | None:
    if text != "any" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor 'any'")
    return None if text == "any" else int(text)


def _delimiter(text: str) -> str:
    return "\t" if text == r"\t" else text
