"""examples/summaries.py, through the real client, against a server that has every fault."""

import hashlib
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import pairwise

import pytest

from tests.servers import json_api
from tests.support import ROOT

CONCURRENCY = 6


class Model:
    """It charges for each call that it accepts, whether or not the caller lives to hear."""

    def __init__(self):
        self.requests, self.faults = 0, Counter()
        self.paid, self.texts = [], {}
        self.caller, self.kill_at = None, None
        self._lock = threading.Lock()

    def answer(self, path, body):
        assert path == "/v1/chat/completions" and body["model"] == "small"
        prompt, text = (message["content"] for message in body["messages"])
        name = "summary-" + hashlib.sha256((prompt + text).encode()).hexdigest()
        with self._lock:
            number = self.requests = self.requests + 1
            if status := 429 if number % 13 == 0 else 500 if number % 17 == 0 else None:
                self.faults[status] += 1
                headers = {"Retry-After": "0.05"} if status == 429 else {}
                return status, {"error": {"message": "not now"}}, headers
            self.paid.append(name)
            self.texts[name] = text
            if len(self.paid) == self.kill_at:
                self.caller.kill()
        time.sleep(0.3 if number % 11 == 0 else 0.005)
        message = {"role": "assistant", "content": name.ljust(1500)}
        return 200, {"choices": [{"message": message}], "usage": {"total_tokens": len(text) // 4}}

    def words_behind(self, text):
        for word in text.split():
            yield from self.words_behind(self.texts[word]) if word in self.texts else [word]


def test_no_call_is_paid_for_twice_but_those_in_flight_at_a_kill(shared, tmp_path):
    pytest.importorskip("openai")
    model, repeats = Model(), []
    with json_api(model.answer) as url:
        command = [sys.executable, "-W", "error", ROOT / "examples/summaries.py", shared / "books"]
        command += [f"{url}/v1", "small", f"--concurrency={CONCURRENCY}"]
        command += ["--tokens-per-minute=100000000"]
        for run, model.kill_at in enumerate([25, 130, None]):
            environment = os.environ | {"OPENAI_API_KEY": f"key-{run}"}
            with subprocess.Popen(
                command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
            ) as model.caller:
                output = model.caller.communicate()[0]
            assert model.caller.returncode == (-9 if model.kill_at else 0)
            repeats.append(len(model.paid) - len(set(model.paid)))

    assert repeats[0] == 0
    assert all(after - before <= CONCURRENCY for before, after in pairwise(repeats))
    assert model.faults[429] and model.faults[500]
    assert max(len(text.encode()) for text in model.texts.values()) <= 8000 * 4 * 1.05
    summaries = dict(part.split() for part in output.split("# ")[1:])
    assert {name: "".join(model.words_behind(text)) for name, text in summaries.items()} == {
        book.stem: "".join(book.read_text("utf-8-sig").split())
        for book in (shared / "books").iterdir()
    }
