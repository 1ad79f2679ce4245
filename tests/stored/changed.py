"""A job over four tables, of which commit 4429a64 read only the first as it is read today.

`python -m tests.stored.changed` made `version-2-changed`, with that commit on Python 3.11.
"""

import asyncio
from pathlib import Path

import amr
from tests.stored.jobs import Fixed

TEXTS = {
    "/changed/plain.csv": b"k,n\na,1\n",
    "/changed/joined.csv": b"k,n\na,1\nk,n\n",
    "/changed/capitals.csv": b"k,N\na,1\n",
    "/changed/n=1/part.csv": b"k\na\n",
}
Fixed().pipe(TEXTS)
SOURCE = amr.csv([f"fixed:/{name}" for name in TEXTS])
JOB = amr.Job(SOURCE, amr.by("k"), amr.Count("n"), workers=1)

if __name__ == "__main__":
    folder = Path(__file__).parent / "version-2-changed"
    print(asyncio.run(amr.run(JOB, checkpoint=amr.Checkpoint(folder))))
