"""The jobs whose checkpoint is kept in `version-2`, as Python 3.11 stored it.

`python -m tests.stored.jobs2` made the folder. It stands for those that users have, so a change
that needs it made again needs a new format instead.
"""

import asyncio
import fcntl
import os
from dataclasses import dataclass
from pathlib import Path

import amr
from tests.stored import jobs

SETTINGS = {"prompt": "Say", "stop": {"a", "the"}, "fold": amr.TopK(1)}


@dataclass
class Question:
    text: str


async def ask(question):
    yield 0, Question(f"{SETTINGS['prompt']} {question.text}")


async def combine(key, questions):
    return Question(" ".join(question.text for question in questions))


def timed(line):
    yield (int(line.split()[1]), "key"), 1


TABLE = amr.csv("fixed://numbers.txt", names=["key", "n"], delimiter=" ")
EVERY_FOLD = amr.Agg(
    **{name: getattr(amr, name)("n") for name in ("Sum", "Mean", "Stdev", "First", "Last")},
    most=amr.Max(key="n"),
    median=amr.Quantile(0.5, "n"),
    different=amr.CountDistinct("n", exact=False),
)
JOBS = {
    **{name: job for name, job in jobs.JOBS.items() if name != "nan"},
    "fields": amr.Job(TABLE, amr.by("key"), EVERY_FOLD, split_size=200),
    "window": amr.Job(jobs.NUMBERS, timed, amr.Sum(), window=amr.Window(5, lateness=30)),
    "tree": amr.Job(
        amr.items([Question(word) for word in "abab"]), ask, amr.Tree(combine, limit=2)
    ),
}

if __name__ == "__main__":
    (folder := Path(__file__).parent / "version-2").mkdir()
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # so that no job tidies it
    for job in JOBS.values():
        asyncio.run(amr.run(job, checkpoint=amr.Checkpoint(folder), workers=1))
