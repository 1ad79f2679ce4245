"""A FastAPI service that streams a job's progress and results as server-sent events.

    LIBRARY=. uvicorn --app-dir examples service:app
    curl -N http://127.0.0.1:8000/words/docs

Each folder in `LIBRARY` can be counted. A client that hangs up stops its job.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import StreamingResponse

import amr

LIBRARY = Path(os.environ.get("LIBRARY", "."))
running: set[asyncio.Task[None]] = set()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, amr.ProcessPool]]:
    async with amr.ProcessPool() as pool:
        yield {"pool": pool}


app = FastAPI(lifespan=lifespan)


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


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

    running.add(task := asyncio.create_task(count()))
    task.add_done_callback(running.discard)
    try:
        kind = ""
        while kind not in ("done", "error"):
            kind, data = await outbox.get()
            yield f"event: {kind}\ndata: {json.dumps(data)}\n\n"
    finally:
        task.cancel()


@app.get("/words/{name}")
def count_words(name: str, request: Request) -> StreamingResponse:
    if name.startswith(".") or not (LIBRARY / name).is_dir():
        raise HTTPException(404, "no such folder")
    stream = events(LIBRARY / name, request.state.pool)
    return StreamingResponse(stream, media_type="text/event-stream")


@app.get("/jobs")
async def jobs() -> int:
    return len(running)
