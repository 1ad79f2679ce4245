"""A checkpoint sees all that a function can reach, and nothing that does not bear on it."""

import asyncio
import itertools
import os
import sys
import textwrap
from importlib import import_module
from types import ModuleType

import pytest

import amr
from tests.servers import json_api
from tests.support import run_script

PRELUDE = """
import abc, argparse, array, asyncio, collections, contextvars, dataclasses, datetime, enum
import functools, io, logging, pathlib, random, re, string, threading, time, types, typing, amr
"""


@pytest.fixture
def notebook(monkeypatch):
    """Runs code in a new module, and gives its globals."""

    def run(code):
        monkeypatch.setitem(sys.modules, "cells", module := ModuleType("cells"))
        exec(PRELUDE + textwrap.dedent(code), vars(module))
        return vars(module)

    return run


@pytest.fixture
def run(tmp_path):
    """The mapper's one value, and whether that was reused."""

    async def run(cells, **options):
        checkpoint = amr.Checkpoint(tmp_path / "saved", **options)
        result = await amr.run(amr.items([0]), cells["ask"], amr.Collect(), checkpoint=checkpoint)
        return result[0][0], bool(result.stats.reused)

    return run


def using(above, expression):
    return f"{textwrap.dedent(above)}\nasync def ask(n): yield n, str({expression})"


