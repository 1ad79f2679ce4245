"""The `amr` command. Exit codes: 0, 1 failed, 2 usage, 130 interrupted."""

import asyncio
import gc
import os
import signal
import sys
import time
from collections.abc import Awaitable
from typing import IO, Any

from amr._base.errors import Error
from amr._cli import display
from amr._cli.answering import answer
from amr._cli.arguments import parse
from amr._cli.commands import query_for
from amr._stats.stats import Stats, timeline_suffix


def main() -> int:
    gc.freeze()  # what was imported stays, so no collection, at exit least of all, need visit it
    gc.set_threshold(20_000)  # as in a worker, since this process is ours too
    given = parse(sys.argv[1:])
    began = time.perf_counter()
    try:
        if "timeline" in given:
            _check_timeline(given["timeline"])
        with open(os.dup(1), "wb") as stdout:  # which is kept for results
            os.dup2(2, 1)  # so what user code prints, here or in a worker, goes to stderr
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
        given["parser"].error(display.as_flags(str(error)))
    return 0


def _work(given: dict[str, Any], stdout: IO[bytes]) -> Awaitable[Stats]:
    """A job file is loaded here, before there is a loop, since it may run one of its own."""
    if given["command"] == "exec":
        from amr._cli.streaming import execute

        return execute(given)
    return answer(query_for(given), given, stdout)


async def _until_terminated(work: Awaitable[Stats]) -> Stats:
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await work


def _check_timeline(path: str) -> None:
    timeline_suffix(path)
    if os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise Error("the timeline cannot be written there", path)
