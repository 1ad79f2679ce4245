"""The command line's grammar."""

import argparse
import re
from typing import Any, NamedTuple

from amr._base.version import __version__
from amr._fields.schema import KINDS, Kind
from amr._formats.registry import FORMATS, WRITERS
from amr._kernel import KERNEL_NAME
from amr._model.checkpoint import Checkpoint

# Flags that are passed on, under the same name, to the verb or to the source.
JOB_OPTIONS = (
    *("executor", "workers", "partitions", "split_size", "sort_values", "ordered", "memory"),
    *("temp_dir", "concurrency", "retries", "timeout", "max_errors", "speculate"),
)
TEXT_OPTIONS = "encoding", "errors", "max_record"
CSV_OPTIONS = (
    *("delimiter", "skip", "footer", "names", "quoting", "escape", "ragged"),
    *("decimal", "thousands"),
)
SCHEMA_OPTIONS = "types", "missing"
SOURCE_OPTIONS = "starts", *TEXT_OPTIONS, *CSV_OPTIONS, *SCHEMA_OPTIONS
LOG_FORMATS = "combined", "logfmt"


class _Help(NamedTuple):
    operands: str
    summary: str
    more: str
    examples: list[str]


_AMR = _Help(
    "[PATH...]",
    "answer questions on every core",
    "Input is files, folders, globs, URLs or stdin.",
    [
        "amr wordcount books/ --top 10",
        "zcat access.log.gz | amr count --field 9",
        "amr stats --by path --field ms --agg count,mean,p95 'logs/*.jsonl'",
        "amr run job.py s3://logs/2026/ --memory 2GB --checkpoint .ckpt",
    ],
)
_COMMANDS = {
    "count": _Help(
        "[--field N|NAME] [PATH...]",
        "count lines, or the values of fields",
        "",
        [
            "amr count access.log --field 9 --top 5",
            "history | amr count --field 2 --top 10",
            "amr count --field country,product orders.csv",
            "amr count --field user.id 'events/*.jsonl.zst'",
            "amr count --field 9 access.log --follow",
        ],
    ),
    "stats": _Help(
        "[--by FIELD] [--field FIELD] [--agg NAME] [PATH...]",
        "give a row of aggregates for each group",
        "Each flag takes a list, or repeats.",
        [
            "amr stats --by path --field ms --agg count,mean,p95 requests.jsonl --top 10",
            "amr stats --input combined --where 'status>=500' --window 60 --time time log/",
            "amr stats --by country --field price,quantity --agg sum orders.csv -o sums.parquet",
            "amr stats --field ms --agg p99 --window 60 --time ts --follow requests.jsonl",
        ],
    ),
    "wordcount": _Help(
        "[PATH...]",
        "count words",
        "A word is a run of letters.",
        ["amr wordcount books/ --top 10", "amr wordcount 'logs/*.gz' -i --output counts.csv"],
    ),
    "index": _Help(
        "[PATH...]",
        "list the files that each word is in",
        "A word is a run of letters.",
        ["amr index books/ | grep ^whale", "amr index notes/ --lines --output index.jsonl"],
    ),
    "run": _Help(
        "JOB.py [PATH...]",
        "run a job file",
        "It defines `mapper` and `reducer`, or `job`.",
        [
            "amr run job.py 'logs/*.txt' --output 'out/part-{partition}.jsonl'",
            "amr run job.py --retries 3 --checkpoint .ckpt",
        ],
    ),
    "exec": _Help(
        "--mapper CMD [--reducer CMD] [PATH...] -o FOLDER",
        "run Hadoop Streaming programs",
        "A line's key is what comes before its first tab.",
        [
            "amr exec --mapper ./mapper.rb --reducer ./reducer.rb logs/ -o out",
            "amr exec --mapper 'cut -f 3' --reducer 'uniq -c' logs/ -o out --partitions 1",
        ],
    ),
}


def parse(words: list[str]) -> dict[str, Any]:
    """The flags that were given, with the `command` and its `parser`.

    Paths may come after flags, which argparse allows only where there are no subcommands.
    """
    arguments, rest = _build_parser(words).parse_known_args(words)
    if rest:
        start = argparse.Namespace(command=arguments.command)
        words = words[words.index(arguments.command) + 1 :]
        arguments = arguments.parser.parse_intermixed_args(words, start)
    return {name: value for name, value in vars(arguments).items() if value != []}


