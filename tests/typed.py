"""The types that results have. `make lint` has mypy check this; nothing runs it."""

from collections.abc import AsyncIterator, Generator, Iterator
from typing import Any, assert_type

import amr


def words(line: str) -> Iterator[tuple[str, int]]:
    yield line, 1


async def fetch(line: str) -> list[tuple[str, float]]:
    return []


def plain(key: str, values: Iterator[int]) -> bytes:
    return b""


def many(key: str, values: Iterator[int]) -> Generator[bytes, None, None]:
    yield b""


async def waits(key: str, values: AsyncIterator[int]) -> bytes:
    return b""


async def main() -> None:
    assert_type(await amr.run("a", words, amr.Sum()), amr.Result[str, int])
    assert_type(await amr.run("a", fetch, amr.Max()), amr.Result[str, float])
    assert_type(await amr.run("a", words, amr.Mean()), amr.Result[str, float])
    assert_type(await amr.run("a", words, amr.TopK(2)), amr.Result[str, list[int]])
    assert_type(await amr.run("a", words, plain), amr.Result[str, bytes])
    assert_type(await amr.run("a", words, many), amr.Result[str, list[bytes]])
    assert_type(await amr.run(amr.Job("a", words, waits)), amr.Result[str, bytes])
    assert_type(amr.stream("a", words), amr.Stream[str, int])
    assert_type(amr.live("a", words, amr.Collect()), amr.Live[str, list[int]])
    fold = amr.Agg(n=amr.Count(), p95=amr.Quantile(0.95, "ms"), users=amr.CountDistinct("user.id"))
    report = await amr.run(amr.Job(amr.jsonl("a"), amr.by("path", "status"), fold))
    assert_type(report, amr.Result[Any, dict[str, Any]])
    assert_type(report.top(5, by="p95"), list[tuple[Any, dict[str, Any]]])
    assert_type(report.rows(), list[dict[str, Any]])
    assert_type(await amr.run("a", amr.by(0), amr.Count("x")), amr.Result[Any, int])
    assert_type(await amr.run("a", amr.by(0), amr.Mean("x")), amr.Result[Any, float | None])
    assert_type(await amr.run("a", words, amr.Last()), amr.Result[str, int])
