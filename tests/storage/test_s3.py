"""Reading and writing against a real S3 server."""

import asyncio
import gzip
import shutil
from uuid import uuid4

import pytest

import amr
from tests.support import listed, records_of, words

PAGE = 10  # keys in a listing's page under `requests`; S3's own have 1,000


@pytest.fixture
def store(s3):
    import s3fs

    return s3fs.S3FileSystem(**s3, use_listings_cache=False)


@pytest.fixture
def folder():
    return f"s3://data/{uuid4().hex}"


def test_a_listing_of_several_pages(pool, s3, store, folder, requests):
    store.pipe({f"{folder}/{n % 2}/{n:04}.txt": f"{n}\n".encode() for n in range(2 * PAGE + 2)})
    store.pipe({f"{folder}/_SUCCESS": b"marker", f"{folder}/0/.crc": b"hidden"})
    files = asyncio.run(records_of(amr.files(folder, storage_options=s3), executor=pool))
    assert [int(it.path[-8:-4]) for it in files] == [*range(0, 22, 2), *range(1, 22, 2)]
    assert any("ContinuationToken" in given for _, given, _ in requests)
    some = amr.files(f"{folder}/*/000[12].txt", storage_options=s3)
    result = asyncio.run(amr.run(some, lambda f: [(f.path, f.open("rb").read())], listed))
    assert result == {f"{folder}/0/0002.txt": [b"2\n"], f"{folder}/1/0001.txt": [b"1\n"]}


async def test_ranges_and_archives(executor, s3, store, folder):
    table = b"n,t\n" + b"".join(b'%d,"a\nb"\n' % n for n in range(300))
    store.pipe({f"{folder}/a.csv": table, f"{folder}/b.csv.gz": gzip.compress(table)})
    rows = await records_of(amr.csv(folder, storage_options=s3), executor=executor, split_size=700)
    assert rows == [{"n": str(n), "t": "a\nb"} for n in range(300)] * 2


@pytest.fixture
def requests(monkeypatch):
    """The operations that this process asks of the server, with their arguments and answers."""
    from aiobotocore.client import AioBaseClient

    made, call = [], AioBaseClient._make_api_call

    async def noted(client, operation, arguments):
        if operation == "ListObjectsV2":
            arguments = {"MaxKeys": PAGE} | arguments
        made.append((operation, arguments, answer := {}))
        answer.update(await call(client, operation, arguments))
        return answer

    monkeypatch.setattr(AioBaseClient, "_make_api_call", noted)
    return made


@pytest.mark.parametrize("options", [{}, {"max_errors": 1}])
@pytest.mark.parametrize("kind", [amr.lines, amr.csv])
async def test_each_byte_is_fetched_about_once(s3, store, folder, requests, kind, options):
    body = b"name\n" + (b"x" * 999 + b"\n") * 1499
    store.pipe({f"{folder}/a": body, f"{folder}/b": body})
    job = amr.Job(kind(folder, storage_options=s3), lambda _: [(0, 1)], amr.Sum(), workers=2)
    assert await amr.run(job, **options) == {0: 2998 if kind is amr.csv else 3000}
    sizes = [answer["ContentLength"] for name, _, answer in requests if name == "GetObject"]
    assert 1 <= sum(sizes) / (2 * len(body)) < 1.1


async def test_nothing_outside_the_prefix_is_asked_for(s3, store, folder, requests):
    store.pipe({f"{folder}/logs/": b"", f"{folder}/logs/a.txt": b"a"})
    if not shutil.which("weed"):  # SeaweedFS cannot hold an object that is named as a folder is
        store.pipe(f"{folder}/logs", b"")
    requests.clear()
    for name in "logs", "logs/", "logs/*.txt", "logs/a.txt", "**/a*":
        assert await records_of(amr.lines(f"{folder}/{name}", storage_options=s3)) == ["a"]
    for name in "out.tsv", "out/{partition}.tsv":
        await amr.write(amr.items("a"), words, to=f"{folder}/{name}", storage_options=s3)
    prefix = folder.removeprefix("s3://data/") + "/"
    for name, given, _ in requests:
        named = given.get("Delete", {}).get("Objects", [given])
        assert all(one.get("Key", one.get("Prefix", "")).startswith(prefix) for one in named), name


async def test_writing(executor, s3, store, folder):
    options = {"to": f"{folder}/{{partition}}.tsv", "storage_options": s3, "executor": executor}
    job = amr.Job(amr.items("aba"), words, amr.Sum(), partitions=2, partitioner=lambda key, n: 0)
    await amr.write(job, **options)
    with pytest.raises(amr.Error, match="overwrite=True"):
        await amr.write(job, **options)
    with pytest.raises(amr.TaskError):
        await amr.write(job, **options, overwrite=True, format=lambda key, value: 1 / 0)
    contents = lambda: {path[-5:]: store.cat(path) for path in store.find(folder)}  # noqa: E731
    assert contents() == {"0.tsv": b"a\t2\nb\t1\n", "1.tsv": b""}
    await amr.write(job, **options, overwrite=True, format=lambda key, value: key)
    assert contents() == {"0.tsv": b"a\nb\n", "1.tsv": b""}


async def test_a_checkpoint_follows_the_etag(s3, store, folder, tmp_path):
    job = amr.Job(amr.lines(folder, storage_options=s3), words, amr.Sum(), workers=1)
    store.pipe(f"{folder}/kept", b"kept")
    for text, reused in ("old", 0), ("new", 1):
        store.pipe(f"{folder}/changed", text.encode())
        result = await amr.run(job, checkpoint=amr.Checkpoint(tmp_path))
        assert (result, result.stats.reused) == ({"kept": 1, text: 1}, reused)


async def test_nothing_there(s3, folder):
    for url in folder, f"{folder}/*.txt", "s3://no-such-bucket/a":
        with pytest.raises(amr.InputError, match="check the URL"):
            await records_of(amr.lines(url, storage_options=s3))
    with pytest.raises(amr.Error, match="no such bucket"):
        await amr.write(amr.items("a"), words, to="s3://no-such-bucket/a.tsv", storage_options=s3)
