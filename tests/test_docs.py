"""The code in the README and the docs runs, and gives what the page says."""

import os
import re
import subprocess
import sys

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


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python(page, request, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    code = "\n".join(blocks(page, "python"))
    if page.name == "README.md":
        code = f"async def embed(text): return [[len(it)] for it in text]\n{code}"
    if page.name == "cluster.md":
        address = request.getfixturevalue("dask").client.scheduler.address
        code = code.replace("tcp://127.0.0.1:8786", address)
        code = f"from benchmarks.local_cluster import stay_on_loopback; stay_on_loopback()\n{code}"
    done = subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=code,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )
    assert done.returncode == 0, done.stderr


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


def test_the_reference_names_all_that_is_public():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in amr.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        if not target.startswith("https:"):
            linked = page.parent / target if target else page
            assert linked.exists()
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                assert anchor in [heading.replace(" ", "-") for heading in headings]
