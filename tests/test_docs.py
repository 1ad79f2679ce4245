"""The code in the README, the docs and the verbs' docstrings runs, and gives what the page says."""

import inspect
import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

import amr
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# As `python -m asyncio` would, with `await` at the top level of `__main__`.
RUNNER = """
import ast, asyncio, sys
waiting = eval(compile(sys.stdin.read(), "<page>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
if waiting is not None:
    asyncio.run(waiting)
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def printed_by(code, folder):
    (folder / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=code,
        capture_output=True,
        text=True,
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if blocks(p, "python")], ids=lambda p: p.name
)
def test_a_page_prints_what_it_shows(page, request, tmp_path):
    code = "\n".join(blocks(page, "python"))
    if "DaskExecutor(" in code:
        address = request.getfixturevalue("dask").client.scheduler.address
        code = code.replace("tcp://127.0.0.1:8786", address)
        code = f"from benchmarks.local_cluster import stay_on_loopback; stay_on_loopback()\n{code}"
    assert printed_by(code, tmp_path) == "".join(blocks(page, "text"))


def test_the_readme_prints_what_its_comments_show(tmp_path):
    code = "\n".join(blocks(ROOT / "README.md", "python"))
    shown = re.findall(r"print\(.*\)  # (.*)", code)
    embed = "async def embed(text): return [[len(it)] for it in text]"
    assert shown
    assert set(shown) <= set(printed_by(f"{embed}\n{code}", tmp_path).splitlines())


def test_each_verb_has_an_example_that_runs(tmp_path):
    shutil.copy(ROOT / "examples/data/orders.csv", tmp_path)
    code = "import amr\n"
    for verb in amr.run, amr.stream, amr.write, amr.sync, amr.live:
        example = textwrap.dedent(inspect.getdoc(verb).split("\n\n")[1])
        assert f"amr.{verb.__name__}(" in example
        code += f"{example}\n"
    assert printed_by(code, tmp_path) == "6000 [('FR', 6000), ('SE', 500)]\nFR 3\nSE 2\n"


def test_commands(tmp_path):
    shown = "".join(blocks(ROOT / "docs" / "cli.md", "console"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for example in shown.split("$ ")[1:]:
        command, expected = example.split("\n", 1)
        printed = subprocess.check_output(
            command, shell=True, text=True, cwd=tmp_path, env={**os.environ, "PATH": path}
        )
        assert printed == expected


def test_the_docs_name_all_that_is_public():
    text = "".join(page.read_text() for page in PAGES[1:])
    assert [
        name for name in amr.__all__ if not re.search(rf"`(amr\.)?{name}\b|amr\.{name}\(", text)
    ] == []


def resolves(path, anchor):
    if not anchor or not path.exists():
        return path.exists()
    prose = re.sub(r"^```.*?^```", "", path.read_text().lower(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [it for it in links if not resolves(page.parent / (it[0] or page.name), it[1])] == []


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_pages_that_the_code_names_exist():
    named = {
        found
        for folder in ("src", "examples", "benchmarks")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".pyx", ".pxi")
        for found in re.findall(r"\b(docs/[\w-]+\.\w+)#?([\w-]*)", file.read_text())
    }
    assert named
    assert [it for it in named if not resolves(ROOT / it[0], it[1])] == []


def test_places_that_the_architecture_names_exist():
    places = re.findall(r"`(_\w+(?:/[\w/.]*|\.py))`", (ROOT / "docs/architecture.md").read_text())
    source = ROOT / "src/amr"
    assert [place for place in places if not (source / place).exists()] == []
    packages = {f"{init.parent.name}/" for init in source.glob("*/__init__.py")}
    assert packages <= set(places)
