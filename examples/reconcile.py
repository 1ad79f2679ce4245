"""Payments in a paged HTTP API against invoices in a CSV export, by a join.

    python examples/reconcile.py URL INVOICES.csv

`GET URL?page=N` answers a list of `{"invoice": ..., "cents": ...}`, empty after the last page.
The export has the columns `invoice` and `cents`.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Any

import httpx

import amr


async def payments(client: httpx.AsyncClient, url: str) -> AsyncIterator[dict[str, Any]]:
    for page in count(1):
        response = await client.get(url, params={"page": page})
        if not (rows := response.raise_for_status().json()):
            return
        for row in rows:
            yield row


def amounts(row: dict[str, Any]) -> list[tuple[str, int]]:
    return [(row["invoice"], int(row["cents"]))]


def compare(invoice: str, paid: Iterator[int], billed: Iterator[int]) -> str | None:
    if not billed:
        return "paid but never billed"
    if not paid:
        return "not paid"
    difference = sum(paid) - sum(billed)
    return f"off by {difference:+}" if difference else None


async def reconcile(url: str, export: str) -> dict[str, str]:
    async with httpx.AsyncClient() as client:
        paid = amr.Job(amr.items(payments(client, url)), amounts)
        billed = amr.Job(amr.csv(export), amounts)
        verdicts = amr.stream(amr.join(paid, billed, reducer=compare))
        return {invoice: problem async for invoice, problem in verdicts if problem}


if __name__ == "__main__":
    for invoice, problem in asyncio.run(reconcile(*sys.argv[1:])).items():
        print(f"{invoice}: {problem}")
