"""Async calls: `concurrency="auto"` against a server of unknown capacity, and amr's own cost."""

import asyncio
import random
import time

from benchmarks.measure import Stopwatch, medians

ROUNDS = 60  # times the capacity: the calls in a trial


class Server:
    """Admits `capacity` requests at once, and from midway `later`. It refuses the rest."""

    def __init__(self, capacity, later, calls, seconds):
        self.capacity, self._later, self._midway = capacity, later, calls // 2
        self._seconds, self._random = seconds, random.Random(0)
        self.busy = self.done = self.refused = 0
        self.used = self.offered = 0.0  # seconds, summed over its places
        self._since = None

    def _account(self):
        now = time.perf_counter()
        self.offered += self.capacity * (now - (self._since or now))
        self._since = now

    async def handle(self, request):
        from aiohttp import web

        self._account()
        if self.busy >= self.capacity:
            self.refused += 1
            return web.Response(status=429)
        self.busy += 1
        with Stopwatch() as watch:
            await asyncio.sleep(self._seconds * self._random.uniform(0.5, 1.5))
        self._account()
        self.busy, self.done, self.used = self.busy - 1, self.done + 1, self.used + watch.seconds
        if self.done == self._midway:
            self.capacity = self._later
        return web.Response()


async def saturate(capacity, later, calls, seconds):
    import aiohttp
    from aiohttp.test_utils import RawTestServer

    import amr

    server = Server(capacity, later, calls, seconds)
    connector = aiohttp.TCPConnector(limit=0)
    async with (
        RawTestServer(server.handle, host="127.0.0.1") as site,
        aiohttp.ClientSession(site.make_url("/"), connector=connector) as session,
    ):

        async def call(n):
            async with session.get("/") as response:
                response.raise_for_status()
            yield "calls", 1

        retry = amr.Retry(8, on=lambda error: error.status == 429)
        job = amr.Job(amr.items(range(calls)), call, amr.Sum())
        assert await amr.run(job, concurrency="auto", retries=retry) == {"calls": calls}
    return {
        "capacity used, %": 100 * server.used / server.offered,
        "calls refused, %": 100 * server.refused / (calls + server.refused),
    }


async def overhead(kind, calls):
    """Of calls that do nothing."""
    import amr

    async def mapper(n):
        return [(0, 1)]

    async def combine(key, values):
        return sum(values)

    def added(key, values):
        return sum(values)

    def ones(n):
        return [(0, 1)] * n

    job = {
        "async mapper": amr.Job(amr.items(range(calls + 1)), mapper, amr.Sum()),
        "async tree": amr.Job(amr.items([calls + 1]), ones, amr.Tree(combine, limit=2)),
        "plain tree": amr.Job(amr.items([calls + 1]), ones, amr.Tree(added, limit=2)),
    }[kind]
    with Stopwatch() as watch:
        assert await amr.run(job) == {0: calls + 1}
    return {"calls a second": calls / watch.seconds}


def suite(run):
    seconds, calls = max(0.5 * run.scale, 0.01), int(200_000 * run.scale)
    rounds = max(int(ROUNDS * min(run.scale, 1)), 2)
    servers = {"8": (8, 8), "40": (40, 40), "200": (200, 200), "200, then 100": (200, 100)}
    return {
        "requests admitted at once": {
            name: medians(1, saturate, capacity, later, rounds * capacity, seconds)
            for name, (capacity, later) in servers.items()
        },
        "calls that do nothing": {
            kind: medians(run.repeats, overhead, kind, calls)
            for kind in ("async mapper", "async tree", "plain tree")
        },
    }