# Code with WORD in it, an expression that has that word, and the name that the log gives.
REACHED = [
    ("P = 'WORD'", "P", "P"),
    ("def a(): return b()\ndef b(): return 'WORD'", "a()", "the code of b"),
    ("P = 'WORD'", "[P for _ in 'a']", "P"),
    ("P = 'WORD'", "'{P}'.format(**globals())", "P"),
    ("def a(p='WORD'): return p", "a()", "a.p"),
    ("def a(*, p='WORD'): return p", "a()", "a.p"),
    ("def a(): 'WORD'", "a.__doc__", "a.__doc__"),
    ("a = (lambda p: lambda: p)('WORD')", "a()", "a.p"),
    ("P = 'WORD'\n@functools.cache\ndef a(): return P", "a()", "P"),
    (
        "@functools.singledispatch\ndef a(x): ...\n@a.register\ndef b(x: int): return 'WORD'",
        "a(1)",
        "a",
    ),
    ("a = functools.partial(str.format, '{x}', x='WORD')", "a()", "a.keywords['x']"),
    ("class A: p = 'WORD'\nclass B(A): ...", "B().p", "A.p"),
    ("class A:\n @property\n def p(self): return 'WORD'\na = A()", "a.p", "the code of A.p"),
    ("class A:\n @classmethod\n def p(cls): return 'WORD'", "A.p()", "the code of A.p"),
    ("class A: __slots__ = '__p'\na = A(); a._A__p = 'WORD'", "a._A__p", "a._A__p"),
    ("class A(enum.Enum): p = 'WORD'", "A.p.value", "A."),
    ("class A(str): ...\na = A('WORD')", "a", "a"),
    ("class A(collections.deque): ...\na = A(['WORD'])", "a[0]", "a"),
    ("class A(typing.NamedTuple): p: str = 'WORD'", "A().p", "A."),
    ("@dataclasses.dataclass\nclass A: p: str = 'WORD'", "A().p", "A."),
    ("A = dataclasses.make_dataclass('A', [('p', str, 'WORD')])", "A().p", "A."),
    ("class MyClient:\n def __init__(self): self.p = 'WORD'\na = MyClient()", "a.p", "a.p"),
    ("class A(asyncio.Queue):\n def set(self): self.p = 'WORD'\na = A(); a.set()", "a.p", "a.p"),
    (
        "import httpx; a = httpx.AsyncClient(verify=False); a.model = 'WORD'",
        "a.model",
        "a.model",
    ),
    ("a = {n: [n] for n in range(9000)}; a[8500] = ['WORD']", "a[8500]", "a"),
    ("a = ['WORD']\nfor _ in range(5000): a = [a]\nb = 'WORD'", "a and b", "a[0]"),
    ("a = {}; a['a'] = a; a['p'] = 'WORD'", "a['p']", "a['p']"),
    ("a = {frozenset([('WORD', 1)]), None}", "a", "a"),
    ("a = types.MappingProxyType({1: 'WORD'})", "a", "a"),
    ("a = {1: 'WORD'}.values()", "a", "a"),
    ("a = collections.defaultdict(lambda: 'WORD')", "a.default_factory()", "the code of a.default"),
    ("a = re.compile('WORD')", "a", "a"),
    ("a = re.compile('WORD').search", "a.__self__", "a"),
    ("a = 'WORD {}'.format", "a(1)", "a"),
    ("a = string.Template('WORD')", "a.substitute()", "a.template"),
    ("a = pathlib.Path('WORD')", "a", "a"),
    ("a = io.StringIO('WORD')", "a.getvalue()", "a"),
    ("a = array.array('b', b'WORD')", "a.tobytes()", "a"),
    ("a = datetime.timezone(datetime.timedelta(), 'WORD')", "a", "a"),
    (
        "import struct; a = struct.Struct({'old': 'i', 'new': 'f'}['WORD']); b = 'WORD'",
        "a and b",
        "a",
    ),
    ("import msgspec\nclass A(msgspec.Struct): p: str = 'WORD'", "A().p", "A."),
    ("import pydantic; a = pydantic.TypeAdapter(typing.Literal['WORD'])", "a.json_schema()", "a"),
    ("a = contextvars.ContextVar('a'); a.set('WORD')", "a.get()", "a"),
    ("a = types.ModuleType('mine'); a.p = 'WORD'", "a.p", "mine.p"),
    ("a = types.ModuleType('mine'); a.p = 'WORD'", "getattr(a, 'p')", "mine.p"),
    ("a = amr.TopK(1, key=lambda value: value == 'WORD')", "a(0, ['old', 'new'])", "a"),
    ("import numpy; a = numpy.array(['x', 'WORD'] * 3)[1::2]", "a", "a"),
    ("import numpy; a = numpy.array([{1: 'WORD'}])", "a", "a"),
    ("import numpy; a = numpy.ma.array([1, 2], mask=[0, 'WORD' < 'o']); b = 'WORD'", "b or a", "a"),
    ("import pandas; a = pandas.DataFrame({'n': [1], 'p': ['WORD']})", "a.values", "a"),
    ("import pandas; a = pandas.Series([1], index=['WORD'])", "a", "a"),
    ("import polars; a = polars.DataFrame({'p': ['WORD']})", "a.rows()", "a"),
    ("import pyarrow; a = pyarrow.table({'p': ['WORD']})", "a.to_pylist()", "a"),
    ("import jinja2; a = jinja2.Template('{{ 1 }} WORD')", "a.render()", "a.root_render_func"),
    ("import pydantic\nclass A(pydantic.BaseModel): p: str\na = A(p='WORD')", "a.p", "a.p"),
    (
        "import pydantic\nclass A(pydantic.BaseModel): p: str = pydantic.Field(description='WORD')",
        "A.model_json_schema()",
        "A.",
    ),
]


@pytest.mark.parametrize(("above", "expression", "name"), REACHED, ids=range(len(REACHED)))
async def test_a_change_to_anything_reached_is_seen(notebook, run, caplog, above, expression, name):
    for word, reused in ("old", False), ("old", True), ("new", False), ("old", True):
        answer = await run(notebook(using(above, expression).replace("WORD", word)))
        assert word in answer[0] and answer[1] == reused
    (line,) = caplog.messages
    assert name in line.partition("the mapper ask runs again, because ")[2]


# Code with WORD in it, on which the answer does not depend, and an expression that uses it.
HARMLESS = [
    ("unused = 'WORD'", "1"),
    ("API_KEY = 'WORD'; a = {'Authorization': API_KEY}", "bool(API_KEY and a)"),
    ("a = types.ModuleType('mine'); a.p = 1; a.unused = 'WORD'", "a.p"),
    ("a = logging.getLogger('WORD')", "a.debug('')"),
    ("a = threading.Lock(), asyncio.Semaphore(len('WORD')), amr.RateLimit(len('WORD'))", "len(a)"),
    ("from random import random; random()", "random() < 2"),
    ("import httpx; a = httpx.AsyncClient(headers={'key': 'WORD'}, verify=False).get", "bool(a)"),
    ("import pydantic; a = pydantic.SecretStr('WORD')", "a"),
    ("def a(\n" + "# WORD\n" + "):\n try:\n  return 1 # WORD\n finally:\n  pass", "a()"),
    ("a = [object() for _ in 'ab']; b = {*a}", "len(a) + len(b)"),
    pytest.param(
        "class A:\n # WORD\n p: NotImported = 1",
        "A.p",
        marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are not lazy"),
    ),
]


