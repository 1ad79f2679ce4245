"""Damaged pages for the decoders: `python -m tests.fuzz_decoders SECONDS`, best under `make asan`.

A case is its seed. It passes if each kernel reads the pages or raises an ordinary exception, and
if the two agree wherever both read one run.
"""

import random
import sys
import time
from collections import Counter
from functools import cache
from itertools import count, takewhile

from amr._kernel import twin
from amr._kernel.values import varint
from amr._model.errors import Halt
from amr._model.gauge import new_gauge

EDGES = [*range(15), 31, 32, 64, 65, 127, 128, 129, 254, 255]


class NoPickles:
    """Unpickling damaged bytes could run anything; checksums keep those from a real codec."""

    def dumps(self, value):
        return repr(value).encode()

    def loads(self, data):
        return data


class Pages(list):
    def write(self, page, first_key):
        self.append(page)

    def end_run(self, partition):
        pass


def entry(key, values):
    return varint(len(key)) + b"\0\0" + varint(len(values)) + key + values


def some_key(rng, depth=0):
    if depth < 3 and rng.random() < 0.25:
        return tuple(some_key(rng, depth + 1) for _ in range(rng.randrange(4)))
    whole = rng.getrandbits(rng.randrange(1, 70)) * rng.choice([1, -1])
    text = "".join(rng.choices("ab\0\1é😀", k=rng.choice([0, 2, 14, 40])))
    return rng.choice([None, whole, whole, text, text.encode(), "word", whole / 3, True])


def some_value(rng, depth=0):
    if depth == 4 or rng.random() < 0.6:
        return some_key(rng)
    items = [some_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return rng.choice([items, tuple(items), dict(enumerate(items)), set(range(len(items))), 1j])


@cache
def sound_run(seed):
    rng, pages = random.Random(seed), Pages()
    table = twin.Table(pages, NoPickles(), 10**9, 1, None, None, repr if seed % 4 == 0 else None)
    keys = [some_key(rng) for _ in range(rng.randint(1, 5))]
    table.extend([(rng.choice(keys), some_value(rng)) for _ in range(6)], new_gauge())
    table.drain()
    return pages


def damage(rng, page):
    page = bytearray(page)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 5])):
        at, size = rng.randrange(len(page) + 1), rng.choice([1, 1, 2, 9, 64])
        match rng.randrange(7):
            case 0 | 1:
                page[at : at + 1] = [rng.choice(EDGES)]
            case 2:
                page[at : at + size] = rng.randbytes(size)
            case 3:
                page[at : at + size] = bytes([rng.choice(EDGES)]) * size
            case 4:
                del page[at : rng.choice([at + size, len(page)])]
            case 5:
                page[at:at] = varint(2 ** rng.randrange(66) - rng.randrange(2))
            case 6:  # sound lengths, so that the noise reaches the decoders of keys and values
                noise = bytes(rng.choices(EDGES, k=rng.randint(1, 4))) * rng.choice([1, 3, 200])
                page = bytearray(rng.choice([entry(noise, b"\0"), entry(b"\1", noise)]))
    return bytes(page)


def grouped(merge):
    return [(key, list(values)) for key, values in merge]


def taken(merge):
    return list(iter(lambda: merge.take(100), ([], [], [])))


def copied(kernel, merge):
    writer = kernel.Writer(pages := Pages(), NoPickles())
    for _ in merge:
        writer.copy(merge)
    writer.end_run(0)
    return pages


def stubborn(merge):
    """A reducer that swallows errors and reads on."""
    values = iter(())
    for step in range(40):
        try:
            values = next(merge)[1] if step % 4 == 0 else (next(values), values)[1]
        except Exception:
            continue


def outcome(kernel, runs, use, bounds):
    try:
        merge = kernel.Merge(runs, NoPickles(), *bounds)
        return repr(copied(kernel, merge) if use is copied else use(merge))
    except (ValueError, TypeError, AttributeError, Halt):  # a list as a dict's key, say
        return None


def fuzz(seeds):
    from amr._kernel import compiled

    tally = Counter()
    for seed in seeds:
        rng = random.Random(seed)
        sound = [sound_run(rng.randrange(seed // 50 % 2000 + 20)) for _ in range(rng.randint(1, 3))]
        runs = [[damage(rng, page) for page in pages * rng.randint(1, 2)] for pages in sound]
        use = rng.choice([grouped, grouped, taken, copied, stubborn])
        bounds = rng.choice([(), (), (b"\5", b"\x0e")])
        ours = outcome(compiled, runs, use, bounds)
        if seed % 4 == 0:
            theirs = outcome(twin, runs, use, bounds)
            if use is grouped and len(runs) == 1 and not bounds and None not in (ours, theirs):
                assert ours == theirs, seed
        tally["refused" if ours is None else "read"] += 1
    return tally


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[1])
    tally = fuzz(takewhile(lambda _: time.monotonic() < deadline, count()))
    print(f"{tally.total():,} cases: {tally['read']:,} read, {tally['refused']:,} refused")
