"""examples/index_documents.py, through the real client, against a local server."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
import zlib
from contextlib import closing

import pytest

from tests.servers import json_api
from tests.support import ROOT

CONCURRENCY, LIMIT = 2, 64


def vector_of(text):
    return [len(text) + 0.5, zlib.crc32(text.encode()) % 1000 + 0.25]


class Embedder:
    """It charges for each call that it accepts, whether or not the caller lives to hear."""

    def __init__(self, folder):
        self.folder, self.requests, self._lock = folder, 0, threading.Lock()

    def answer(self, path, body):
        assert path == "/v1/embeddings" and body["model"] == "small"
        with self._lock:
            self.requests += 1
            if self.requests % 13 == 0:
                return 429, {"error": {"message": "not now"}}, {"Retry-After": "0.05"}
            self.batches.append(body["input"])
            if len(self.batches) == self.kill_at:
                self.caller.kill()
        data = [{"index": n, "embedding": vector_of(text)} for n, text in enumerate(body["input"])]
        return 200, {"data": data, "usage": {"total_tokens": len(data)}}

    def index(self, url, kill_at=None):
        """Runs the example, and gives the texts that it paid for."""
        self.batches, self.kill_at = [], kill_at
        command = [sys.executable, "-W", "error", ROOT / "examples/index_documents.py", "docs"]
        command += [f"{url}/v1", "small", "sqlite:///index.db", f"--concurrency={CONCURRENCY}"]
        environment = os.environ | {"OPENAI_API_KEY": f"key-{self.requests}"}
        with subprocess.Popen(command, cwd=self.folder, env=environment) as self.caller:
            assert self.caller.wait() == (-9 if kill_at else 0)
        return [text for batch in self.batches for text in batch]


def test_only_new_chunks_are_paid_for_and_the_table_follows_the_folder(tmp_path):
    pytest.importorskip("openai")
    pytest.importorskip("sqlalchemy")
    embedder, docs = Embedder(tmp_path), {}
    (tmp_path / "docs").mkdir()

    def put(number, paragraphs):
        docs[name := f"docs/{number}.txt"] = paragraphs
        (tmp_path / name).write_text("\n\n".join(paragraphs))

    def check_table():
        with closing(sqlite3.connect(tmp_path / "index.db")) as database:
            rows = database.execute("SELECT doc, n, text, vector FROM chunks").fetchall()
        assert sorted((*row[:3], json.loads(row[3])) for row in rows) == sorted(
            (name, n, text, vector_of(text)) for name in docs for n, text in enumerate(docs[name])
        )

    for number in range(250):  # 20 batches, so that one is refused after the kill
        put(number, [*(f"Part {n} of {number}." for n in range(5)), "All rights reserved."])
    with json_api(embedder.answer) as url:
        paid = embedder.index(url, kill_at=8) + embedder.index(url)
        assert set(paid) == {text for texts in docs.values() for text in texts}
        assert len(paid) - len(set(paid)) <= CONCURRENCY * LIMIT
        check_table()

        new = [f"A new start for {number}." for number in range(0, 250, 2)]  # two batches
        for number, text in zip(range(0, 250, 2), new, strict=True):
            put(number, [text, *docs[f"docs/{number}.txt"]])
        put(1, docs["docs/1.txt"][:2])
        put(250, ["A new document.", "Part 0 of 7."])
        for name in "docs/3.txt", "docs/249.txt":
            (tmp_path / name).unlink()
            del docs[name]
        paid = embedder.index(url)
        assert sorted(paid) == sorted([*new, "A new document."])
        assert len(paid) >= 0.9 * LIMIT * len(embedder.batches)
        check_table()
