"""What goes to stderr: summaries and errors."""

import re
import sys
from typing import Any

from amr._base.errors import Error, TaskError, visible
from amr._cli.arguments import CSV_OPTIONS, JOB_OPTIONS, TEXT_OPTIONS
from amr._cli.grouping import is_sketched
from amr._stats.stats import Stats

_ERRORS_SHOWN = 3
_OPTIONS = "|".join(
    [*JOB_OPTIONS, *TEXT_OPTIONS, *CSV_OPTIONS, "missing", "overwrite", "format", "follow"]
)
_OPTION = re.compile(rf'\b({_OPTIONS})=(?:(False)|True|"([\w,.-]+)"(?: to amr\.csv)?|(?=(\d)))?')
# Only Python can give `types=` a function, so such advice stays as it is.
_TYPES = re.compile(r"\btypes=(?:\{'(.*?)': (?!function)(\w+)\}|(?!\{| a function))")


def conclude(stats: Stats, seconds: float, given: dict[str, Any]) -> None:
    """One line on a terminal. What went wrong, and what programs counted, is said anywhere."""
    for error in stats.errors[:_ERRORS_SHOWN]:
        _say(f"skipped {_message(error)}")
    notes = caveats(stats, given)
    counters = [f"{visible(name)} {count:,}" for name, count in stats.counters.items()]
    asked = "explain" in given or (given["command"] == "exec" and counters)
    if notes or asked or sys.stderr.isatty():
        from amr._stats.explain import headline

        print(", ".join([headline(stats, seconds), *notes, *counters]), file=sys.stderr)
    if "explain" in given:
        for line in stats.explain().splitlines()[1:]:  # the first is the headline
            print(as_flags(line), file=sys.stderr)
    if "timeline" in given:
        stats.timeline(given["timeline"])


def caveats(stats: Stats, given: dict[str, Any]) -> list[str]:
    counts = stats.failed, stats.late, stats.retried, stats.reused
    names = "skipped", "late", "retried", "reused"
    notes = [f"{count:,} {name}" for name, count in zip(names, counts, strict=True) if count]
    return [*notes, "quantiles from a sketch, within 1%"] if is_sketched(given) else notes


def report(error: Exception) -> None:
    if isinstance(error, TaskError) and error.cause and error.cause.__traceback__:
        for line in error.traceback.splitlines():
            print(visible(line), file=sys.stderr)
    _say(_message(error))
    for note in getattr(error, "__notes__", []):
        _say(as_flags(note) if isinstance(error, Error) else note)


def _message(error: Exception) -> str:
    is_ours = isinstance(error, Error) and not isinstance(error, TaskError)
    return as_flags(str(error)) if is_ours else str(error)


def as_flags(message: str) -> str:
    """The library's messages name options. Here they are flags."""

    def flag(match: re.Match[str]) -> str:
        value = f" {match[3]}" if match[3] else " " if match[4] else ""
        return f"--{'no-' if match[2] else ''}{match[1].replace('_', '-')}{value}"

    message = _TYPES.sub(lambda it: f"--type {it[1]}={it[2]}" if it[1] else "--type", message)
    return _OPTION.sub(flag, message).replace("give amr.csv --", "pass --")


def _say(message: str) -> None:
    print(f"amr: {visible(message)}", file=sys.stderr)
