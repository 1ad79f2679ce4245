"""One reader of a live view."""

import asyncio

from amr._runs.runs import Run


class Follower:
    """One `async for` over a view, and what it has yet to hear of."""

    def __init__(self) -> None:
        self.changed: dict[int, list[Run]] | None = None  # runs with the keys; None for all keys
        self.closings = 0  # how many it has had
        self.wake = asyncio.Event()
