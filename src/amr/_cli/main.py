"""The `amr` command. Exit codes: 0, 1 failed, 2 usage, 130 interrupted."""

import asyncio
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import IO, Any

from amr._api import write
from amr._cli import display
from amr._cli.arguments import build_parser
from amr._cli.commands import build_job
from amr._cli.printing import print_results, top_of
from amr._executors.dask.executor import DaskExecutor
from amr._model.errors import Error
from amr._model.job import Job, as_job
from amr._model.sources import items
from amr._model.stats import Stats


def main() -> int:
    arguments = _parse()
    began = time.perf_counter()
    try:
        with _results_alone() as stdout:
            stats = asyncio.run(_carry_out(build_job(arguments), vars(arguments), stdout))
    except BrokenPipeError:  # the reader has had enough, as `head` does
        return 0
    except (KeyboardInterrupt, asyncio.CancelledError) as interruption:
        return 130 if isinstance(interruption, KeyboardInterrupt) else 128 + signal.SIGTERM
    except (Error, OSError) as error:
        display.report(error)
        return 1
    except (TypeError, ValueError) as error:
        arguments.parser.error(display.as_flags(str(error)))
    display.summarise(stats, time.perf_counter() - began, always=sys.stderr.isatty())
    return 0


def _parse() -> Namespace:
    """Paths may come after flags, which argparse allows only where there are no subcommands."""
    arguments, rest = build_parser().parse_known_args()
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


async def _carry_out(job: Job[Any, Any], given: dict[str, Any], stdout: IO[bytes]) -> Stats:
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    # Where pairs are printed as they come, a bar would be drawn through them.
    streams = job.reducer is None or not given.get("ordered", True)
    shares_screen = streams and stdout.isatty() and not given.keys() & {"output", "top"}
    progress = given.get("progress", sys.stderr.isatty() and not shares_screen)
    async with _cluster(given.get("cluster")) as executor:
        job = as_job(job, None, None, {"progress": progress, **executor})
        if "output" not in given or given["output"] == "-":
            return await print_results(job, given, stdout)
        output = {
            "to": given["output"],
            "format": given.get("format"),
            "overwrite": "overwrite" in given,
            "escape_formulas": "keep_formulas" not in given,
        }
        if "top" not in given:
            return await write(job, **output)
        top, stats = await top_of(job, given["top"])
        await write(Job(items(top), lambda pair: [pair]), **output)
        return stats


@asynccontextmanager
async def _cluster(address: str | None) -> AsyncIterator[dict[str, Any]]:
    if address is None:
        yield {}
        return
    try:
        from distributed import Client
    except ImportError:
        raise Error("--cluster needs Dask; install amr with its [dask] extra") from None
    try:
        client = await Client(address, asynchronous=True, timeout=5)
    except OSError:
        raise Error("no Dask scheduler answers there; check --cluster", address) from None
    try:
        yield {"executor": DaskExecutor(client)}
    finally:
        await client.close()
