"""A FastAPI service that streams jobs' results as server-sent events.

    LIBRARY=. LOG=access.jsonl uvicorn --app-dir examples --timeout-graceful-shutdown 1 service:app
    curl -N http://127.0.0.1:8000/words/docs
    curl http://127.0.0.1:8000/top/docs
    echo '{"time": '$(date +%s)', "path": "/cart", "ms": 12}' >> access.jsonl

Each folder in `LIBRARY` can be counted, and a client that hangs up stops its job. The page at
http://127.0.0.1:8000/ shows the last minutes of `LOG` as they change, from one job for all clients.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from fastapi import FastAPI, HTTPException, Request
from fastapi.encoders import jsonable_encoder
from fastapi.responses import HTMLResponse, StreamingResponse

import amr

T = TypeVar("T")
LIBRARY = Path(os.environ.get("LIBRARY", "."))
LOG = os.environ.get("LOG", "access.jsonl")
PAGE = """<!doctype html><title>The last minutes</title>
<style>body { font: 15px system-ui } td, th { padding: .2em 1em; text-align: left }</style>
<table><thead><tr><th>Minute<th>Path<th>Requests<th>p95, ms<tbody></table><p></p>
<script>
new EventSource("minutes").onmessage = ({data}) => {
  const {rows, late, failed} = JSON.parse(data), body = document.querySelector("tbody");
  body.replaceChildren();
  for (const row of rows) {
    const line = body.insertRow(0), time = row.time * 1000 || row.time;
    for (const cell of [new Date(time).toLocaleTimeString(), row.path, row.n, row.p95?.toFixed(1)])
      line.insertCell().textContent = cell;
  }
  document.querySelector("p").textContent = `${late} late, ${failed} unreadable`;
};
</script>"""

traffic = amr.Job(
    amr.jsonl(LOG, follow=True, errors="replace"),
    amr.by("time", "path"),
    amr.Agg(n=amr.Count(), p95=amr.Quantile(0.95, "ms")),
    window=amr.Window(60, lateness=10, keep=5),
    max_errors=None,
)
running: set[asyncio.Task[Any]] = set()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
    async with amr.ProcessPool() as pool, amr.live(traffic, executor=pool) as view:
        yield {"pool": pool, "view": view}


app = FastAPI(lifespan=lifespan)


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def folder_named(name: str) -> Path:
    if name.startswith(".") or not (LIBRARY / name).is_dir():
        raise HTTPException(404, "no such folder")
    return LIBRARY / name


def start(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    running.add(task := asyncio.create_task(work))
    task.add_done_callback(running.discard)
    return task


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancel `work` if the client hangs up. FastAPI does that only for a streamed response."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        job.cancel()

    job, watcher = start(work), asyncio.create_task(watch())
    try:
        return await job
    except asyncio.CancelledError:
        if watcher.done():
            raise HTTPException(499, "the client hung up") from None
        raise
    finally:
        watcher.cancel()


@app.get("/top/{name}")
async def top_words(name: str, request: Request) -> dict[str, int]:
    folder = await asyncio.to_thread(folder_named, name)
    work = amr.run(folder, words, amr.Sum(), executor=request.state.pool)
    counts = await while_connected(request, work)
    return dict(await asyncio.to_thread(counts.top, 10))


async def events(folder: Path, pool: amr.ProcessPool) -> AsyncIterator[str]:
    outbox: asyncio.Queue[tuple[str, object]] = asyncio.Queue(100)  # a slow client slows the job

    async def report(progress: amr.Progress) -> None:
        await outbox.put(("progress", asdict(progress)))

    async def count() -> None:
        try:
            async with amr.stream(folder, words, amr.Sum(), executor=pool, progress=report) as job:
                async for word, n in job:
                    await outbox.put(("result", {"word": word, "count": n}))
            await outbox.put(("done", {"words": job.stats.pairs}))
        except amr.Error as error:
            await outbox.put(("error", str(error)))

    task = start(count())
    try:
        kind = ""
        while kind not in ("done", "error"):
            kind, data = await outbox.get()
            yield f"event: {kind}\ndata: {json.dumps(data)}\n\n"
    finally:
        task.cancel()


@app.get("/words/{name}")
def count_words(name: str, request: Request) -> StreamingResponse:
    stream = events(folder_named(name), request.state.pool)
    return StreamingResponse(stream, media_type="text/event-stream")


async def tables(view: amr.Live[Any, Any]) -> AsyncIterator[str]:
    shown = None
    while True:
        rows = jsonable_encoder((await view.snapshot()).rows())
        table = json.dumps({"rows": rows, "late": view.stats.late, "failed": view.stats.failed})
        if table != shown:
            yield f"data: {(shown := table)}\n\n"
        await asyncio.sleep(0.2)


@app.get("/")
async def page() -> HTMLResponse:
    return HTMLResponse(PAGE)


@app.get("/minutes")
async def minutes(request: Request) -> StreamingResponse:
    return StreamingResponse(tables(request.state.view), media_type="text/event-stream")


@app.get("/jobs")
async def jobs() -> int:
    return len(running)