@pytest.mark.parametrize(("above", "expression"), HARMLESS, ids=range(len(HARMLESS)))
async def test_what_does_not_bear_on_the_answer_is_not_seen(notebook, run, above, expression):
    code = using(above, expression)
    answer, _ = await run(notebook(code.replace("WORD", "old")))
    assert await run(notebook("\n\n" + code.replace("WORD", "newer"))) == (answer, True)


async def test_layout_and_the_order_of_methods_are_not_seen(notebook, run):
    one = "class A:\n def a(self):\n  try: return 1\n  finally: pass\n def b(a, b): max(a, b)"
    other = "class A:\n def b(a, b): max(a,\n b)\n"
    other += " def a(self):\n  try:\n   return 1\n  finally:\n   pass"
    assert [await run(notebook(using(code, "A().a()"))) for code in (one, other)] == [
        ("1", False),
        ("1", True),
    ]


# State that `step()` changes, next to a prompt that `step()` returns.
CHANGED_BY_THE_JOB = [
    "P = 'WORD'; log = []\ndef step(): log.append({'at': time.time()}); return P",
    "P = 'WORD'; last = time.time()\ndef step():\n global last\n last = time.time()\n return P",
    "a = {'p': 'WORD', 'n': 0}\ndef step(): a['n'] += 1; a[time.time()] = 1; return a['p']",
    "def step(): step.n = getattr(step, 'n', 0) + 1; return 'WORD'",
    "def make(p, n):\n def step():\n  nonlocal n\n  n += 1\n  return p\n return step\n"
    "step = make('WORD', 0)",
    "class A:\n p, n = 'WORD', 0\ndef step(): A.n += 1; return A.p",
    "class A:\n def step(self): self.last = self.settings; self.n += 1; return self.settings[0]\n"
    "a = A(); a.last, a.settings, a.n = None, ['WORD'], 0; step = a.step",
    "log, a = [], {'p': 'WORD'}\ndef step(): log.append(a); return a['p']",
    "said = ['WORD']\ndef step(): said.append(time.time()); return said[0]",
    "a = collections.defaultdict(str, {1: 'WORD'})\ndef step(): return a[time.time()] + a[1]",
    "a = collections.defaultdict(lambda: '?', {1: 'WORD'})\ndef step(): a[id(a)]; return a[1]",
    "@dataclasses.dataclass(frozen=True)\nclass A: n: float\na = A(0.0)\n"
    "def step():\n global a\n a = A(a.n + 1)\n return 'WORD'",
    "a = {n: 0 for n in range(99)} | {'p': 'WORD'}\ndef step(): a[50] += 1; return a['p']",
    "a = [0] * 99 + ['WORD']\ndef step(): a[50] += 1; return a[99]",
    "a = [0] * 9000; a[7000] = 'WORD'\ndef step(): a.append(time.time()); return a[7000]",
    "P = 'WORD'; rng = random.Random()\ndef step(): rng.random(); return P",
]


@pytest.mark.parametrize("code", CHANGED_BY_THE_JOB, ids=range(len(CHANGED_BY_THE_JOB)))
async def test_state_that_the_job_changes_is_left_out_but_not_its_neighbours(notebook, run, code):
    old, again, new = (
        using(code.replace("WORD", word), "step()") for word in ("old", "old", "new")
    )
    cells = notebook(old)
    assert [await run(cells), await run(cells)] == [("old", False), ("old", True)]
    assert await run(notebook(again)) == ("old", True)
    assert await run(notebook(new)) == ("new", False)


