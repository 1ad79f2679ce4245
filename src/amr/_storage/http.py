"""HTTP. A server need not honour ranges or know a length, so a file is one request, streamed.

The session and its options are fsspec's. Its files are not used, as they cannot be cancelled.
"""

from collections.abc import Coroutine, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from amr._base.gauge import Gauge
from amr._storage.compression import decompressed
from amr._storage.opening import StorageOptions, compression_of, filesystem
from amr._storage.streams import result_of
from amr._storage.unreadable import Unreadable

T = TypeVar("T")

_QUIET = 300  # seconds that a server may send nothing; a download may take any time


class _Client:
    def __init__(self, url: str, options: StorageOptions, gauge: Gauge) -> None:
        self._url, self._gauge = url, gauge
        self.system = filesystem(url, options)[0]

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        import asyncio  # which a worker is otherwise spared

        return result_of(asyncio.run_coroutine_threadsafe(work, self.system.loop), self._gauge)

    @contextmanager
    def answer(self, method: str, accepted: str) -> Iterator[Any]:
        response = self.call(self._request(method, accepted))
        try:
            if response.status >= 400:
                raise OSError(f"the server says {response.status} {response.reason}")
            yield response
        finally:
            self.system.loop.call_soon_threadsafe(response.release)

    async def _request(self, method: str, accepted: str) -> Any:
        import aiohttp
        from yarl import URL

        options = dict(self.system.kwargs)
        if "timeout" not in self.system.client_kwargs:
            options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=30, sock_read=_QUIET))
        options["headers"] = {"Accept-Encoding": accepted, **(options.get("headers") or {})}
        # Quoting a URL anew would void its signature. One with spaces was never quoted.
        is_quoted = self._url.isascii() and " " not in self._url
        url = URL(self._url, encoded=is_quoted)
        session = await self.system.set_session()
        return await session.request(method, url, **options, auto_decompress=False)


def web_details(url: str, options: StorageOptions, gauge: Gauge) -> tuple[int | None, str]:
    """Its size and its ETag, as far as the server tells. Raises if nothing is there."""
    client = _Client(url, options, gauge)

    def ask(method: str) -> tuple[int | None, str]:
        with client.answer(method, "identity") as response:
            is_plain = response.headers.get("Content-Encoding", "identity") == "identity"
            return (is_plain and response.content_length) or None, response.headers.get("ETag", "")

    with suppress(Exception):  # a signature may be only for GET
        return ask("HEAD")
    return ask("GET")


def web_matches(pattern: str, options: StorageOptions, gauge: Gauge) -> list[str]:
    """The links that match a pattern, in the page of its folder."""
    client = _Client(pattern, options, gauge)
    return [url for url in client.call(client.system._glob(pattern)) if not url.endswith("/")]


def web_reads(
    url: str, options: StorageOptions, size: int, gauge: Gauge, as_data: bool = True
) -> Generator[bytes]:
    client = _Client(url, options, gauge)
    # aiohttp takes gzip that is cut short for whole, so it is inflated here.
    with client.answer("GET", "identity" if compression_of(url) else "gzip") as response:
        if as_data and response.url.path.endswith("/") and response.content_type == "text/html":
            raise Unreadable(
                "this is the HTML page of a folder; name its files, or a pattern such as *.csv"
            )
        reads = iter(lambda: client.call(response.content.read(size)), b"")
        coding = response.headers.get("Content-Encoding", "identity").lower()
        if coding in ("gzip", "x-gzip") and compression_of(url) != "gzip":  # or it is the file's
            with closing(decompressed(reads, "gzip", size)) as inflated:
                yield from inflated
        elif coding in ("deflate", "br", "zstd", "compress") and not compression_of(url):
            raise Unreadable(f"the server sent it as {coding}, where only gzip was asked for")
        else:
            yield from reads
