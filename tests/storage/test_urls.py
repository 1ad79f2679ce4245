"""Web servers as they really behave, and other kinds of URL."""

import asyncio
import gc
import gzip
import io
import logging
import random
import sys
import tarfile
import threading
import traceback
import zipfile
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import amr
from amr._storage import http as web
from tests.servers import ftp_server
from tests.support import listed, records_of, until, words

pytest.importorskip("aiohttp")

LINES = [f"line {n}" for n in range(10_000)]
BODY = "\n".join(LINES).encode()
PACKED = gzip.compress(BODY)


class Pages(BaseHTTPRequestHandler):
    """Like many a server, it ignores Range. A page is a body or a function, and its headers."""

    def do_HEAD(self):
        body, headers = self.server.pages.get(self.path, (b"", None))
        self.send_response(404 if headers is None else 200)
        length = {} if callable(body) else {"Content-Length": len(body)}
        for name, value in (length | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.server.fetched.append(self.path)
        with suppress(ConnectionError):
            body = self.do_HEAD()
            body(self) if callable(body) else self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.pages, server.fetched = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/a.txt?sig=a%2Fb%7E", BODY, {}),
        ("/a.txt", lambda handler: handler.wfile.write(BODY), {}),
        ("/a.txt", PACKED, {"Content-Encoding": "gzip"}),
        ("/a.gz?sig=a", PACKED, {}),
        ("/a.gz", PACKED, {"Content-Encoding": "gzip"}),
    ],
    ids=["signed", "no length", "gzip in transit", "suffix before a query", "said to be gzip"],
)
async def test_a_file_is_one_request(local_executor, server, path, body, headers):
    server.pages[path] = body, headers
    assert await records_of(server.url + path, executor=local_executor, split_size=999) == LINES
    assert server.fetched == [path]


async def test_files_are_fetched_side_by_side(executor, server):
    both = threading.Barrier(2, timeout=30)

    def body(handler):
        both.wait()
        handler.wfile.write(b"a\n1\n")

    server.pages = dict.fromkeys(["/1", "/2"], (body, {"Content-Length": 4}))
    source = amr.csv([server.url + path for path in server.pages])
    assert await records_of(source, executor=executor, workers=2) == [{"a": "1"}] * 2


def test_whole_files_and_parquet(server):
    arrow, parquet = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
    parquet.write_table(arrow.table({"a": LINES}), table := io.BytesIO(), row_group_size=5000)
    server.pages = {"/a": (BODY, {}), "/t": (table.getvalue(), {})}

    def ends(file):
        with file.open("rb") as opened:
            opened.seek(-5, io.SEEK_END)
            yield file.size, opened.read()

    assert asyncio.run(amr.run(amr.files(f"{server.url}/a"), ends, listed)) == {
        len(BODY): [b" 9999"]
    }
    rows = asyncio.run(records_of(amr.parquet(f"{server.url}/t"), split_size=9000))
    assert rows == [{"a": line} for line in LINES]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (BODY[:999], {"Content-Length": len(BODY)}),
        (PACKED[:999], {"Content-Encoding": "gzip"}),
        (lambda handler: handler.wfile.write(b"2\r\na\n\r\n"), {"Transfer-Encoding": "chunked"}),
    ],
    ids=["length", "gzip", "chunked"],
)
async def test_a_short_body_is_an_error(server, body, headers):
    server.pages["/a"] = body, headers
    with pytest.raises(amr.InputError, match=r"cannot be read|cut short"):
        await records_of(f"{server.url}/a", max_errors=None)


@pytest.fixture
def collected():
    """A file system that is not cached blocks as it is collected, so that must be off the loop."""
    yield
    gc.collect()


@pytest.mark.usefixtures("collected")
async def test_only_silence_times_out(server, monkeypatch):
    import aiohttp

    def slowly(handler):
        for _ in range(5):
            handler.wfile.write(b"a\n")
            threading.Event().wait(0.05)

    server.pages = {"/slow": (slowly, {}), "/quiet": (lambda handler: handler.rfile.read(), {})}
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    fresh = {"skip_instance_cache": True}
    assert await records_of(amr.lines(f"{server.url}/slow", storage_options=fresh)) == ["a"] * 5
    monkeypatch.setattr(web, "_QUIET", 0.1)
    with pytest.raises(amr.InputError, match="Timeout"):
        await records_of(f"{server.url}/quiet")


@pytest.mark.parametrize("quiet", ["do_HEAD", "do_GET"])
async def test_cancelling_does_not_wait_for_a_quiet_server(server, monkeypatch, quiet):
    waiting, server.pages["/a"] = [], (BODY, {})
    monkeypatch.setattr(Pages, quiet, lambda handler: (waiting.append(1), handler.rfile.read()))
    job = asyncio.create_task(records_of(f"{server.url}/a"))
    await until(lambda: waiting)
    job.cancel()
    await until(job.done)
    assert job.cancelled()


