"""TF-IDF as a chain of three jobs: each document's most telling words.

python examples/tfidf.py PATH...
"""

import asyncio
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial

import amr

Weights = dict[str, float]


def occurrences(found: amr.Located[str]) -> Iterator[tuple[str, str]]:
    for word in re.findall(r"\w+", found.record.lower()):
        yield found.path, word


def frequencies(document: str, words: Iterator[str]) -> Weights:
    counts = Counter(words)
    total = counts.total()
    return {word: count / total for word, count in counts.items()}


def regroup(pair: tuple[str, Weights]) -> Iterator[tuple[str, tuple[str, float]]]:
    """From document to words, or from word to documents."""
    outer, weights = pair
    for inner, weight in weights.items():
        yield inner, (outer, weight)


def weigh(documents: int, word: str, found: Iterator[tuple[str, float]]) -> Weights:
    tf = dict(found)
    return {document: value * math.log(documents / len(tf)) for document, value in tf.items()}


async def tfidf(paths: list[str], top: int) -> amr.Result[str, list[tuple[str, float]]]:
    documents = len(await amr.run(amr.files(paths), lambda file: [(file.path, 1)], amr.Count()))
    by_document = amr.Job(amr.lines(paths, located=True), occurrences, frequencies)
    by_word = amr.Job(by_document, regroup, partial(weigh, documents))
    best = amr.TopK(top, key=lambda scored: scored[1])
    return await amr.run(by_word, regroup, best, executor="processes")


if __name__ == "__main__":
    for document, words in asyncio.run(tfidf(sys.argv[1:], top=5)).items():
        print(f"{document}: {', '.join(word for word, _ in words)}")