async def test_a_tally_that_cannot_be_told_from_its_neighbours_is_not_left_out(notebook, run):
    code = "a = [0] * 9000; a[7000] = 'WORD'\ndef step(): a[7001] += 1; return a[7000]"
    for word in "old", "new":
        assert await run(notebook(using(code.replace("WORD", word), "step()"))) == (word, False)


async def test_what_an_earlier_job_left_in_a_log_does_not_count(notebook, tmp_path):
    cells = notebook(using("P = 'old'; log = []", "log.append({'at': time.time()}) or P"))

    async def reused(count):
        job = amr.Job(amr.items(range(count)), cells["ask"], amr.Collect())
        return (await amr.run(job, checkpoint=amr.Checkpoint(tmp_path))).stats.reused

    await reused(2)
    cells["P"] = "new"
    assert await reused(2) == 0
    cells["log"].clear()
    assert [await reused(3), await reused(3)] == [2, 3]


@pytest.mark.parametrize(
    ("above", "prompt"),
    [
        ("P = 'WORD'", "P"),
        ("a = {'p': 'WORD'}", "a['p']"),
        ("a = argparse.Namespace(p='WORD')", "a.p"),
    ],
)
async def test_what_the_host_changes_midway_is_not_taken_for_a_tally(notebook, run, above, prompt):
    code = using(f"{above}; gate = asyncio.Queue()", f"await gate.get() or {prompt}")
    cells = notebook(code.replace("WORD", "old"))
    job = asyncio.create_task(run(cells))
    while not cells["gate"]._getters:
        await asyncio.sleep(0.005)
    exec(f"{prompt} = 'midway'", cells)
    cells["gate"].put_nowait(None)
    assert await job == ("midway", False)
    for word in "new", "old":
        cells = notebook(code.replace("WORD", word))
        cells["gate"].put_nowait(None)
        assert await run(cells) == (word, False)


@pytest.mark.parametrize(
    "above",
    [
        "P = 'WORD'\nclass A:\n def __call__(self): return P\nrecord = A()",
        "def record(): return 'WORD'",
        "record = (lambda p: lambda: p)('WORD')",
        "class A:\n def __call__(self): return 'WORD'\nrecord = A(); record.me = record",
        "log = []\nclass A:\n def __call__(self): log.append(time.time()); return 'WORD'\n"
        "record = A()",
    ],
    ids=range(5),
)
async def test_code_that_comes_in_a_record_is_seen(notebook, tmp_path, above):
    for at, (word, reused) in enumerate([("old", 0), ("old", 1), ("new", 0), ("old", 1)]):
        code = "\n" * at + above.replace("WORD", word) + "\nasync def ask(it): yield 0, it()"
        cells = notebook(code)
        job = amr.Job(amr.items([cells["record"]]), cells["ask"], amr.Collect())
        result = await amr.run(job, checkpoint=amr.Checkpoint(tmp_path))
        assert (result[0], result.stats.reused) == ([word], reused)


async def test_ignoring_a_name_brings_back_the_work_of_all_its_values(notebook, tmp_path):
    async def answers(word, numbers, **options):
        ask = notebook(using(f"P = {word!r}", "P"))["ask"]
        checkpoint = amr.Checkpoint(tmp_path, **options)
        result = await amr.run(amr.items(numbers), ask, amr.Max(), checkpoint=checkpoint)
        return "".join(result.values())

    assert [await answers("a", [0, 1]), await answers("b", [1, 2])] == ["aa", "bb"]
    assert await answers("c", range(4), ignore=["P"], prune=True) == "aabc"
    assert await answers("d", range(4), ignore=["P"]) == "aabc"
    assert [await answers("a", range(4)), await answers("b", range(4))] == ["aaaa", "bbbb"]


async def test_ignore_leaves_out_names_and_can_be_added_later(notebook, run, caplog):
    stamps = itertools.count()

    def cells():
        at = next(stamps)
        above = f"began = {at}; a = types.SimpleNamespace(key={at}); b = {{'key': {at}}}"
        return notebook(using(above, "began + a.key + b['key']"))

    assert await run(cells()) == ("0", False)
    assert await run(cells(), ignore=["began", "key"]) == ("0", True)
    assert await run(cells(), ignore=["began", "a.key"]) == ("6", False)
    assert caplog.messages[-1].endswith("because b['key'] changed")
    assert await run(
        notebook(
            using(
                "began = 7; a = types.SimpleNamespace(key=7); b = {'key': 2}",
                "began + a.key + b['key']",
            )
        )
    ) == ("16", False)


