"""A job with settings that format 2 did not record, as commit 4429a64 stored it on Python 3.11.

`python -m tests.stored.settings` made `version-2-settings`, and is never run again.
"""

import asyncio
import os
import tempfile
from pathlib import Path

import httpx

import amr

ECHO = httpx.MockTransport(lambda request: httpx.Response(200, text=request.url.path))
TALLY = dict.fromkeys(map(str, range(50)), 0) | {"tone": "dry"}


async def answers(folder, site="a", model="small", prompt="Say", text="one"):
    os.environ["AMR_MODEL"] = model
    await asyncio.to_thread(Path("prompt.txt").write_text, prompt)
    await asyncio.to_thread(Path("1.txt").write_text, text)
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1/{site}", transport=ECHO) as client:

        async def ask(path):
            TALLY["40"] += 1
            texts = [await asyncio.to_thread(Path(it).read_text) for it in ("prompt.txt", path)]
            yield (
                path,
                (os.environ["AMR_MODEL"], *texts, (await client.get("")).text, TALLY["tone"]),
            )

        paths = amr.items(["1.txt", "prompt.txt"])
        return await amr.run(paths, ask, amr.First(), checkpoint=amr.Checkpoint(folder))


if __name__ == "__main__":
    from tests.stored import settings  # under the name that tests know it by

    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        asyncio.run(settings.answers(Path(settings.__file__).parent / "version-2-settings"))
