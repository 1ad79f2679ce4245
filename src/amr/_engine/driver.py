"""The task that a job runs in, apart from the caller's.

All of a job's task groups live in it. An async generator that yielded inside one would cancel its
consumer after `break`; and however the caller is cancelled, this task is cancelled just once.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any

from amr._base.errors import Halt
from amr._base.waits import to_the_end


class Driver:
    def __init__(self, job: Coroutine[Any, Any, None]) -> None:
        self._stopped = False
        self.task = asyncio.create_task(_without_halt(job), name="amr job")
        self.task.add_done_callback(lambda _: job.close())  # in case it never started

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


async def _without_halt(job: Coroutine[Any, Any, None]) -> None:
    try:
        return await job
    except Halt as halt:
        error = halt.error
    raise error
