"""A summary of each book in a folder, from any server that speaks OpenAI's API.

    OPENAI_API_KEY=... python examples/summaries.py BOOKS URL MODEL

A book is too long for one call, so a tree summarises runs of paragraphs, and then the summaries.
Every answer is saved: kill it, or edit a book, and the next run pays only for what is missing.
"""

import argparse
import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import openai

import amr

PROMPT = "Summarise this part of {book} in one paragraph."
CONTEXT, ANSWER = 8000, 400  # tokens of text in a call, and in its answer


def tokens(text: str) -> int:
    """An estimate. Use the model's tokeniser to come closer to its limit."""
    return len(text.encode()) // 4 + 1


def paragraphs(file: amr.File) -> Iterator[tuple[str, str]]:
    for paragraph in Path(file).read_text("utf-8-sig").split("\n\n"):
        for start in range(0, len(paragraph), CONTEXT // 2):  # so that any piece fits in a call
            yield file.path, paragraph[start : start + CONTEXT // 2]


async def summarise(
    client: openai.AsyncOpenAI, model: str, budget: amr.RateLimit, path: str, texts: list[str]
) -> str:
    await budget.acquire(sum(map(tokens, texts)) + ANSWER)
    reply = await client.chat.completions.create(
        model=model,
        max_completion_tokens=ANSWER,
        messages=[
            {"role": "system", "content": PROMPT.format(book=Path(path).stem)},
            {"role": "user", "content": "\n\n".join(texts)},
        ],
    )
    amr.increment("tokens", reply.usage.total_tokens if reply.usage else 0)
    return reply.choices[0].message.content or ""


async def main(given: argparse.Namespace) -> None:
    budget = amr.RateLimit(given.tokens_per_minute, per=60)
    # amr does the retrying, so that a refusal slows every call and not just its own.
    async with openai.AsyncOpenAI(base_url=given.url, max_retries=0) as client:
        summaries = await amr.run(
            amr.files(given.books),
            paragraphs,
            amr.Tree(partial(summarise, client, given.model, budget), limit=CONTEXT, size=tokens),
            concurrency=given.concurrency or "auto",
            retries=amr.Retry(8, on=amr.is_transient, backoff=0.25),
            checkpoint=amr.Checkpoint(given.checkpoint, version=given.url),
            progress=True,
        )
    for path, summary in summaries.items():
        print(f"# {Path(path).stem}\n\n{summary}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "books", "url", "model":
        parser.add_argument(name)
    parser.add_argument("--checkpoint", default="summaries.checkpoint", metavar="FOLDER")
    parser.add_argument("--tokens-per-minute", type=int, default=200_000, metavar="N")
    parser.add_argument("--concurrency", type=int, metavar="N", help="default: found by trying")
    asyncio.run(main(parser.parse_args()))