def job_options(given: dict[str, Any]) -> Any:
    options = {name: given[name] for name in JOB_OPTIONS if name in given}
    if "checkpoint" in given:
        version = given.get("checkpoint_version", "")
        options["checkpoint"] = Checkpoint(given["checkpoint"], version=version)
    return options


def _build_parser(words: list[str]) -> argparse.ArgumentParser:
    """Only a command that is among the `words` gets its flags, which take time to add."""
    parser = argparse.ArgumentParser("amr", **_described("COMMAND", _AMR))
    version = f"amr {__version__} ({KERNEL_NAME} kernel)"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(prog="amr", dest="command", required=True, metavar="COMMAND")
    for name, help in _COMMANDS.items():
        # A flag that is not given is absent, so that it does not override a job file's option.
        command = commands.add_parser(
            name, help=help.summary, argument_default=argparse.SUPPRESS, **_described(name, help)
        )
        if name not in words:
            continue
        command.set_defaults(parser=command)
        _add_own(command, name)
        if name in ("count", "stats"):
            _add_time(command)
        if name != "exec":
            _add_output(command)
            _add_input(command, reads_tables=name in ("count", "stats", "run"))
        _add_running(command, runs_python=name != "exec")
    return parser


def _described(name: str, help: _Help) -> dict[str, Any]:
    return {
        "usage": f"amr {name} {help.operands} [options]",
        "description": f"{help.summary[0].upper()}{help.summary[1:]}. {help.more}",
        "epilog": "\n  ".join(["examples:", *help.examples]),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }


def _add_own(parser: argparse.ArgumentParser, name: str) -> None:
    add = parser.add_argument
    if name == "run":
        add("file", metavar="JOB.py")
    add("paths", nargs="*", metavar="PATH", help="a file, folder, glob or URL; - or none for stdin")
    field = "a position from 1, a column, or a JSON field such as user.id"
    several: dict[str, Any] = {"action": "extend", "type": listed}
    if name in ("wordcount", "index"):
        add("-i", "--ignore-case", action="store_true", help="make words lower-case")
    if name == "index":
        add("--lines", action="store_true", help="list FILE:LINE instead")
    if name == "count":
        add("--field", **several, dest="by", metavar="N|NAME", help=f"{field}; or several")
    if name == "stats":
        add("--by", **several, metavar="FIELD", help=field)
        add("--field", **several, metavar="FIELD", help="what to aggregate")
        known = "count, sum, mean, min, max, stdev, first, last, distinct, median or pNN"
        add("--agg", **several, metavar="NAME", help=f"{known} (default: count,mean,min,max)")
        add("--sort", metavar="COLUMN", help="largest first; --top goes by it too")
    if name == "exec":
        add("--mapper", required=True, metavar="CMD", help="a shell command; it reads lines")
        add("--reducer", metavar="CMD", help="it reads the mappers' lines, sorted by key")
        add("-o", "--output", required=True, metavar="FOLDER", help="for part-00000, ...")
        add("--overwrite", action="store_true", help="replace the parts that are there")


