"""The task that a job runs in, apart from the caller's.

All of a job's task groups live in it. An async generator that yielded inside one would cancel its
consumer after `break`; and however the caller is cancelled, this task is cancelled just once.
"""

import asyncio

from amr._base.errors import Halt
from amr._base.waits import to_the_end
from amr._engine.job import run_job
from amr._engine.output import Output
from amr._observers.ledger import Ledger
from amr._plan import Plan
from amr._stats.stats import Stats


async def drive(plan: Plan, output: Output) -> Stats:
    """Run a job to its end."""
    ledger = Ledger(plan)
    await Driver(plan, output, ledger).wait()
    return ledger.stats


class Driver:
    def __init__(self, plan: Plan, output: Output, ledger: Ledger) -> None:
        self._stopped = False
        self.task = asyncio.create_task(_without_halt(plan, output, ledger), name="amr job")

    async def wait(self) -> None:
        """Wait for the end, and raise the job's error. Cancelling stops the job first."""
        await to_the_end(self.task, self._cancel)

    async def stop(self) -> None:
        """Stop the job, and wait until nothing of it is left. Any error is dropped."""
        self._cancel()
        await to_the_end(asyncio.gather(self.task, return_exceptions=True))

    def _cancel(self) -> None:
        if not self._stopped:
            self._stopped = True
            self.task.cancel()


async def _without_halt(plan: Plan, output: Output, ledger: Ledger) -> None:
    try:
        return await run_job(plan, output, ledger)
    except Halt as halt:
        error = halt.error
    raise error
