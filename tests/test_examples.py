"""Each example, against an independent calculation."""

import json
import math
import os
import random
import socket
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import httpx
import psutil
import pytest

from examples import pagerank, reconcile, sessions, tfidf
from tests.servers import free_ports, json_api, serving
from tests.support import ROOT, wait_until


def example(name, *arguments):
    command = [sys.executable, "-W", "error", ROOT / "examples" / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(("mappers", "reducers"), [(1, 1), (2, 3)])
def test_live_index(shared, mappers, reducers):
    parts, whole = example("live_index.py", mappers, reducers, shared / "index-sample").split(
        "all\n"
    )
    assert whole.splitlines() == [
        "  hello: foo1.txt 1, foo2.txt 5",
        "  is: foo2.txt 3",
        "  my: foo2.txt 1",
        "  name: foo2.txt 2",
        "  world: foo1.txt 2, foo2.txt 4",
    ]
    assert sorted(parts.splitlines()) == whole.splitlines() + [
        f"reducer {n}" for n in range(reducers)
    ]


def test_distwc(shared, tmp_path):
    example("distwc.py", 6, tmp_path, shared / "books")
    written, expected = (
        {path.name: path.read_bytes() for path in folder.iterdir()}
        for folder in (tmp_path, shared / "books-expected/distwc-6")
    )
    assert written == expected


def test_service(file, tmp_path, temp_dir):
    file("a b a", "small/text")
    large = file("some words to count\n" * 500_000, "large/0")
    for n in range(1, 2000):  # 20 GB, if it were all read
        os.link(large, tmp_path / f"large/{n}")
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "uvicorn", "--app-dir", ROOT / "examples", "service:app"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    log = file("not JSON\n", "access.jsonl")
    env = {**os.environ, "LIBRARY": str(tmp_path), "LOG": log}
    with (
        serving(command, port, env=env) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        assert "EventSource" in client.get("/").text
        with client.stream("GET", "/minutes") as response, open(log, "a", 1) as writer:
            tables = (json.loads(line[5:]) for line in response.iter_lines() if line)
            for n in 1, 2:
                print(json.dumps({"time": 60 + n, "path": "/", "ms": 5}), file=writer)
                rows = [{"time": 60, "path": "/", "n": n, "p95": 5}]
                assert next(table for table in tables if table["rows"] == rows)["failed"] == 1
            for at in 1_700_000_000_000, 4_000_000_000, 63, 121:  # two are from wrong clocks
                print(json.dumps({"time": at, "path": "/", "ms": 5}), file=writer)
            counts = ({row["time"]: row["n"] for row in table["rows"]} for table in tables)
            assert next(it for it in counts if 120 in it) == {
                60: 3,
                120: 1,
                1_699_999_980: 1,
                3_999_999_960: 1,
            }
        views_own = list(temp_dir.glob("amr-*"))
        with client.stream("GET", "/words/large") as response:
            lines = response.iter_lines()
            next(line for line in lines if '"records": ' in line and '"records": 0' not in line)
            assert client.get("/jobs").json() == 1
        wait_until(lambda: client.get("/jobs").json() == 0)
        with socket.create_connection(("127.0.0.1", port)) as impatient:
            impatient.sendall(b"GET /top/large HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            wait_until(lambda: client.get("/jobs").json() == 1)
            assert client.get("/top/small").json() == {"a": 2, "b": 1}
            assert client.get("/jobs").json() == 1
        wait_until(lambda: client.get("/jobs").json() == 0)
        assert list(temp_dir.glob("amr-*")) == views_own
        workers = psutil.Process(server.pid).children()
        wait_until(lambda: all(worker.status() == psutil.STATUS_SLEEPING for worker in workers))
        events = client.get("/words/small").text
        assert client.get("/words/absent").status_code == 404
        server.terminate()
        server.wait(30)
    assert events.startswith("event: progress\n")
    assert events.endswith(
        'event: result\ndata: {"word": "a", "count": 2}\n\n'
        'event: result\ndata: {"word": "b", "count": 1}\n\n'
        'event: done\ndata: {"words": 3}\n\n'
    )


async def test_tfidf(file):
    rng = random.Random(0)
    texts = [rng.choices("abcdefghijklmnop", k=20) for _ in range(5)]
    paths = [file("\n".join(text), f"{n}.txt") for n, text in enumerate(texts)]
    result = await tfidf.tfidf(paths, top=99)
    for path, text in zip(paths, texts, strict=True):
        idf = {word: math.log(5 / sum(word in other for other in texts)) for word in text}
        assert dict(result[path]) == pytest.approx(
            {w: n / 20 * idf[w] for w, n in Counter(text).items()}
        )


async def test_pagerank(file):
    networkx = pytest.importorskip("networkx")
    graph = networkx.relabel_nodes(networkx.gnm_random_graph(40, 90, seed=1, directed=True), str)
    graph = networkx.DiGraph(graph.edges)
    ranks = await pagerank.pagerank(file("".join(f"{a} {b}\n" for a, b in graph.edges)))
    assert ranks == pytest.approx(networkx.pagerank(graph, tol=1e-12, max_iter=500), abs=1e-8)


async def test_sessions(file):
    rng, start = random.Random(0), datetime(2026, 1, 1, tzinfo=UTC)
    hits = [(rng.choice("abc"), start + timedelta(minutes=rng.randrange(5000))) for _ in range(400)]
    log = "".join(
        f'{who} - - [{at:%d/%b/%Y:%H:%M:%S %z}] "GET / HTTP/1.1" 200 5\n' for who, at in hits
    )
    result = await sessions.sessions([file(log + "junk\n")])
    for visitor in "abc":
        times = sorted(at for who, at in hits if who == visitor)
        starts = [times[0]] + [b for a, b in pairwise(times) if (b - a).total_seconds() > 1800]
        assert [session.start for session in result[visitor]] == starts
        assert sum(session.requests for session in result[visitor]) == len(times)
    assert result.stats.counters == {"other lines": 1}


async def test_reconcile(file):
    pages = {"1": [("A", 60), ("B", 10)], "2": [("A", 40), ("X", 5)], "3": []}

    def answer(path, body):
        return 200, [{"invoice": name, "cents": cents} for name, cents in pages[path[-1]]]

    with json_api(answer) as url:
        problems = await reconcile.reconcile(url, file("invoice;cents\nA;100\nB;25\nC;7\n"))
    assert problems == {"B": "off by -15", "C": "not paid", "X": "paid but never billed"}
