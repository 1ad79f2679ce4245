"""The jobs. Every engine calls these same functions."""

import json
import operator
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

SESSION_GAP = 30 * 60


class Folding(NamedTuple):
    start: Callable
    add: Callable
    merge: Callable


class Job(NamedTuple):
    sides: list[tuple[str, Callable]]  # the shape of the data and its mapper; a join has two
    reducer: Callable | None = None
    fold: Folding | None = None


def words(line):
    for word in line.split():
        yield word, 1


def postings(line):
    number, *rest = line.split()
    document = int(number)
    for word in rest:
        yield word, document


def posting_list(word, documents):
    return sorted(set(documents))


def visits(line):
    event = json.loads(line)
    yield event["user"], (event["ts"], event["url"])


def count_sessions(user, seen):
    seconds = [second for second, _ in sorted(seen)]
    return 1 + sum(later - earlier > SESSION_GAP for earlier, later in pairwise(seconds))


def split_record(line):
    yield line[:10], line[10:]


def in_order(key, rests):
    return sorted(rests)


def traffic(line):
    event = json.loads(line)
    yield (event["url"][:3], event["ts"] // 3600), event["bytes"]


def no_traffic():
    return 0, 0, 0


def add_traffic(state, size):
    return state[0] + 1, state[1] + size, max(state[2], size)


def merge_traffic(a, b):
    return a[0] + b[0], a[1] + b[1], max(a[2], b[2])


def plans(line):
    user, plan = line.split()
    yield user, plan


def usage(line):
    event = json.loads(line)
    yield event["user"], event["bytes"]


def bill(user, plans, sizes):
    return list(plans), sum(sizes)


SUM = Folding(int, operator.add, operator.add)

JOBS = {
    "wordcount": Job([("text", words)], fold=SUM),
    "index": Job([("documents", postings)], posting_list),
    "sessions": Job([("events", visits)], count_sessions),
    "sort": Job([("sort_records", split_record)], in_order),
    "traffic": Job([("events", traffic)], fold=Folding(no_traffic, add_traffic, merge_traffic)),
    "join": Job([("users", plans), ("events", usage)], bill),
}
CORE_JOBS = ["wordcount", "index", "sessions", "sort"]
