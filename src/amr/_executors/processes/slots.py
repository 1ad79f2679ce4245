"""A first-come, first-served semaphore that, unlike asyncio's, any thread and loop may use."""

import asyncio
import threading
from contextlib import suppress


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: dict[asyncio.Future[None], None] = {}  # in order of arrival
        self._lock = threading.RLock()

    def take_now(self) -> bool:
        with self._lock:
            if taken := self._free > 0:
                self._free -= 1
            return taken

    async def take(self) -> None:
        with self._lock:
            if self.take_now():
                return
            turn = asyncio.get_running_loop().create_future()
            self._waiting[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            with self._lock:
                if turn in self._waiting:
                    del self._waiting[turn]
                else:  # its turn had come
                    self.give_back()
            raise

    def give_back(self) -> None:
        with self._lock:
            while self._waiting:
                turn = next(iter(self._waiting))
                del self._waiting[turn]
                with suppress(RuntimeError):  # its loop is closed
                    turn.get_loop().call_soon_threadsafe(_wake, turn)
                    return
            self._free += 1


def _wake(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