def _add_time(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("time").add_argument
    add("-f", "--follow", action="store_true", help="go on reading, as tail -F does")
    add("--window", type=float, metavar="SECONDS", help="group by time as well")
    add("--time", metavar="FIELD", help="for --window: an epoch number, or RFC 3339")
    add("--step", type=float, metavar="SECONDS", help="between the starts of windows that overlap")
    add("--zone", metavar="NAME", help="where days begin at midnight, such as Europe/Berlin")
    add("--lateness", type=float, metavar="SECONDS", help="with --follow, how long a window waits")
    add("--idle", type=float, metavar="SECONDS", help="with no input, after which windows close")


def _add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--top", type=_positive, metavar="N", help="only the N largest values, largest first")
    add("-o", "--output", metavar="PATH", help="write here; {partition} in it makes a file of each")
    add("--format", choices=list(WRITERS), help="default: by suffix, or TSV if piped")
    add("--overwrite", action="store_true", help="replace output files that exist")
    add("--keep-formulas", action="store_true", help="put no ' before = + - @")
    add("--unordered", dest="ordered", action="store_false", help="print results when ready")


def _add_input(parser: argparse.ArgumentParser, reads_tables: bool) -> None:
    add = parser.add_argument_group("input").add_argument
    add("--encoding", metavar="NAME", help="default: UTF-8")
    add("--errors", metavar="HOW", help="for bytes not in the encoding: strict, replace or ignore")
    add("--max-record", metavar="SIZE", help="the longest line or row (default: 64MB)")
    if not reads_tables:
        return
    kinds = [*(name for name in FORMATS if name not in ("files", "log")), *LOG_FORMATS]
    add("--input", choices=kinds, help="default: by suffix")
    add("--pattern", type=_layout, help="a log's lines: named groups, or an nginx log_format")
    add("--starts", metavar="PATTERN", help="it matches the first of a record's lines")
    condition = "keep what fits, as in 'status>=500'; OP is = != < <= > >= or ~; may be repeated"
    add("--where", action="append", metavar="'FIELD OP VALUE'", help=condition)
    add("--delimiter", type=_delimiter, metavar="CHAR", help=r"between fields; \t is a tab")
    typed: dict[str, Any] = {"dest": "types", "action": "extend", "type": _types}
    add("--type", **typed, metavar="NAME=KIND", help=f"read a field as {', '.join(KINDS)}")
    add("--missing", action="append", metavar="TEXT", help="it means no value; may be repeated")
    add = parser.add_argument_group("CSV").add_argument
    add("--skip", type=int, metavar="N", help="lines above the header")
    add("--footer", type=int, metavar="N", help="lines below the table, such as a total")
    add("--names", action="extend", type=listed, metavar="A,B", help="if there is no header")
    add("--quoting", action=argparse.BooleanOptionalAction, help="whether quotes enclose cells")
    add("--escape", metavar="CHAR", help="it makes the next character text")
    add("--ragged", action="store_true", help="allow short rows, and files that lack a column")
    add("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark: . or ,")
    add("--thousands", metavar="CHAR", help="the mark between thousands")


def _add_running(parser: argparse.ArgumentParser, runs_python: bool) -> None:
    add = parser.add_argument_group("running").add_argument
    add("--workers", type=int, metavar="N", help="default: one for each core")
    add("--partitions", type=int, metavar="N", help="default: two for each worker")
    add("--split-size", metavar="SIZE", help="bytes of input for each map task")
    add("--memory", metavar="SIZE", help="the budget for buffers, such as 512MB")
    add("--temp-dir", metavar="PATH", help="where what does not fit is spilled")
    if runs_python:
        add("--executor", choices=["processes", "threads"], help="default: whichever is faster")
        add("--cluster", metavar="ADDRESS", help="run on the Dask scheduler at this address")
        add("--sort-values", action="store_true", help="give the reducer each key's values sorted")
        add("--concurrency", type=_concurrency, metavar="N|auto", help="async calls at once")

    add = parser.add_argument_group("watching").add_argument
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")
    add("--explain", action="store_true", help="say where the time went, and what would help")
    add("--timeline", metavar="FILE", help="draw the tasks: .svg, or .json for Perfetto")

    add = parser.add_argument_group("failures").add_argument
    add("--retries", type=int, metavar="N", help="more tries for a call that fails")
    add("--timeout", type=float, metavar="SECONDS", help="for each call")
    add("--speculate", action="store_true", help="start a backup of a straggling task")
    if runs_python:
        add("--max-errors", type=_limit, metavar="N|any", help="records or keys to skip at most")
        add("--checkpoint", metavar="FOLDER", help="keep finished work here, and reuse it")
        add("--checkpoint-version", metavar="TEXT", help="change it to make all work be done again")


def listed(text: str) -> list[str]:
    r"""`\,` is a comma in a name."""
    return [name.replace(r"\,", ",") for name in re.split(r"(?<!\\),", text)]


def _types(text: str) -> list[tuple[str, Kind]]:
    pairs = [part.rpartition("=") for part in listed(text)]
    if not all(name and kind.lower() in KINDS for name, _, kind in pairs):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not like price=decimal; the kinds are {', '.join(KINDS)}"
        )
    return [(name, KINDS[kind.lower()]) for name, _, kind in pairs]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _concurrency(text: str) -> int | str:
    return text if text == "auto" else _positive(text)


def _limit(text: str) -> int | None:
    if text != "any" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor 'any'")
    return None if text == "any" else int(text)


def _layout(text: str) -> str | re.Pattern[str]:
    try:
        return re.compile(text) if "(?P<" in text else text
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _delimiter(text: str) -> str:
    return "\t" if text == r"\t" else text
