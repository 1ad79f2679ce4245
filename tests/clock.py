"""An event loop on a simulated clock, which jumps ahead whenever all are asleep."""

import asyncio
import selectors
from unittest import mock

import anyio._backends._asyncio
import anyio.to_thread

from amr._base import waits


class _Selector(selectors.DefaultSelector):
    now = 0.0
    threads = 0

    def select(self, timeout=None):
        if self.threads or timeout is None:  # work on a thread takes no time
            return super().select(0 if timeout == 0 else None)
        self.now += timeout
        return super().select(0)


def _imported(modules, importing=waits._importing):
    """An import takes no time either."""
    (future := importing(modules)).result()
    return future


def simulate(main):
    """Run a coroutine. Only the loop's own time is simulated."""
    selector, run_sync = _Selector(), anyio.to_thread.run_sync

    async def counted(*arguments, **options):
        selector.threads += 1
        try:
            return await run_sync(*arguments, **options)
        finally:
            selector.threads -= 1

    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        with (
            mock.patch.object(anyio.to_thread, "run_sync", counted),
            mock.patch.object(waits, "_importing", _imported),
        ):
            result = runner.run(main)
        selector.threads = 1  # closing waits for real threads
        return result


def now():
    return asyncio.get_running_loop().time()
