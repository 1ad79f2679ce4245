"""A check of a built wheel, with none of the tests' dependencies: `python tests/installed.py`."""

import asyncio
import io
import subprocess
import sys
from importlib.resources import files

import amr

version = subprocess.check_output([sys.executable, "-m", "amr", "--version"], text=True)
assert "compiled kernel" in version, version
assert (files("amr") / "py.typed").is_file()
assert "site-packages" in amr.__file__, amr.__file__
for executor in "threads", "processes":
    table = amr.csv(io.BytesIO(b"name,n\nb,1\na,2\nb,3\n"))
    result = asyncio.run(amr.run(table, amr.by("name"), amr.Sum("n"), executor=executor))
    assert result == {"a": 2, "b": 4}, result
