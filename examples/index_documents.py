"""Keep a table of embeddings equal to a folder, through any server that speaks OpenAI's API.

    OPENAI_API_KEY=... python examples/index_documents.py DOCS URL MODEL sqlite:///index.db

Documents are split on every core while earlier chunks are being embedded. Run it again after any
edit, or after a kill: it pays only for text that it has not seen, and deletes rows that have gone.
"""

import argparse
import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import openai

import amr

CHUNK = 2000  # characters at most


def split(file: amr.File) -> Iterator[tuple[tuple[str, int], dict[str, str]]]:
    """Chunks end with paragraphs, so that an edit to one leaves the others as they were."""
    paragraphs = [text.strip() for text in Path(file).read_text("utf-8-sig").split("\n\n")]
    chunks = (text[at : at + CHUNK] for text in paragraphs for at in range(0, len(text), CHUNK))
    for n, text in enumerate(chunks):
        yield (file.path, n), {"text": text}


async def embed(client: openai.AsyncOpenAI, model: str, text: list[str]) -> list[list[float]]:
    reply = await client.embeddings.create(model=model, input=text)
    amr.increment("tokens", reply.usage.total_tokens)
    return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]


async def main(given: argparse.Namespace) -> None:
    chunks = amr.Job(amr.files(given.docs), split, executor="processes").rows(["doc", "n"])
    # amr does the retrying, so that a refusal slows every call and not just its own.
    async with openai.AsyncOpenAI(base_url=given.url, max_retries=0) as client:
        stats = await amr.sync(
            chunks.derive(vector=amr.Batch(partial(embed, client, given.model), limit=64)),
            to=amr.sql(given.database, "chunks"),
            key=["doc", "n"],
            concurrency=given.concurrency,
            retries=amr.Retry(8, on=amr.is_transient, backoff=0.25),
            checkpoint=amr.Checkpoint(given.checkpoint),
            budget={"tokens": given.budget},
        )
    tokens = stats.spent.get("tokens", 0)
    print(f"{stats.upserted:,} rows written, {stats.deleted:,} deleted, {tokens:,} tokens spent")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "docs", "url", "model", "database":
        parser.add_argument(name)
    parser.add_argument("--checkpoint", default="index.checkpoint", metavar="FOLDER")
    parser.add_argument("--budget", type=int, default=1_000_000, metavar="TOKENS")
    parser.add_argument("--concurrency", type=int, default=8, metavar="N")
    asyncio.run(main(parser.parse_args()))