@pytest.mark.parametrize(
    "address", ["http://me:madeup123@{}", "http://madeup123@{}", "http://{}?X-Signature=madeup123"]
)
def test_secrets_are_never_shown_or_kept(server, tmp_path, caplog, address):
    caplog.set_level(logging.DEBUG, "amr")
    query = "".join(address.partition("?")[1:])
    server.pages[f"/a{query}"] = b"1\nbad\n", {"ETag": "one"}
    server.pages[f"/short{query}"] = b"1\n", {"Content-Length": 9}
    said, host = [], server.url.removeprefix("http://")
    for name in "a", "short", "gone":
        source = amr.jsonl(address.format(f"{host}/{name}"), located=True)
        with pytest.raises(amr.InputError, match=f"{host}/{name}") as caught:
            asyncio.run(records_of(source))
        said += [repr(source), caught.value.path, *traceback.format_exception(caught.value)]
    source = amr.jsonl(address.format(f"{host}/a"), located=True)
    job = amr.Job(source, lambda record: [(0, record)], listed, max_errors=1)
    for reused in 0, 1:
        result = asyncio.run(amr.run(job, checkpoint=amr.Checkpoint(tmp_path)))
        assert (result.stats.reused, result[0][0].record) == (reused, 1)
    kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert "madeup123" not in repr([said, kept, result[0], result.stats.errors, caplog.text])


async def test_a_web_folder(server, file, tmp_path):
    file("one", "logs/a.txt"), file("two", "logs/b.txt")
    handler = type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": Pages.log_message})
    server.RequestHandlerClass = partial(handler, directory=tmp_path)
    assert await records_of(f"{server.url}/logs/*.txt") == ["one", "two"]
    for folder in "logs", "logs/":
        with pytest.raises(amr.InputError, match="HTML page of a folder"):
            await records_of(f"{server.url}/{folder}")


async def test_without_aiohttp_the_error_names_the_extra(server, monkeypatch):
    from fsspec.registry import _registry

    monkeypatch.delitem(_registry, "http", raising=False)
    monkeypatch.setitem(sys.modules, "fsspec.implementations.http", None)
    with pytest.raises(amr.InputError, match=r"its \[http\] extra"):
        await records_of(f"{server.url}/a")


async def test_file_and_zip_urls(executor, file, tmp_path):
    file("a\nb\n", "a b/1.txt"), file(gzip.compress(b"c"), "a b/2.gz"), file("d", "x::y")
    read = partial(records_of, executor=executor, split_size=3)
    assert await read((tmp_path / "a b").as_uri()) == ["a", "b", "c"]
    assert await read([f"file://{tmp_path}/x::y", tmp_path / "x::y"]) == ["d", "d"]
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("in/1.tsv", "a,b\tc\n1,2\t3\n")
        archive.writestr("in/2.tsv.gz", gzip.compress(b"a\n4\n"))
    for pattern in "in", "in/*":
        rows = await read(amr.csv(f"zip://{pattern}::{tmp_path}/all.zip"))
        assert rows == [{"a,b": "1,2", "c": "3"}, {"a": "4"}]


def test_an_ftp_url_keeps_its_host(file, tmp_path):
    file("a\nb\n", "logs/1.txt"), file(gzip.compress(b"a c"), "logs/2.gz")
    with ftp_server(tmp_path) as url:
        for inputs in f"{url}/logs", f"{url}/logs/*":
            result = asyncio.run(amr.run(inputs, words, amr.Sum(), split_size=2, workers=4))
            assert result == {"a": 2, "b": 1, "c": 1}


def tar_of(path, members):
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, text in members:
            member = tarfile.TarInfo(name)
            if text.startswith("->"):
                member.type, member.linkname = tarfile.SYMTYPE, text[2:]
            else:
                member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


@pytest.mark.parametrize("name", ["my data.tar", "a.tar.gz", "a.tgz"])
async def test_the_members_of_a_tar_in_the_order_of_their_numbers(executor, tmp_path, name):
    members = [(f"./in/part.{n}", f"{n}\n" * n) for n in range(40)]
    random.Random(1).shuffle(members)
    members += [("./link", "->in/part.2"), ("./nowhere", "->gone"), ("./in/_SUCCESS", "no")]
    await asyncio.to_thread(tar_of, path := tmp_path / name, members)
    lines = [str(n) for n in range(40) for _ in range(n)]
    options = {"executor": executor, "split_size": 100}
    assert await records_of(f"tar://::{path.as_uri()}", **options) == [*lines, "2", "2"]
    assert await records_of(f"tar://./in/*.?::{path}", **options) == lines[:45]
    await asyncio.to_thread(tar_of, path, [("new", "text")])

    def text(file):
        with file.open() as member:
            yield member.read(), 1

    assert await amr.run(amr.files(f"tar://*::{path}"), text, amr.Sum(), **options) == {"text": 1}
    with pytest.raises(amr.InputError, match="it is a tar archive"):
        await records_of(path)


@pytest.mark.parametrize("source", [amr.lines, amr.csv])
async def test_a_tar_is_unpacked_in_temp_dir(tmp_path, monkeypatch, source):
    members = [(f"{-n % 20}", "x\ny\n") for n in range(20)]
    await asyncio.to_thread(tar_of, tmp_path / "a.tgz", members)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    options = {"executor": "threads", "temp_dir": tmp_path / "temp"}
    assert len(await records_of(source(f"tar://*::{tmp_path}/a.tgz"), **options)) >= 20


async def test_a_tar_is_read_a_few_times_however_many_members_it_has(tmp_path, monkeypatch):
    await asyncio.to_thread(tar_of, tmp_path / "a.tgz", [(f"{-n % 99}", "x") for n in range(99)])
    starts, begin = [], gzip._GzipReader._read_gzip_header
    monkeypatch.setattr(
        gzip._GzipReader, "_read_gzip_header", lambda it: starts.append(1) or begin(it)
    )
    assert await records_of(f"tar://*::{tmp_path}/a.tgz", executor="threads") == ["x"] * 99
    assert len(starts) < 15