@pytest.mark.parametrize("options", [{"ignore": "name"}, {"ignore": [len]}, {"prune": "yes"}])
def test_bad_options_are_refused(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        amr.Checkpoint("saved", **options)


async def test_none_of_the_users_code_is_run_to_look_at_it(notebook, run):
    above = """
        seen = []
        class Nosy(dict):
            def spy(self, *arguments): seen.append(arguments); raise AttributeError
            __getattribute__ = __reduce_ex__ = __getstate__ = __repr__ = __iter__ = items = spy
            __eq__ = __len__ = __bool__ = spy
            __class__ = property(spy)
        a = [Nosy(p=1)]
    """
    cells = notebook(using(above, "len(a)"))
    assert [await run(cells), await run(cells), cells["seen"]] == [("1", False), ("1", True), []]


async def test_a_dense_graph_is_walked_in_bounded_time(notebook, run):
    above = """
        class Node: ...
        nodes = [Node() for _ in range(300)]
        for n, node in enumerate(nodes):
            node.n, node.near = n, {nodes[(n * k + 1) % 300] for k in range(9)}
            node.next, node.back = nodes[n - 1], nodes[n // 2]
        nodes[200].n = 'WORD'
    """
    for word, reused in ("old", False), ("old", True), ("new", False):
        assert await run(notebook(using(above, "nodes[200].n").replace("WORD", word))) == (
            word,
            reused,
        )


@pytest.fixture
def model():
    """The URL of a server that answers a chat with its last message, and what it was asked."""
    asked = []

    def answer(path, request):
        asked.append(request["messages"][-1]["content"])
        return 200, {"choices": [{"message": {"content": asked[-1]}}]}

    with json_api(answer) as url:
        yield url, asked


CLIENTS = """
import dataclasses, httpx, openai
KEY = "sk-not-a-key-{seed}"
client = openai.AsyncOpenAI(base_url="{url}", api_key=KEY)
create = client.chat.completions.create
web = httpx.AsyncClient(base_url="{url}", headers={{"key": KEY}}, trust_env=False)
STOP = {{"a", "the", "of", ("in", "on"), frozenset("xyz")}}
PROMPT = "{prompt}"
log = []
"""
MAPPER = """
@dataclasses.dataclass
class Answer:
    text: str
    def again(self):
        return client.api_key

async def ask(record):
    log.append(record)
    messages = [{"role": "user", "content": f"{PROMPT} {len(record - STOP)}"}]
    await web.post("/", json={"messages": messages})
    reply = await create(model="any", messages=messages)
    yield client.max_retries, Answer(reply.choices[0].message.content)
"""
JOB = """
import amr
async def main():
    records = amr.items([{"one", "of"}, {"two", "more", "a"}])
    result = await amr.run(records, ask, amr.Collect(), checkpoint=amr.Checkpoint("saved"))
    await web.aclose()
    await client.close()
    return f"{[answer.text for answer in result[2]]} {result.stats.reused}"
"""
EXPECTED = ["['old 1', 'old 2'] 0", "['old 1', 'old 2'] 2", "['new 1', 'new 2'] 0"]


def editions(url):
    for seed, prompt in enumerate(["old", "old", "new"]):
        yield seed, "# a comment\n" * seed + CLIENTS.format(seed=seed, url=url, prompt=prompt)


def test_real_clients_in_new_processes(tmp_path, model):
    """Each process runs the job as a script has it, and then as a package does."""
    pytest.importorskip("openai")
    (url, asked), runs = model, []
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").touch()
    mapper = MAPPER.replace("PROMPT", "clients.PROMPT")
    (tmp_path / "app/steps.py").write_text("from . import clients\nfrom .clients import *" + mapper)
    show = "import asyncio; print(asyncio.run(main()))\n"
    packaged = "from app.steps import ask, client, web" + JOB.replace("saved", "packaged") + show
    for seed, clients in editions(url):
        (tmp_path / "app/clients.py").write_text(clients)
        environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
        runs.append(run_script(tmp_path, clients + MAPPER + JOB + show + packaged, env=environment))
    assert [run.stdout.splitlines() for run in runs] == [[it, it] for it in EXPECTED]
    assert len(asked) == 2 * 8
    told = "checkpoint {}: the mapper ask runs again, because {} changed\n".format
    warnings = told("saved", "PROMPT") + told("packaged", "app.clients.PROMPT")
    assert [run.stderr for run in runs] == ["", "", warnings]
    files = *tmp_path.glob("saved/*"), *tmp_path.glob("packaged/*")
    assert not any(b"sk-not" in file.read_bytes() for file in files)


def test_real_clients_in_a_notebook(tmp_path, model):
    pytest.importorskip("openai"), pytest.importorskip("ipykernel")
    (url, asked), cells = model, []
    for _, clients in editions(url):
        cells += [clients.replace("log = []", ""), MAPPER, JOB, "print(await main())"]
    code = f"""
        import warnings; warnings.simplefilter("ignore")
        from jupyter_client import KernelManager

        def show(message):
            if message["content"].get("name") == "stdout":
                print(message["content"]["text"], end="")

        manager = KernelManager(transport="ipc", ip="kernel")
        manager.start_kernel()
        try:
            client = manager.client()
            client.start_channels()
            client.wait_for_ready(60)
            for cell in ["log = []", *{cells!r}]:
                reply = client.execute_interactive(cell, output_hook=show)["content"]
                assert reply["status"] == "ok", reply
        finally:
            manager.shutdown_kernel(now=True)
    """
    assert run_script(tmp_path, code).stdout.splitlines() == EXPECTED and len(asked) == 8


async def test_a_module_imported_inside_the_function_is_seen_but_not_run(
    notebook, run, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "late").mkdir()
    (tmp_path / "late/prompts.py").write_text("from .words import WORD")
    code = "async def ask(n):\n from late.prompts import WORD\n yield n, WORD"
    for text, answer in [
        ("WORD = 'old'", ("old", False)),
        ("# a comment\nWORD = 'old'", ("old", True)),
        ("WORD = 'new'", ("new", False)),
    ]:
        (tmp_path / "late/words.py").write_text(text)
        assert await run(notebook(code)) == answer
        loaded = [
            sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "late"
        ]
        assert bool(loaded) != answer[1]


async def test_an_edit_counts_once_its_module_is_imported_again(
    notebook, run, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    cells = notebook("async def ask(n):\n import edited\n yield n, edited.WORD")
    (tmp_path / "edited.py").write_text("WORD = 'old'")
    assert await run(cells) == ("old", False)
    (tmp_path / "edited.py").write_text("WORD = 'new'")
    assert await run(cells) == ("old", True)
    del sys.modules["edited"]
    assert await run(cells) == ("new", False)
    del sys.modules["edited"]


async def test_a_library_counts_by_name_wherever_pip_put_it(notebook, run, tmp_path, monkeypatch):
    (record := tmp_path / "vendor/theirs-1.dist-info/RECORD").parent.mkdir(parents=True)
    record.write_text("theirs.py,,\n")
    monkeypatch.syspath_prepend(tmp_path / "vendor")
    for word, reused in ("old", False), ("newer", True):
        (tmp_path / "vendor/theirs.py").write_text(f"WORD = {word!r}")
        assert await run(notebook(using("import theirs", "theirs.WORD"))) == ("old", reused)
        del sys.modules["theirs"]


async def test_the_users_own_package_is_seen_when_it_is_installed(run, tmp_path, monkeypatch):
    (package := tmp_path / "site-packages/shipped").mkdir(parents=True)
    (package / "job.py").write_text(using("from . import words", "words.WORD"))
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for word, reused in ("old", False), ("old", True), ("new", False):
        (package / "words.py").write_text(f"WORD = {word!r}")
        assert await run(vars(import_module("shipped.job"))) == (word, reused)
        del sys.modules["shipped"], sys.modules["shipped.job"], sys.modules["shipped.words"]
