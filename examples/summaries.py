"""One summary for each customer's tickets, from an HTTP API that limits tokens per minute.

    python examples/summaries.py TICKETS.jsonl URL [TOKENS_PER_MINUTE]

Tickets are `{"customer": ..., "text": ...}`. The API takes `{"text": ...}` by POST and answers
`{"summary": ...}`.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from functools import partial

import httpx

import amr


def by_customer(ticket: dict[str, str]) -> list[tuple[str, str]]:
    return [(ticket["customer"], ticket["text"])]


async def summarise(
    client: httpx.AsyncClient, limit: amr.RateLimit, customer: str, texts: AsyncIterator[str]
) -> str:
    text = "\n".join([text async for text in texts])
    await limit.acquire(cost=len(text) // 4 + 1)  # about four characters to a token
    response = await client.post("", json={"text": text})
    return str(response.raise_for_status().json()["summary"])


async def summaries(tickets: str, url: str, limit: amr.RateLimit) -> amr.Result[str, str]:
    async with httpx.AsyncClient(base_url=url) as client:
        return await amr.run(
            amr.jsonl(tickets),
            by_customer,
            partial(summarise, client, limit),
            concurrency=8,
            retries=amr.Retry(3, on=httpx.HTTPError, backoff=0.1),
        )


if __name__ == "__main__":
    tickets, url, *rate = sys.argv[1:]
    limit = amr.RateLimit(int(rate[0]) if rate else 100_000, per=60)
    for customer, summary in asyncio.run(summaries(tickets, url, limit)).items():
        print(f"{customer}: {summary}")
