"""The `amr` command. Exit codes: 0, 1 failed, 2 usage, 130 interrupted."""

import asyncio
import gc
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from amr._base.errors import Error
from amr._cli import display
from amr._cli.answering import answer
from amr._cli.arguments import JOB_OPTIONS, build_parser
from amr._cli.commands import QUERIES
from amr._model.checkpoint import Checkpoint
from amr._stats.stats import Stats, timeline_suffix


def main() -> int:
    gc.freeze()  # what was imported stays, so no collection, at exit least of all, need visit it
    gc.set_threshold(20_000)  # as in a worker, since this process is ours too
    arguments = _parse()
    given = {name: value for name, value in vars(arguments).items() if value != []}
    began = time.perf_counter()
    try:
        if "timeline" in given:
            _check_timeline(given["timeline"])
        with _results_alone() as stdout:
            stats = asyncio.run(_until_terminated(_work(given, stdout)))
        display.conclude(stats, time.perf_counter() - began, given)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        return 0
    except (KeyboardInterrupt, asyncio.CancelledError) as interruption:
        return 130 if isinstance(interruption, KeyboardInterrupt) else 128 + signal.SIGTERM
    except (Error, OSError) as error:
        display.report(error)
        return 1
    except (TypeError, ValueError) as error:
        arguments.parser.error(display.as_flags(str(error)))
    return 0


def _parse() -> Namespace:
    """Paths may come after flags, which argparse allows only where there are no subcommands."""
    arguments, rest = build_parser(sys.argv[1:]).parse_known_args()
    if rest:
        words = sys.argv[sys.argv.index(arguments.command) + 1 :]
        start = Namespace(command=arguments.command)
        arguments = arguments.parser.parse_intermixed_args(words, start)
    return arguments


@contextmanager
def _results_alone() -> Iterator[IO[bytes]]:
    """Keep stdout for results. What user code prints, here or in a worker, goes to stderr."""
    with open(os.dup(1), "wb") as stdout:
        os.dup2(2, 1)
        yield stdout


def _work(given: dict[str, Any], stdout: IO[bytes]) -> Awaitable[Stats]:
    """A job file is loaded here, before there is a loop, since it may run one of its own."""
    options: Any = {name: given[name] for name in (*JOB_OPTIONS, "progress") if name in given}
    if given["command"] == "exec":
        from amr._cli.streaming import execute

        options.setdefault("progress", sys.stderr.isatty())
        return execute(given, options)
    if "checkpoint" in given:
        version = given.get("checkpoint_version", "")
        options["checkpoint"] = Checkpoint(given["checkpoint"], version=version)
    return answer(QUERIES[given["command"]](given), options, given, stdout)


async def _until_terminated(work: Awaitable[Stats]) -> Stats:
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await work


def _check_timeline(path: str) -> None:
    timeline_suffix(path)
    if os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise Error("the timeline cannot be written there", path)
